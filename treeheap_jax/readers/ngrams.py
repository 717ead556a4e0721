"""Counts a text's n-grams exactly, by sorting them, and estimates beforehand how much memory they need."""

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
_KEY_BITS = 63
_SAMPLED_BITS = 6  # One distinct n-gram in 2^6 is counted, chosen by its hash.
_MIXER = np.uint64(0x9E3779B97F4A7C15)
# In bytes. The first two follow from `Nodes`, and the others are measured with benchmarks/scale.py.
_PER_HISTORY, _PER_LONGEST = 14, 6
_WHILE_COUNTING, _FOR_FAR_EVIDENCE = 45, 25  # For each token.
_PROCESS = 1.0e9


@dataclass(frozen=True, eq=False)
class Ngrams:
    """Holds a text and builds its n-gram trie on first use. Readers that are made from it share that trie."""

    text: Integer[np.ndarray, " places"]  # As `marked_text` gives it.
    symbols: int
    order: int

    @cached_property
    def trie(self) -> Trie:
        trie = Trie.from_counts(count_levels(self.text, self.symbols, self.order), self.symbols)
        give_back_freed_memory()
        return trie

    def cut(self, order: int) -> "Ngrams":
        """Returns the same text's n-grams up to a lower order."""
        return self if order >= self.order else replace(self, order=order)

    def relabel(self, classes: Int[np.ndarray, " tokens"], size: int) -> "Ngrams":
        """Returns the n-grams of the same text, with each token replaced by its class in 0..size-1."""
        with_mark = np.concatenate([classes, [size]]).astype(symbol_type(size + 1))
        return Ngrams(with_mark[self.text], size + 1, self.order)


def count_ngrams(chunks: Iterable[Chunk], ranks: Int[np.ndarray, " pieces"], order: int) -> Ngrams:
    """Collects the n-grams of token ranks up to `order`. None crosses from one line into the next."""
    text = marked_text(chunks, ranks)
    if len(text) > _MOST_PLACES:
        raise InputError(f"N-grams are counted on at most {_MOST_PLACES:,} tokens. Lower `max_lines`.")
    return Ngrams(text, len(ranks) + 1, order)


def marked_text(chunks: Iterable[Chunk], ranks: Int[np.ndarray, " pieces"]) -> Integer[np.ndarray, " places"]:
    """Joins the lines' token ranks into one array. A mark of rank `len(ranks)` starts and ends each line."""
    parts = [np.zeros(0, symbol_type(len(ranks) + 1))]
    for chunk in chunks:
        line = np.cumsum(np.diff(chunk.lines, prepend=-1) != 0) - 1
        parts.append(np.full(len(line) + 2 * (line.max(initial=-1) + 1), len(ranks), parts[0].dtype))
        parts[-1][np.arange(len(line)) + 2 * line + 1] = ranks[chunk.tokens]
    return np.concatenate(parts)


def count_levels(text: Integer[np.ndarray, " places"], symbols: int, order: int) -> Iterator[Level]:
    """Yields the counts of a `marked_text`'s n-grams, one order at a time from 1."""
    is_mark = text == symbols - 1
    line_starts = np.flatnonzero(is_mark & np.append(True, is_mark[:-1]))
    ending_at = np.zeros(len(text), np.int32)
    for n in range(order):
        yield _extend(text, symbols, ending_at, line_starts if n else line_starts[:0])


def _extend(text: np.ndarray, symbols: int, ending_at: np.ndarray, line_starts: np.ndarray) -> Level:
    """Counts the next order. `ending_at` holds the n-gram that ends at each place, or −1, and is updated.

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
    """Sorts `keys` in place, and returns where each key stood.

    If a key and its place fit into one integer, a plain sort does it, which is far quicker than `argsort`.
    """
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


class Plan(NamedTuple):
    """Lists the n-gram tries that a run holds at once, so that their memory can be estimated."""

    orders: Sequence[int]  # The order of each trie of words.
    classes: Sequence[int] = ()  # The number of classes in each trie of classes. These have the top order.

    def bytes_needed(self, tokens: int, distinct: Float[np.ndarray, " orders"]) -> float:
        """Estimates the run's peak memory. `distinct` counts the distinct word n-grams of order 1, 2, …."""
        sizes = [distinct[:order] for order in self.orders]
        for classes in self.classes:  # As if words fell into them at random, which errs upward.
            possible = float(classes) ** np.arange(1, len(distinct) + 1)
            sizes.append(-possible * np.expm1(-distinct / possible))
        tries = sum(_PER_HISTORY * size[:-1].sum() + _PER_LONGEST * size[-1] for size in sizes)
        return float(_PROCESS + tries + tokens * (_WHILE_COUNTING + _FOR_FAR_EVIDENCE * bool(self.classes)))


def distinct_ngrams(chunks: Iterable[Chunk], pieces: int, order: int) -> Float[np.ndarray, " orders"]:
    """Estimates the number of distinct n-grams of each order from 1, in little memory, from a sample."""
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
