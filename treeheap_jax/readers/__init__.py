"""Readers: posteriors of a masked token that do not count its neighbours as independent."""

from . import catalogue  # noqa: F401 (It registers the readers.)
from .base import Reader
from .chain import chain
from .definitions import READERS, ReaderDefinition, Variant, register_reader
from .fitting import fit
from .kneser_ney import kneser_ney
from .ngrams import count_ngrams
from .positional import offset_counts, positional
from .remedies import remedy
from .stored import load_reader
from .training_data import TrainingData

__all__ = [
    "READERS",
    "Reader",
    "ReaderDefinition",
    "TrainingData",
    "Variant",
    "chain",
    "count_ngrams",
    "fit",
    "kneser_ney",
    "load_reader",
    "offset_counts",
    "positional",
    "register_reader",
    "remedy",
]
