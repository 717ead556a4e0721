"""`positional.path_evidence` for one event: dense rows from ranges of sorted counts, in milliseconds."""

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from ..storage.checkpoints import under
from .base import Arrays
from .lookup import unpack

_DENSE_DEPTH = 6  # Above it a node has too many counts to add up for each query.


class SinglePaths:
    """With the contexts sorted by leaf, each node of the tree is a range of an offset's rows."""

    def __init__(self, arrays: Arrays, beta: float) -> None:
        self._leaves, self._cuts, self._beta = arrays["leaves"].astype(np.int64), arrays["cuts"], beta
        counts, order = unpack(under("counts", arrays)), np.argsort(self._leaves, kind="stable")
        self._sorted, self._depth = self._leaves[order], int(self._cuts[-1])
        self._top = min(self._depth, _DENSE_DEPTH)
        members = self._sorted >> (self._depth - self._top), np.arange(len(order))
        pooling = sparse.csr_array((np.ones(len(order)), members), (2**self._top, len(order)))
        self._counts = [counts[start + order] for start in range(0, counts.shape[0], len(order))]
        self._masses = [np.append(0, np.cumsum(own.sum(1) + 0.5)) for own in self._counts]
        self._pyramids = [_pyramid((pooling @ own).toarray().astype(np.float32)) for own in self._counts]

    def evidence(
        self, slots: Int[np.ndarray, "1 seen"], contexts: Int[np.ndarray, "1 seen"]
    ) -> Float[np.ndarray, "1 rows targets"]:
        """Its rows are by band, and then by context."""
        rows = np.zeros((len(self._cuts), slots.size, self._counts[0].shape[1]), np.float32)
        for seen in np.flatnonzero(contexts[0] >= 0):
            splits = self._splits(int(slots[0, seen]), int(self._leaves[contexts[0, seen]]))
            rows[:, seen] = [band.sum(0) for band in np.split(splits, self._cuts[:-1])]
        return rows.reshape(1, -1, rows.shape[-1])

    def _splits(self, slot: int, leaf: int) -> Float[np.ndarray, "depth targets"]:
        """log p(child | node, t) / p(child | node) for each split on the way to a leaf."""
        own, below = self._counts[slot], np.arange(self._depth, -1, -1)
        nodes = leaf >> below
        first, end = (np.searchsorted(self._sorted, edge << below) for edge in (nodes, nodes + 1))
        counts = np.empty((self._depth + 1, own.shape[1]), np.float32)
        for depth, node in enumerate(nodes):
            if depth <= self._top:
                counts[depth] = self._pyramids[slot][depth][node]
            else:
                entries = slice(own.indptr[first[depth]], own.indptr[end[depth]])
                counts[depth] = np.bincount(own.indices[entries], own.data[entries], own.shape[1])
        mass = self._masses[slot][end] - self._masses[slot][first]
        odds = (mass[:-1] / mass[1:] / self._beta).astype(np.float32)
        return np.log((1 + counts[1:] * odds[:, None]) / (1 + counts[:-1] / np.float32(self._beta)))


def _pyramid(bins: Float[np.ndarray, "bins targets"]) -> list[np.ndarray]:
    """The counts of every node by depth, from those of the deepest."""
    return [bins] if len(bins) == 1 else [*_pyramid(bins[::2] + bins[1::2]), bins]
