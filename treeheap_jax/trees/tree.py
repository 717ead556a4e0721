"""The tree type, its two controls, and the check of the counts from which trees are built."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Int
from scipy import sparse

from ..errors import InputError


class Tree(NamedTuple):
    """Each context's leaf. Its bits are the path from the root, most significant first, and 0 is left."""

    leaves: Int[np.ndarray, " contexts"]
    depth: int

    def bins(self, depth: int) -> Int[np.ndarray, " contexts"]:
        """Each context's ancestor among the 2^depth nodes of that depth."""
        return self.leaves >> (self.depth - depth)

    def cut(self, depth: int) -> "Tree":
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
