"""What readers are built from. All of it comes from the lines that are neither dev nor sealed."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Int
from scipy import sparse

from ..data.corpus import UNSEALED, Chunk, Corpus, Vocabulary
from ..data.counts import pool_counts
from ..progress import track
from ..trees import Tree, neighbour_features
from .base import Arrays
from .kneser_ney import ORDERS
from .ngrams import Trie, count_ngrams
from .positional import offset_counts


@dataclass(frozen=True, eq=False)
class TrainingData:
    """Counts that several readers share are made once, when the first one asks."""

    _corpus: Corpus  # It holds dev and sealed lines too, so readers get only `chunks`.
    vocabulary: Vocabulary
    counts: Int[np.ndarray, "targets contexts"]
    tree: Tree
    tree_name: str  # `spectral`, `information` or `file`.
    smoothing: str
    alpha: float
    seed: int

    def chunks(self) -> Iterator[Chunk]:
        """The training text, for counts of your own."""
        return self._corpus.chunks(UNSEALED)

    def neighbour_features(self, vocabulary: Vocabulary) -> sparse.csr_array:
        return neighbour_features(self._corpus, vocabulary)

    @cached_property
    def leaf_counts(self) -> Int[np.ndarray, "targets leaves"]:
        return pool_counts(self.counts, self.tree.leaves, 2**self.tree.depth)

    @cached_property
    def offset_counts(self) -> Arrays:
        return offset_counts(self._corpus, self.vocabulary)

    @cached_property
    def offset_counts_of_all_tokens(self) -> Arrays:
        return offset_counts(self._corpus, self.vocabulary._replace(contexts=self._corpus.pieces))

    @cached_property
    def ngrams(self) -> Trie:
        return count_ngrams(track(self.chunks(), "n-grams"), self.vocabulary.ranks, max(ORDERS))
