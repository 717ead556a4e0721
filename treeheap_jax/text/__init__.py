"""From files to token ids."""

from .cache import Tokenized, load_corpus
from .source import Source, read_texts

__all__ = ["Source", "Tokenized", "load_corpus", "read_texts"]
