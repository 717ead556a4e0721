"""A trained model of any kind: its checkpoint, and its use on strings."""

from .line_scores import summarize_scores
from .loading import load
from .stored import StoredModel, load_model, save_model
from .text_model import TextModel

__all__ = ["StoredModel", "TextModel", "load", "load_model", "save_model", "summarize_scores"]
