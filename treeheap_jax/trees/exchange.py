"""Flat word classes by the exchange algorithm (Kneser and Ney, 1993), under Brown's class-bigram objective.

With φ(x) = x·log x, the likelihood of the text is Σ φ(n_ab) − Σ φ(n_a·) − Σ φ(n_·b) up to a constant, where
n_ab counts class a before class b. Each word in turn moves to the class that raises it most.
"""

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from ..progress import track
from .tree import require_counts

_MOST_PASSES = 20
_SETTLED = 0.002  # A pass that moves less than this share of the words is the last.


def exchange_classes(bigrams: sparse.csr_array, size: int) -> Int[np.ndarray, " words"]:
    """Each word's class. `bigrams` counts a row's word before a column's, with frequent words first."""
    require_counts(bigrams)
    words = bigrams.shape[0]
    if size >= words:
        return np.arange(words, dtype=np.int32)
    state = _Classes(bigrams, np.arange(words, dtype=np.int32) % size, size)
    for _ in track(range(_MOST_PASSES), f"{size} flat classes"):
        if sum(map(state.move, range(words))) <= _SETTLED * words:
            break
    return state.of_word


def _phi(x: np.ndarray) -> np.ndarray:
    return x * np.log(np.maximum(x, 1))  # Counts are whole numbers.


def _rise(counts: np.ndarray, added: np.ndarray | float) -> np.ndarray:
    return _phi(counts + added) - _phi(counts)


class _Classes:
    def __init__(self, bigrams: sparse.csr_array, of_word: Int[np.ndarray, " words"], size: int) -> None:
        pairs = sparse.coo_array(bigrams, dtype=np.float64)
        self.of_word, self.size = of_word, size
        self.repeats, self.first, self.second = pairs.diagonal(), pairs.sum(1), pairs.sum(0)
        others = sparse.csr_array((pairs.data * (pairs.row != pairs.col), pairs.coords), pairs.shape)
        self.following, self.preceding = others, sparse.csr_array(others.T)
        self.joint = np.zeros((size, size))
        np.add.at(self.joint, (of_word[pairs.row], of_word[pairs.col]), pairs.data)
        self.joint_transposed = self.joint.T.copy()  # Rows are much faster to gather than columns.
        self.class_first, self.class_second = self.joint.sum(1), self.joint.sum(0)

    def move(self, word: int) -> bool:
        """Puts a word in its best class. Returns whether that is another one."""
        after, before = self._neighbours(self.following, word), self._neighbours(self.preceding, word)
        old = self.of_word[word]
        self._add(word, old, after, before, -1)
        gain = self._gain(word, after, before)
        new = old if gain[old] >= gain.max() - 1e-9 else gain.argmax()
        self._add(word, new, after, before, 1)
        self.of_word[word] = new
        return bool(new != old)

    def _neighbours(self, table: sparse.csr_array, word: int) -> Float[np.ndarray, " classes"]:
        row = slice(*table.indptr[word : word + 2])
        return np.bincount(self.of_word[table.indices[row]], table.data[row], self.size).astype(np.float64)

    def _add(self, word: int, to: int | np.integer, after: np.ndarray, before: np.ndarray, sign: int) -> None:
        for table, in_row, in_column in ((self.joint, after, before), (self.joint_transposed, before, after)):
            table[to] += sign * in_row
            table[:, to] += sign * in_column
            table[to, to] += sign * self.repeats[word]
        self.class_first[to] += sign * self.first[word]
        self.class_second[to] += sign * self.second[word]

    def _gain(self, word: int, after: np.ndarray, before: np.ndarray) -> Float[np.ndarray, " classes"]:
        """For a word that is in no class, what it would add to the objective in each."""
        gain = -_rise(self.class_first, self.first[word]) - _rise(self.class_second, self.second[word])
        for table, counts in ((self.joint_transposed, after), (self.joint, before)):
            met = np.flatnonzero(counts)
            gain += _rise(table[met], counts[met, None]).sum(0)
        # A class's own cell gets both sides at once, and the word's repeats.
        own = self.joint.diagonal()
        return gain + _rise(own, after + before + self.repeats[word]) - _rise(own, after) - _rise(own, before)
