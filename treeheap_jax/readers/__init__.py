"""Readers: posteriors of a masked token that do not count its neighbours as independent."""

from .base import Reader
from .chain import chain
from .fitting import fit
from .kneser_ney import kneser_ney
from .ngrams import count_ngrams
from .positional import offset_counts, positional
from .remedies import remedy
from .stored import READERS, load_reader

__all__ = [
    "READERS",
    "Reader",
    "chain",
    "count_ngrams",
    "fit",
    "kneser_ney",
    "load_reader",
    "offset_counts",
    "positional",
    "remedy",
]
