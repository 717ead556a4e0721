"""How much memory the n-gram readers will take, worked out before anything is counted."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from ..data.corpus import UNSEALED, Chunk, Corpus
from .ngram_counts import marked_text

_SAMPLED_BITS = 6  # One distinct n-gram in 2^6 is counted, chosen by its hash.
_MIXER = np.uint64(0x9E3779B97F4A7C15)

# In bytes. The first two follow from `Nodes`, and the others are measured with benchmarks/scale.py.
_PER_HISTORY, _PER_LONGEST = 14, 6
_WHILE_COUNTING, _FOR_FAR_EVIDENCE = 45, 25  # For each token.
_PROCESS = 1.0e9


class Plan(NamedTuple):
    """The tries that a run holds at once."""

    orders: Sequence[int]  # Of those over words.
    classes: Sequence[int] = ()  # For each one over classes, how many there are. It has the highest order.

    def bytes_needed(self, tokens: int, distinct: Float[np.ndarray, " orders"]) -> float:
        """`distinct` are the numbers of n-grams of words, from order 1."""
        sizes = [distinct[:order] for order in self.orders]
        for classes in self.classes:  # As if words fell into them at random, which errs upward.
            possible = float(classes) ** np.arange(1, len(distinct) + 1)
            sizes.append(-possible * np.expm1(-distinct / possible))
        tries = sum(_PER_HISTORY * own[:-1].sum() + _PER_LONGEST * own[-1] for own in sizes)
        return float(_PROCESS + tries + tokens * (_WHILE_COUNTING + _FOR_FAR_EVIDENCE * bool(self.classes)))


def distinct_ngrams(chunks: Iterable[Chunk], pieces: int, order: int) -> Float[np.ndarray, " orders"]:
    """An estimate for the orders from 1, which takes a small share of the memory that counting them would."""
    samples: list[list[np.ndarray]] = [[] for _ in range(order)]
    for chunk in chunks:
        text = marked_text([chunk], np.arange(pieces))
        goes_on = (text != pieces) | (np.roll(text, 1) != pieces)
        hashes, whole = np.zeros(len(text), np.uint64), np.ones(len(text), bool)
        for sample in samples:
            hashes = (np.roll(hashes ^ hashes >> np.uint64(29), 1) + text + np.uint64(1)) * _MIXER
            sample.append(np.unique(hashes[whole & (hashes >> np.uint64(64 - _SAMPLED_BITS) == 0)]))
            whole = np.roll(whole, 1) & goes_on
    return np.array([len(np.unique(np.concatenate(sample))) for sample in samples]) * 2.0**_SAMPLED_BITS


def training_tokens(corpus: Corpus) -> int:
    return int(corpus.lengths[corpus.lines_of(UNSEALED)].sum(dtype=np.int64))
