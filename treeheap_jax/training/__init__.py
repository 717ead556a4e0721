"""One trainer for any Flax model: several seeds at once, on all devices, and resumable at any step."""

from .batches import Batches, shuffled_rows
from .loop import Fitted, Job, fit, store_in
from .recipe import Recipe
from .trainer import Loss, State, Trainer

__all__ = [
    "Batches",
    "Fitted",
    "Job",
    "Loss",
    "Recipe",
    "State",
    "Trainer",
    "fit",
    "shuffled_rows",
    "store_in",
]
