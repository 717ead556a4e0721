"""Readers predict a masked token from its neighbours, without taking the neighbours to be independent."""

from . import catalogue  # noqa: F401 (It registers the readers.)
from .base import Reader, load_reader
from .definitions import ReaderDefinition, TrainingData, Variant, register_reader
from .fitting import fit

__all__ = ["Reader", "ReaderDefinition", "TrainingData", "Variant", "fit", "load_reader", "register_reader"]
