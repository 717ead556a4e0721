"""Stores n-grams and their Kneser-Ney weights in a trie of arrays. The node −1 is an unseen n-gram."""

from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int, Integer
from scipy import sparse

from ..data.events import OUTSIDE
from ..storage.checkpoints import nest, under
from .base import Arrays, Reader

_CHILDREN_AT_ONCE = 1 << 18


class Level(NamedTuple):
    """Counts one order's distinct n-grams, sorted. `prefix` and `suffix` index the order below."""

    prefix: Int[np.ndarray, " grams"]  # Without the last symbol.
    suffix: Int[np.ndarray, " grams"]  # Without the first.
    last: Integer[np.ndarray, " grams"]
    times: Int[np.ndarray, " grams"]


def symbol_type(symbols: int) -> np.dtype:
    return np.min_scalar_type(symbols - 1)


class Nodes(NamedTuple):
    """Holds one order's n-grams, sorted. The highest order has no `backoff` and no `children`."""

    last: Integer[np.ndarray, " grams"]
    own: Float[np.ndarray, " grams"]  # Its discounted count over its history's total. The name is stored.
    backoff: Float[np.ndarray, " histories"]  # What it leaves to shorter histories, or 0 if nothing follows.
    children: Int[np.ndarray, " edges"]  # Where its extensions begin in the next order, and the last's end.


class Trie(NamedTuple):
    """Holds the n-grams of order n in `levels[n]`. The last symbol is the mark at both ends of a line."""

    levels: list[Nodes]
    times: Int[np.ndarray, " symbols"]

    @property
    def order(self) -> int:
        return len(self.levels) - 1

    @property
    def symbols(self) -> int:
        return len(self.times)

    @classmethod
    def from_counts(cls, counts: Iterable[Level], symbols: int) -> "Trie":
        """Computes the Kneser-Ney weights from each order's counts. It holds only two orders at a time."""
        levels: list[Nodes] = []
        times = np.zeros(symbols, np.int64)
        last, discounted = np.zeros(1, symbol_type(symbols)), np.zeros(1, np.float32)
        for level, longer in pairwise(chain(counts, [None])):
            assert level is not None
            if not levels:
                times[level.last] = level.times
            of_level, backoff, children = _weights(level, longer, len(last))
            levels.append(Nodes(last, discounted, backoff, children))
            last, discounted = level.last.astype(last.dtype, copy=False), of_level
            del level
        return cls([*levels, Nodes(last, discounted, np.zeros(0, np.float32), np.zeros(0, np.int32))], times)

    def arrays(self) -> Arrays:
        named = {"times": self.times, "shape": np.array([len(self.levels), self.symbols])}
        for n, level in enumerate(self.levels):
            named |= nest(str(n), level._asdict())
        return named

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "Trie":
        levels, symbols = map(int, arrays["shape"])
        if "1.suffix" in arrays:  # Format 1 of checkpoints holds the counts.
            return cls.from_counts((Level(**under(str(n), arrays)) for n in range(1, levels)), symbols)
        return cls([Nodes(**under(str(n), arrays)) for n in range(levels)], arrays["times"])

    def extend(self, order: int, nodes: np.ndarray, symbols: Any) -> np.ndarray:
        """Returns the node that each of `nodes`, which have this `order`, leads to with one more symbol."""
        last, (low, end) = self.levels[order + 1].last, self.children(order, nodes)
        if not (end > low).any():
            return np.full(nodes.shape, -1)
        for bit in reversed(range(int((end - low).max() - 1).bit_length())):
            probe = np.minimum(low + (1 << bit), end - 1)
            low = np.where((last[probe] <= symbols) & (probe > low), probe, low)
        return np.where((low < end) & (last.take(low, mode="clip") == symbols), low, -1)

    def nodes_from(self, symbols: Int[np.ndarray, "events places"]) -> list[np.ndarray]:
        """Returns, for each length from 0, the [events, places] nodes of the n-grams that start there."""
        places, found = symbols.shape[1], [np.zeros(symbols.shape, np.int32)]
        padded = np.pad(symbols, ((0, 0), (0, places)), constant_values=OUTSIDE)  # It is never found.
        for order in range(places):
            found.append(self.extend(order, found[-1], padded[:, order : order + places]))
        return found

    def histories(self, before: Int[np.ndarray, "events places"]) -> list[np.ndarray]:
        """Returns the nodes of the last 0, 1, … symbols of each row."""
        found = self.nodes_from(before[:, 1 - self.order :])
        return [nodes[:, -length] for length, nodes in enumerate(found)]

    def weight(self, name: str, order: int, nodes: np.ndarray) -> np.ndarray:
        """Returns the field `name` of these nodes, either `own` or `backoff`. An unseen n-gram gets 0."""
        weights, found = getattr(self.levels[order], name), np.zeros(nodes.shape, np.float32)
        found[nodes >= 0] = weights[nodes[nodes >= 0]]
        return found

    def fill(
        self, before: int, left: np.ndarray, right: Int[np.ndarray, "events after"], width: int
    ) -> Iterator[tuple[sparse.csr_array, np.ndarray]]:
        """Finds the n-grams that fill each gap with some t < width: (left, t), (left, t, right[0]), ….

        `left` holds the node of the `before` symbols that precede each gap. For each length, it yields the
        n-grams' nodes in a [rows, t] table, and each gap's row. Gaps with equal neighbours share a row.
        """
        starts, rows = np.unique(left, return_inverse=True)
        parts = []
        for parent, nodes, last in self._all_children(before, starts):
            kept = last.astype(np.int32) < width
            parts.append((parent[kept], last[kept], nodes[kept]))
        for order, symbols in enumerate([*right.T, None], before + 1):
            row, gap, found = map(np.concatenate, zip(*parts, strict=True))
            parts = []
            yield sparse.csr_array((found, (row, gap.astype(np.int32))), (rows.max() + 1, width)), rows
            if symbols is None:
                return
            wanted = np.where(symbols < 0, -1, rows * np.int64(self.symbols) + symbols)
            keys, rows = np.unique(wanted, return_inverse=True)
            for parent, nodes, last in self._all_children(order, found):
                key = row[parent] * np.int64(self.symbols) + last
                new_row = keys.searchsorted(key).astype(np.int32)
                kept = keys.take(new_row, mode="clip") == key
                parts.append((new_row[kept], gap[parent[kept]], nodes[kept]))

    def children(self, order: int, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns where each node's extensions start and end. An unseen node has an empty range."""
        edges = self.levels[order].children
        return edges[np.maximum(nodes, 0)], edges[nodes + 1]

    def _all_children(self, order: int, nodes: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
        """Yields the extensions of `nodes` in blocks, as their parents' places, nodes and last symbols."""
        first, end = self.children(order, nodes)
        sizes = end - first
        cuts = np.cumsum(sizes).searchsorted(np.arange(_CHILDREN_AT_ONCE, sizes.sum(), _CHILDREN_AT_ONCE))
        for start, stop in pairwise([0, *cuts.tolist(), len(nodes)]):
            counts = sizes[start:stop]
            parent = np.repeat(np.arange(start, stop, dtype=np.int32), counts)
            shifts = np.repeat(end[start:stop] - np.cumsum(counts, dtype=np.int32), counts)
            found = np.arange(len(parent), dtype=np.int32) + shifts
            yield parent, found, self.levels[order + 1].last[found]


def trie_of(reader: Reader, name: str) -> Trie:
    """Returns the trie that a reader stores under this name."""
    return reader.derived(name, lambda: Trie.from_arrays(under(name, reader.arrays)))


def with_line_ends(window: Int[np.ndarray, "events places"], mark: int) -> Int[np.ndarray, "events places"]:
    """Puts `mark` at the first place outside the line on each side."""
    centre = window.shape[1] // 2
    inward = np.concatenate(
        [window[:, 1 : centre + 1], window[:, centre : centre + 1], window[:, centre:-1]], 1
    )
    return np.where((window == OUTSIDE) & (inward != OUTSIDE), mark, window)


def discounts(counts: Int[np.ndarray, " grams"]) -> Float[np.ndarray, "4"]:
    """Returns Chen and Goodman's discounts D_k = k − (k + 1)·Y·n_{k+1}/n_k for counts of 0, 1, 2 and 3+.

    Where too few n-grams are rare for D_k to lie between 0 and k, it is k/2.
    """
    n, k = np.array([np.count_nonzero(counts == times) for times in range(5)]), np.arange(1, 4)
    with np.errstate(divide="ignore", invalid="ignore"):
        estimate = k - (k + 1) * n[1] / (n[1] + 2 * n[2]) * n[k + 1] / n[k]
    return np.append(0.0, np.where((estimate > 0) & (estimate < k), estimate, k / 2))


def _weights(level: Level, longer: Level | None, histories: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns each n-gram's discounted share of its history, and each history's backoff and children."""
    counts = level.times
    if longer is not None:  # Distinct predecessors. An n-gram that starts a line has none.
        predecessors = np.zeros(len(counts), np.int32)
        np.add.at(predecessors, longer.suffix, np.int32(1))
        counts = np.where(predecessors > 0, predecessors, counts)
    children = np.zeros(histories + 1, np.int32)
    np.add.at(children[1:], level.prefix, np.int32(1))
    np.cumsum(children, out=children)
    discounted, backoff = np.empty(len(counts), np.float32), np.empty(histories, np.float32)
    by_count = discounts(counts)
    for start in range(0, histories, _CHILDREN_AT_ONCE):
        stop = min(start + _CHILDREN_AT_ONCE, histories)
        grams = slice(children[start], children[stop])
        history, taken = level.prefix[grams] - start, by_count[np.minimum(counts[grams], 3)]
        totals = np.maximum(np.bincount(history, counts[grams], stop - start), 1)
        discounted[grams] = (counts[grams] - taken) / totals[history]
        backoff[start:stop] = np.bincount(history, taken, stop - start) / totals
    return discounted, backoff, children
