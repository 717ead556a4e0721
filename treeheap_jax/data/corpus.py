"""A tokenised corpus, its splits, and the ranking of its tokens."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Int, Integer

from ..errors import InputError

# A split is a set of line numbers mod 10.
HELDOUT = (0,)  # Also called dev.
SEALED = (5,)
UNSEALED = (1, 2, 3, 4, 6, 7, 8, 9)  # All that tokenizers, vocabularies and context trees may see.
TRAINING = UNSEALED + SEALED

_CHUNK_LINES = 16_384


class Chunk(NamedTuple):
    """Whole lines laid end to end."""

    tokens: Int[np.ndarray, " tokens"]
    lines: Int[np.ndarray, " tokens"]  # The number of the line that each token stands in.


@dataclass(frozen=True)
class Corpus:
    """All lines' token ids end to end, each line's length, and the number of possible ids."""

    tokens: Integer[np.ndarray, " tokens"]
    lengths: Integer[np.ndarray, " lines"]
    pieces: int

    @classmethod
    def from_lines(cls, lines: Sequence[Sequence[int]], pieces: int) -> "Corpus":
        tokens = np.array([token for line in lines for token in line], np.int32)
        if tokens.size and not 0 <= tokens.min() <= tokens.max() < pieces:
            raise InputError(f"Token ids must lie in 0..{pieces - 1}.")
        return cls(tokens, np.array([len(line) for line in lines], np.int32), pieces)

    def chunks(self, split: Sequence[int], share: tuple[int, int] = (0, 1)) -> Iterator[Chunk]:
        """The lines of a split in corpus order, a bounded number at a time.

        `share` = (i, n) keeps the i-th of n disjoint parts, for work spread over hosts.
        """
        start = 0
        for first in range(0, len(self.lengths), _CHUNK_LINES):
            lengths = self.lengths[first : first + _CHUNK_LINES].astype(np.int64)
            numbers = np.arange(first, first + len(lengths), dtype=np.int32)
            chosen = np.isin(numbers % 10, split) & (numbers // 10 % share[1] == share[0])
            tokens = np.asarray(self.tokens[start : start + lengths.sum()])
            start += len(tokens)
            yield Chunk(tokens[np.repeat(chosen, lengths)], np.repeat(numbers[chosen], lengths[chosen]))


class Vocabulary(NamedTuple):
    """Tokens ranked by frequency. A target or a context is named by its rank."""

    ids: Int[np.ndarray, " pieces"]  # The token id at each rank.
    frequencies: Int[np.ndarray, " pieces"]  # By rank.
    targets: int
    contexts: int

    @property
    def ranks(self) -> Int[np.ndarray, " pieces"]:
        """The rank of each token id."""
        return np.argsort(self.ids).astype(np.int32)


def rank_tokens(corpus: Corpus, targets: int, contexts: int) -> Vocabulary:
    """Ranks tokens by frequency outside the dev and sealed lines, with ties by id."""
    frequencies = np.zeros(corpus.pieces, np.int64)
    for chunk in corpus.chunks(UNSEALED):
        frequencies += np.bincount(chunk.tokens, minlength=corpus.pieces)
    seen = np.count_nonzero(frequencies)
    if seen < max(targets, contexts):
        raise InputError(
            f"Too little text: the training lines hold {seen:,} distinct tokens, and the vocabulary needs "
            f"{max(targets, contexts):,}. Add text, or lower `target_vocab` and `context_vocab`."
        )
    ids = np.argsort(-frequencies, kind="stable")
    return Vocabulary(ids, frequencies[ids], targets, contexts)
