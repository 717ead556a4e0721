"""Exact n-gram counts as a trie of arrays, and the search for the n-grams that cover a gap."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from ..data.corpus import Chunk
from ..storage.checkpoints import nest, under
from .base import Arrays


class Level(NamedTuple):
    """The distinct n-grams of one order, sorted. `prefix` and `suffix` point into the order below."""

    prefix: Int[np.ndarray, " grams"]  # Without the last symbol.
    suffix: Int[np.ndarray, " grams"]  # Without the first.
    last: Int[np.ndarray, " grams"]
    times: Int[np.ndarray, " grams"]


class Trie(NamedTuple):
    """`levels[n]` holds order n, and level 0 the empty n-gram. The last symbol marks both ends of a line."""

    levels: list[Level]
    symbols: int

    @property
    def order(self) -> int:
        return len(self.levels) - 1

    def arrays(self) -> Arrays:
        named = {
            k: v for n, level in enumerate(self.levels) for k, v in nest(str(n), level._asdict()).items()
        }
        return named | {"shape": np.array([len(self.levels), self.symbols])}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "Trie":
        levels, symbols = map(int, arrays["shape"])
        return cls([Level(**under(str(n), arrays)) for n in range(levels)], symbols)

    def cut(self, order: int) -> "Trie":
        return Trie(self.levels[: order + 1], self.symbols)

    def relabel(self, classes: Int[np.ndarray, " tokens"], size: int) -> "Trie":
        """The counts of the same text with each token replaced by its class in 0..size-1."""
        mapping = np.append(classes, size)
        return _merge([[level._replace(last=mapping[level.last]) for level in self.levels]], size + 1)

    def find(self, grams: Int[np.ndarray, "rows order"]) -> Int[np.ndarray, " rows"]:
        """Each row's place in its level, or −1 if it was never seen or holds a negative symbol."""
        node = np.zeros(len(grams), np.int64)
        for level, symbol in zip(self.levels[1:], grams.T, strict=False):
            # Only the children of the nodes reached can match, which spares a single query a whole pass.
            bounds = np.array([node.min(), node.max() + 1], level.prefix.dtype)
            first, end = np.searchsorted(level.prefix, bounds)
            keys = level.prefix[first:end] * np.int64(self.symbols) + level.last[first:end]
            place = _places(keys, np.where((node < 0) | (symbol < 0), -1, node * self.symbols + symbol))
            node = np.where(place < 0, -1, first + place)
        return node

    def fill(
        self, left: Int[np.ndarray, "events before"], right: Int[np.ndarray, "events after"], width: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The n-grams (left, t, right) with t < width.

        Gives each event's row, and for each n-gram found its row, its t and its place in its level.
        """
        before, after = left.shape[1], right.shape[1]
        order, stride = before + after + 1, len(self.levels[after].last)
        starts, ends = self.find(left), self.find(right)
        keys, rows = np.unique(
            np.where((starts < 0) | (ends < 0), -1, starts * stride + ends), return_inverse=True
        )
        start = np.unique(starts[starts >= 0])
        parent, nodes = self._children(before, start)
        gap = self.levels[before + 1].last[nodes]
        start, nodes, gap = start[parent][gap < width], nodes[gap < width], gap[gap < width]
        for known in range(after):
            parent, nodes = self._children(before + 1 + known, nodes)
            wanted = np.isin(self.levels[before + 2 + known].last[nodes], right[:, known])
            start, nodes, gap = start[parent[wanted]], nodes[wanted], gap[parent[wanted]]
        end = nodes
        for n in range(order, after, -1):
            end = self.levels[n].suffix[end]
        row = _places(keys, start * stride + end)
        return rows, row[row >= 0], gap[row >= 0], nodes[row >= 0]

    def _children(self, order: int, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Every extension of `nodes` by one symbol: which of them it extends, and its own place."""
        prefix = self.levels[order + 1].prefix
        first, end = (np.searchsorted(prefix, nodes.astype(prefix.dtype), side) for side in ("left", "right"))  # type: ignore[call-overload]
        parent = np.repeat(np.arange(len(nodes)), end - first)
        return parent, np.arange(len(parent)) + (end - np.cumsum(end - first))[parent]


class Walk:
    """A trie's index for single queries: one sorted key for each n-gram. A node of −1 is an unseen one."""

    def __init__(self, trie: Trie) -> None:
        self._symbols = trie.symbols
        # Each level ends in a key that is above all others, so that every search lands on one.
        self._keys = [
            np.append(level.prefix * np.int64(trie.symbols) + level.last, np.iinfo(np.int64).max)
            for level in trie.levels
        ]

    def extend(self, order: int, nodes: np.ndarray, symbols: Any) -> np.ndarray:
        """The n-grams that add a symbol to these of `order`."""
        keys, wanted = self._keys[order + 1], nodes * self._symbols + symbols
        place = keys.searchsorted(wanted)
        return np.where((keys[place] == wanted) & (symbols >= 0), place, -1)

    def find(self, grams: Int[np.ndarray, "rows order"]) -> Int[np.ndarray, " rows"]:
        """As `Trie.find`."""
        nodes = np.zeros(len(grams), np.int64)
        for order, symbols in enumerate(grams.T):
            nodes = self.extend(order, nodes, symbols)
        return nodes

    def children(self, order: int, node: int, width: int) -> tuple[np.ndarray, np.ndarray]:
        """The symbols below `width` that follow an n-gram, and the nodes that they lead to."""
        keys, first = self._keys[order + 1], node * self._symbols
        nodes = np.arange(*keys.searchsorted([first, first + width]))
        return keys[nodes] - first, nodes


def count_ngrams(chunks: Iterable[Chunk], ranks: Int[np.ndarray, " pieces"], order: int) -> Trie:
    """Counts the n-grams of token ranks up to `order`, within lines. Memory follows the distinct n-grams."""
    symbols, parts = len(ranks) + 1, []
    for chunk in chunks:
        parts.append(_merge([_occurrences(chunk, ranks, order)], symbols).levels)
        sizes = [len(part[-1].last) for part in parts]
        if sum(sizes[1:]) > sizes[0]:  # Merging only then keeps the total work near linear.
            parts = [_merge(parts, symbols).levels]
    return _merge(parts, symbols)


def _places(keys: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    place = np.searchsorted(keys, wanted)
    return np.where(np.append(keys, -2)[place] == wanted, place, -1)


def _occurrences(chunk: Chunk, ranks: np.ndarray, order: int) -> list[Level]:
    """Every n-gram of a chunk as often as it occurs, with an end mark on both sides of each line."""
    _, line, lengths = np.unique(chunk.lines, return_inverse=True, return_counts=True)
    text = np.full(len(line) + 2 * len(lengths), len(ranks), np.int32)
    text[np.arange(len(line)) + 2 * line + 1] = ranks[chunk.tokens]
    column = np.arange(len(text)) - np.repeat(np.cumsum(lengths + 2) - lengths - 2, lengths + 2)
    levels, below = [Level(*np.zeros((4, 1), np.int32))], np.zeros(len(text), np.int64)
    for n in range(1, order + 1):
        ends = np.flatnonzero(column >= n - 1)
        levels.append(Level(below[ends - 1], below[ends], text[ends], np.ones(len(ends), np.int64)))
        below = np.cumsum(column >= n - 1) - 1
    return levels


def _merge(parts: Sequence[list[Level]], symbols: int) -> Trie:
    """One sorted trie from several lists of levels, in which an n-gram may stand more than once."""
    levels, places = parts[0][:1], [np.zeros(1, np.int64) for _ in parts]
    for same_order in list(zip(*parts, strict=True))[1:]:
        renamed = [
            (p[own.prefix], p[own.suffix], *own[2:]) for p, own in zip(places, same_order, strict=True)
        ]
        prefix, suffix, last, times = map(np.concatenate, zip(*renamed, strict=True))
        keys, place = np.unique(prefix * symbols + last, return_inverse=True)
        suffixes, totals = np.zeros(len(keys), np.int32), np.zeros(len(keys), np.int64)
        suffixes[place] = suffix
        np.add.at(totals, place, times)
        levels.append(
            Level((keys // symbols).astype(np.int32), suffixes, (keys % symbols).astype(np.int32), totals)
        )
        places = np.split(place, np.cumsum([len(own.last) for own in same_order])[:-1])
    return Trie(levels, symbols)
