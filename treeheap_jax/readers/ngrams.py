"""A text's n-grams, from which the readers take the tries that they need."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from jaxtyping import Int, Integer

from ..allocator import give_back_freed_memory
from ..data.corpus import Chunk
from ..errors import InputError
from .ngram_counts import count_levels, marked_text, symbol_type
from .trie import Trie

_MOST_PLACES = 2**31 - 1


@dataclass(frozen=True, eq=False)
class Ngrams:
    """Its trie is built once, so the readers that are made from it hold the same arrays."""

    text: Integer[np.ndarray, " places"]  # As `marked_text` gives it.
    symbols: int
    order: int

    @cached_property
    def trie(self) -> Trie:
        trie = Trie.from_counts(count_levels(self.text, self.symbols, self.order), self.symbols)
        give_back_freed_memory()
        return trie

    def cut(self, order: int) -> "Ngrams":
        return self if order >= self.order else replace(self, order=order)

    def relabel(self, classes: Int[np.ndarray, " tokens"], size: int) -> "Ngrams":
        """The n-grams of the same text with each token replaced by its class in 0..size-1."""
        with_mark = np.concatenate([classes, [size]]).astype(symbol_type(size + 1))
        return Ngrams(with_mark[self.text], size + 1, self.order)


def count_ngrams(chunks: Iterable[Chunk], ranks: Int[np.ndarray, " pieces"], order: int) -> Ngrams:
    """The n-grams of token ranks up to `order`, within lines."""
    text = marked_text(chunks, ranks)
    if len(text) > _MOST_PLACES:
        raise InputError(f"N-grams are counted on at most {_MOST_PLACES:,} tokens. Lower `max_lines`.")
    return Ngrams(text, len(ranks) + 1, order)
