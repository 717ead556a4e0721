"""Saves and loads trained models of any kind, and applies them to strings."""

from .line_scores import summarize_scores
from .loading import load
from .stored import StoredModel, load_model, save_model
from .text_model import TextModel

__all__ = ["StoredModel", "TextModel", "load", "load_model", "save_model", "summarize_scores"]
