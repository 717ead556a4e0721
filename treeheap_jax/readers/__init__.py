"""Readers: posteriors of a masked token that do not count its neighbours as independent."""

from . import catalogue  # noqa: F401 (It registers the readers.)
from .base import Reader, load_reader
from .definitions import ReaderDefinition, TrainingData, Variant, register_reader
from .fitting import fit

__all__ = ["Reader", "ReaderDefinition", "TrainingData", "Variant", "fit", "load_reader", "register_reader"]
