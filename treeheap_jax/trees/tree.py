"""Defines a tree over contexts, its controls, and the check of the counts that build trees."""

import heapq
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int
from scipy import sparse

from ..errors import InputError


class Tree(NamedTuple):
    """Gives each context a leaf, whose bits are its path from the root: highest bit first, 0 for left."""

    leaves: Int[np.ndarray, " contexts"]
    depth: int

    def bins(self, depth: int) -> Int[np.ndarray, " contexts"]:
        """Returns each context's ancestor among the 2^depth nodes at that depth."""
        return self.leaves >> (self.depth - depth)

    def cut(self, depth: int) -> "Tree":
        """Returns the same tree without its levels below `depth`."""
        return Tree(self.bins(depth), depth)

    @property
    def bits(self) -> Bool[np.ndarray, "contexts depth"]:
        """Returns each context's path from the root, in which true is right."""
        return (self.leaves[:, None] >> np.arange(self.depth)[::-1] & 1).astype(bool)


def require_counts(table: np.ndarray | sparse.sparray) -> None:
    """Refuses a table that is empty, or that holds anything but finite numbers of 0 or more."""
    if table.ndim != 2 or 0 in table.shape:
        raise InputError(f"Counts must be a table with rows and columns, and these have shape {table.shape}.")
    values = table if isinstance(table, np.ndarray) else sparse.csr_array(table).data
    for extreme in (values.min(initial=0), values.max(initial=0)):  # Both are NaN if any value is.
        if not 0 <= extreme < np.inf:
            raise InputError(f"Counts must be finite and not negative, and these hold {extreme}.")


def random_tree(rng: np.random.Generator, tree: Tree) -> Tree:
    """Deals the contexts at random into leaves of the same sizes."""
    return Tree(rng.permutation(tree.leaves), tree.depth)


def huffman_tree(frequencies: Int[np.ndarray, " contexts"]) -> Tree:
    """Builds the tree with the shortest paths on average, for frequencies that are each raised by one.

    It knows nothing of the contexts' neighbours. A shorter path is padded with zeros.
    """
    codes, lengths = np.zeros((2, len(frequencies)), np.int64)
    heap = [(frequency + 1, rank, [rank]) for rank, frequency in enumerate(frequencies.tolist())]
    heapq.heapify(heap)
    while len(heap) > 1:
        (light, _, right), (heavy, first, left) = heapq.heappop(heap), heapq.heappop(heap)
        codes[right] |= 1 << lengths[right]
        lengths[left + right] += 1
        heapq.heappush(heap, (light + heavy, first, left + right))
    return Tree(codes << (lengths.max() - lengths), int(lengths.max()))


def permute_leaves(rng: np.random.Generator, tree: Tree) -> Tree:
    """Keeps each leaf's members and shuffles the leaves' addresses."""
    return Tree(rng.permutation(2**tree.depth)[tree.leaves].astype(tree.leaves.dtype), tree.depth)
