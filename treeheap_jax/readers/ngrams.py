"""A text's n-grams, from which the readers take the tries that they need."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int, Integer

from ..allocator import give_back_freed_memory
from ..data.corpus import UNSEALED, Chunk, Corpus
from ..errors import InputError
from .trie import Level, Trie, symbol_type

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


_KEY_BITS = 63


def marked_text(chunks: Iterable[Chunk], ranks: Int[np.ndarray, " pieces"]) -> Integer[np.ndarray, " places"]:
    """The tokens' ranks end to end. Each line stands between two marks, whose rank is past the last."""
    parts = [np.zeros(0, symbol_type(len(ranks) + 1))]
    for chunk in chunks:
        line = np.cumsum(np.diff(chunk.lines, prepend=-1) != 0) - 1
        parts.append(np.full(len(line) + 2 * (line.max(initial=-1) + 1), len(ranks), parts[0].dtype))
        parts[-1][np.arange(len(line)) + 2 * line + 1] = ranks[chunk.tokens]
    return np.concatenate(parts)


def count_levels(text: Integer[np.ndarray, " places"], symbols: int, order: int) -> Iterator[Level]:
    """The orders from 1 upward, of a `marked_text`. No n-gram crosses from one line into the next."""
    is_mark = text == symbols - 1
    line_starts = np.flatnonzero(is_mark & np.append(True, is_mark[:-1]))
    ending_at = np.zeros(len(text), np.int32)
    for n in range(order):
        yield _extend(text, symbols, ending_at, line_starts if n else line_starts[:0])


def _extend(text: np.ndarray, symbols: int, ending_at: np.ndarray, line_starts: np.ndarray) -> Level:
    """`ending_at` holds the n-gram that ends at each place, or −1. It moves on to the next order.

    These arrays set a run's peak memory, so each is dropped as soon as it has served.
    """
    keys = np.roll(ending_at, 1).astype(np.int64)
    keys[line_starts] = -1
    keys *= symbols
    keys += text
    places = _sort(keys)
    too_short = int(keys.searchsorted(0))
    keys, without, places = keys[too_short:], places[:too_short], places[too_short:]
    is_new = np.ones(len(keys), bool)
    np.not_equal(keys[1:], keys[:-1], out=is_new[1:])
    keys, suffix = keys[is_new], ending_at[places[is_new]]
    ending_at[places], ending_at[without] = np.cumsum(is_new, dtype=np.int32) - 1, -1
    del places, without
    prefix, last = (keys // symbols).astype(np.int32), (keys % symbols).astype(symbol_type(symbols))
    del keys
    firsts = np.flatnonzero(np.append(is_new, True)).astype(np.int32)
    return Level(prefix, suffix, last, np.diff(firsts))


def _sort(keys: Int[np.ndarray, " places"]) -> Int[np.ndarray, " places"]:
    """Sorts in place, and returns where each key stood. That is far quicker if both fit into one integer."""
    bits = len(keys).bit_length()
    if int(keys.max(initial=0)).bit_length() + bits > _KEY_BITS:
        places = np.argsort(keys).astype(np.int32)
        keys.sort()
        return places
    keys <<= bits
    keys |= np.arange(len(keys), dtype=np.int32)
    keys.sort()
    places = keys.astype(np.int32) & np.int32((1 << bits) - 1)
    keys >>= bits
    return places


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
