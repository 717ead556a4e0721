"""One trainer for any Flax model: several seeds at once, on all devices, and resumable at any step."""

from .loop import Fitted, Job, fit
from .trainer import Batches, Loss, Recipe, State, Trainer, shuffled_rows

__all__ = ["Batches", "Fitted", "Job", "Loss", "Recipe", "State", "Trainer", "fit", "shuffled_rows"]
