"""What defines a reader, and the table to which users add their own."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from ..registry import Registry
from .base import Arrays, Reader
from .training_data import TrainingData

BASELINE = "temperature"  # Every other reader is compared with it.
CONTROL_TREES = ("random", "flat")


class Variant(NamedTuple):
    """One form of a reader, before it is fitted. Each becomes a row of `calibration`."""

    reader: Reader
    contexts: int  # How many neighbours it reads: an event's nearest contexts, or the places of its window.
    sees: str  # What it is told about them, in a few words.
    tree: str = "none"
    bins: int | None = None


class Setup(NamedTuple):
    """The labels of a fitted variant."""

    reader: str
    tree: str
    bins: int | None
    contexts: int
    sees: str

    @property
    def is_control(self) -> bool:
        """A variant on a random tree or on flat classes is scored, but never chosen or saved."""
        return self.tree in CONTROL_TREES


@dataclass(frozen=True)
class ReaderDefinition:
    """A reader, with all that `calibration` and the loaders need to know about it."""

    name: str
    make: Callable[[str, Arrays, Arrays], Reader]  # Its class, which takes (name, arrays, params).
    variants: Callable[[TrainingData], Iterable[Variant]]
    rivals: tuple[str, ...] = ()  # Readers whose best variant it is compared with, beside the baseline.
    ablations: Callable[[Setup], Iterable[Setup]] | None = None  # Its own variants to compare one with.
    remedy: bool = False  # It meets the baseline on the same tree and contexts, and not at its best.
    # The most weights that a variant fits. A run with fewer dev events is refused before any is built.
    weights: Callable[[TrainingData], int] | None = None

    def __call__(self, name: str, arrays: Arrays, params: Arrays) -> Reader:
        return self.make(name, arrays, params)


READERS: Registry[ReaderDefinition] = Registry("reader")


def register_reader(definition: ReaderDefinition) -> None:
    """Makes a reader known to `calibration` and to the loaders. Call it when your module is imported."""
    READERS.add(definition.name, definition)
