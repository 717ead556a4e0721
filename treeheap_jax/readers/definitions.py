"""Defines how a reader is registered, and the training text from which its variants are built."""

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
from ..trees.information import vocabulary_tree
from .base import READERS, Arrays, Reader
from .ngrams import Ngrams, count_ngrams
from .positional import offset_counts
from .remedies import remedy

BASELINE = "temperature"  # The reader with which every other is compared.
CONTROL_TREES = ("random", "flat")

Value = TypeVar("Value")


@dataclass(frozen=True, eq=False, kw_only=True)
class TrainingText:
    """Gives the n-gram readers the lines that are neither dev nor sealed, and counts them on first use."""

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
        """Yields the training text in chunks, for a reader that makes other counts."""
        return self._corpus.chunks(UNSEALED)

    def once(self, name: str, make: Callable[[], Value], *settings: Any) -> Value:
        """Returns `make()`. The trials of a sweep share the result if their text and `settings` are equal."""
        sizes = self.vocabulary.targets, self.vocabulary.contexts
        return shared(name, (self._text_identity, sizes, settings), make)

    def neighbour_features(self, vocabulary: Vocabulary) -> sparse.csr_array:
        return neighbour_features(self._corpus, vocabulary)

    @cached_property
    def offset_counts_of_all_tokens(self) -> Arrays:
        return self._offset_counts(self.vocabulary._replace(contexts=self._corpus.pieces))

    @cached_property
    def vocabulary_tree(self) -> Tree:
        return self.once("tree over all tokens", lambda: vocabulary_tree(self._corpus, self.vocabulary))

    @cached_property
    def bigrams(self) -> sparse.csr_array:
        """Counts how often a row's token stands just before a column's."""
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
    """Adds the pair counts and the tree over the contexts to the training text. Any reader gets one."""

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
    def remedy_arrays(self) -> list[Arrays]:
        """Holds the arrays that all remedies share: those on the tree, and the uncompressed ones."""
        counted = (self.leaf_counts, self.tree), (self.counts, None)
        return [remedy("naive", counts, tree, self.smoothing, self.alpha).arrays for counts, tree in counted]

    @cached_property
    def offset_counts(self) -> Arrays:
        return self._offset_counts(self.vocabulary)


class Variant(NamedTuple):
    """Holds one form of a reader before it is fitted. Each variant becomes a row of `calibration`'s table."""

    reader: Reader
    contexts: int  # How many neighbours it reads: an event's nearest contexts, or the places of its window.
    sees: str  # What it is told about them, in a few words.
    tree: str = "none"
    bins: int | None = None


class Setup(NamedTuple):
    """Holds the labels that identify a fitted variant in tables and comparisons."""

    reader: str
    tree: str
    bins: int | None
    contexts: int
    sees: str

    @property
    def is_control(self) -> bool:
        """Tells whether the tree is random or flat. Such a variant is scored, but never chosen or saved."""
        return self.tree in CONTROL_TREES


@dataclass(frozen=True)
class ReaderDefinition:
    """Tells `calibration` how to build a reader's variants and what to compare them with."""

    name: str
    make: Callable[[str, Arrays, Arrays], Reader]  # Its class, which takes (name, arrays, params).
    variants: Callable[[TrainingData], Iterable[Variant]]
    rivals: tuple[str, ...] = ()  # Readers whose best variant it is compared with, beside the baseline.
    ablations: Callable[[Setup], Iterable[Setup]] | None = None  # Given a variant, others to compare with.
    remedy: bool = False  # Compare it with the baseline on the same tree and contexts, not with the best one.
    # The most weights that a variant fits. A run with fewer dev events is refused before any is built.
    weights: Callable[[TrainingData], int] | None = None


def register_reader(definition: ReaderDefinition) -> None:
    """Makes a reader known to `calibration` and to the loaders. Call it when your module is imported."""
    READERS.add(definition.name, definition)
