"""Exact n-gram counts, one order at a time, from sorting a text's n-grams."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Int, Integer

from ..data.corpus import Chunk

_KEY_BITS = 63


class Level(NamedTuple):
    """The distinct n-grams of one order, sorted. `prefix` and `suffix` point into the order below."""

    prefix: Int[np.ndarray, " grams"]  # Without the last symbol.
    suffix: Int[np.ndarray, " grams"]  # Without the first.
    last: Integer[np.ndarray, " grams"]
    times: Int[np.ndarray, " grams"]


def symbol_type(symbols: int) -> np.dtype:
    return np.min_scalar_type(symbols - 1)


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
