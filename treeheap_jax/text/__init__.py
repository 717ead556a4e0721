"""Reads users' files and turns their text into token ids."""

from .cache import Tokenized, load_corpus
from .source import Source, Splits, read_texts

__all__ = ["Source", "Splits", "Tokenized", "load_corpus", "read_texts"]
