"""What readers are built from. All of it comes from the lines that are neither dev nor sealed."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from jaxtyping import Int
from scipy import sparse

from ..data.corpus import UNSEALED, Chunk, Corpus, Vocabulary
from ..data.counts import count_offsets, pool_counts
from ..progress import track
from ..sharing import shared
from ..trees import Tree, neighbour_features
from .base import Arrays
from .ngrams import Ngrams, count_ngrams
from .positional import offset_counts
from .remedies import remedy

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
