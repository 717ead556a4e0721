"""The tree type and its two controls."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Int


class Tree(NamedTuple):
    """Each context's leaf. Its bits are the path from the root, most significant first, and 0 is left."""

    leaves: Int[np.ndarray, " contexts"]
    depth: int

    def bins(self, depth: int) -> Int[np.ndarray, " contexts"]:
        """Each context's ancestor among the 2^depth nodes of that depth."""
        return self.leaves >> (self.depth - depth)

    def cut(self, depth: int) -> "Tree":
        return Tree(self.bins(depth), depth)


def random_tree(rng: np.random.Generator, tree: Tree) -> Tree:
    """Deals the contexts at random into leaves of the same sizes."""
    return Tree(rng.permutation(tree.leaves), tree.depth)


def permute_leaves(rng: np.random.Generator, tree: Tree) -> Tree:
    """Keeps each leaf's members and shuffles the leaves' addresses."""
    return Tree(rng.permutation(2**tree.depth)[tree.leaves].astype(tree.leaves.dtype), tree.depth)
