"""Defines a tree over contexts, its two random controls, and the check of the counts that build trees."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Int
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


def permute_leaves(rng: np.random.Generator, tree: Tree) -> Tree:
    """Keeps each leaf's members and shuffles the leaves' addresses."""
    return Tree(rng.permutation(2**tree.depth)[tree.leaves].astype(tree.leaves.dtype), tree.depth)
