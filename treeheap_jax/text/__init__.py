"""From files to token ids."""

from .cache import Tokenized, load_corpus
from .source import Source, read_texts
from .splits import Splits

__all__ = ["Source", "Splits", "Tokenized", "load_corpus", "read_texts"]
