"""A trained model of any kind, with all that is needed to use it, and its checkpoint."""

from .stored import StoredModel, load_model, save_model

__all__ = ["StoredModel", "load_model", "save_model"]
