"""One trainer for any Flax model: several seeds at once, on all devices, and resumable at any step."""

from .job import Fitted, Job
from .loop import fit
from .monitor import Steps
from .recipes import MuonRecipe, Recipe
from .trainer import Batches, Loss, State, Trainer, shuffled_rows

__all__ = [
    "Batches",
    "Fitted",
    "Job",
    "Loss",
    "MuonRecipe",
    "Recipe",
    "State",
    "Steps",
    "Trainer",
    "fit",
    "shuffled_rows",
]
