"""What defines a reader, and the table to which users add their own."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
from jaxtyping import Int
from scipy import sparse

from ..data.corpus import UNSEALED, Chunk, Corpus, Vocabulary
from ..data.counts import count_offsets, pool_counts
from ..progress import track
from ..sharing import shared
from ..trees import Tree, neighbour_features
from .base import READERS, Arrays, Reader
from .ngrams import Ngrams, count_ngrams
from .positional import offset_counts
from .remedies import remedy

BASELINE = "temperature"  # Every other reader is compared with it.
CONTROL_TREES = ("random", "flat")


Value = TypeVar("Value")


@dataclass(frozen=True, eq=False, kw_only=True)
class TrainingText:
    """What the n-gram readers need. Counts that several share are made once, when the first one asks."""

    _corpus: Corpus  # It holds dev and sealed lines too, so readers get only `chunks`.
    _text_identity: Any  # Runs in which it is equal have the same tokens.
    vocabulary: Vocabulary
    # These are the run's settings of the same names.
    seed: int
    window: int
    orders: Sequence[int]
    beta: float
    band_cuts: Sequence[int]
    class_depths: Sequence[int]
    chain_controls: Sequence[str]

    def chunks(self) -> Iterator[Chunk]:
        """The training text, for counts of your own."""
        return self._corpus.chunks(UNSEALED)

    def once(self, name: str, make: Callable[[], Value], *settings: Any) -> Value:
        """What `make` gives. The trials of a sweep share it, if their tokens and these settings are equal."""
        sizes = self.vocabulary.targets, self.vocabulary.contexts
        return shared(name, (self._text_identity, sizes, settings), make)

    def neighbour_features(self, vocabulary: Vocabulary) -> sparse.csr_array:
        return neighbour_features(self._corpus, vocabulary)

    @cached_property
    def offset_counts_of_all_tokens(self) -> Arrays:
        return self._offset_counts(self.vocabulary._replace(contexts=self._corpus.pieces))

    @cached_property
    def bigrams(self) -> sparse.csr_array:
        """How often a row's token stands just before a column's."""
        return count_offsets(self.chunks(), self.vocabulary.ranks, (self._corpus.pieces,) * 2, [-1])[0]

    @cached_property
    def ngrams(self) -> Ngrams:
        ranks, order = self.vocabulary.ranks, max(self.orders)
        return self.once(
            "n-grams", lambda: count_ngrams(track(self.chunks(), "n-grams"), ranks, order), order
        )

    def _offset_counts(self, vocabulary: Vocabulary) -> Arrays:
        name = f"offset counts of {vocabulary.contexts}"
        return self.once(name, lambda: offset_counts(self._corpus, vocabulary, self.window), self.window)


@dataclass(frozen=True, eq=False, kw_only=True)
class TrainingData(TrainingText):
    """The text with its pair counts and its tree over the contexts."""

    counts: Int[np.ndarray, "targets contexts"]
    tree: Tree
    tree_name: str  # `spectral`, `information` or `file`.
    # These are the run's settings of the same names.
    smoothing: str
    alpha: float
    contexts: Sequence[int]

    @cached_property
    def leaf_counts(self) -> Int[np.ndarray, "targets leaves"]:
        return pool_counts(self.counts, self.tree.leaves, 2**self.tree.depth)

    @cached_property
    def remedy_arrays(self) -> Arrays:
        return remedy("naive", self.leaf_counts, self.tree, self.smoothing, self.alpha).arrays

    @cached_property
    def uncompressed_remedy_arrays(self) -> Arrays:
        return remedy("naive", self.counts, None, self.smoothing, self.alpha).arrays

    @cached_property
    def offset_counts(self) -> Arrays:
        return self._offset_counts(self.vocabulary)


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


def register_reader(definition: ReaderDefinition) -> None:
    """Makes a reader known to `calibration` and to the loaders. Call it when your module is imported."""
    READERS.add(definition.name, definition)
