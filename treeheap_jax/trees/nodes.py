"""Measures a tree's nodes: how well other trees hold their tokens together, and what splits predict."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from .tree import Tree

_STRENGTHS = 2.0 ** np.arange(-2, 15)  # The pseudo-counts among which a split's is chosen.


class Node(NamedTuple):
    depth: int
    number: int  # Its path's bits.

    @property
    def path(self) -> str:
        return f"{self.number:0{self.depth}b}"

    @property
    def parent(self) -> "Node":
        return Node(self.depth - 1, self.number // 2)

    def members(self, tree: Tree) -> Int[np.ndarray, " members"]:
        return np.flatnonzero(tree.bins(self.depth) == self.number)


def nodes_of(tree: Tree) -> Iterator[Node]:
    """Yields the nodes from the top down, without the root and any other that holds all of its parent."""
    for depth in range(1, tree.depth + 1):
        held = np.unique(tree.bins(depth))
        yield from (Node(depth, number) for number in held[np.isin(held ^ 1, held)].tolist())


def best_overlaps(tree: Tree, other: Tree) -> Float[np.ndarray, " nodes"]:
    """Returns each of `nodes_of(tree)`'s highest Jaccard index with any node of another tree."""
    ours, theirs = _memberships(tree), _memberships(other)
    common = (ours @ theirs.T).toarray()
    return (common / (ours.sum(1)[:, None] + theirs.sum(1) - common)).max(1, initial=0)


def _memberships(tree: Tree) -> sparse.csr_array:
    members = [node.members(tree) for node in nodes_of(tree)]
    edges, columns = np.cumsum([0, *map(len, members)]), np.concatenate([np.zeros(0, int), *members])
    return sparse.csr_array((np.ones(len(columns)), columns, edges), (len(members), len(tree.leaves)))


def split_evidence(tree: Tree, split: Node, features: sparse.csr_array) -> Float[np.ndarray, "2 features"]:
    """Returns log p(child | node, feature) − log p(child | node) for both children of a node.

    `features` has each token's counts. p(child | node, feature) is (n_child + β·p(child | node)) / (n + β),
    with the β under which these counts are likeliest when each is left out in turn.
    """
    children = (Node(split.depth + 1, 2 * split.number + side) for side in (0, 1))
    counts = np.stack([features[child.members(tree)].sum(0) for child in children])
    shares = (counts.sum(1) + 0.5) / (counts.sum() + 1)
    side, feature = np.nonzero(counts)
    of_child, of_node, strengths = counts[side, feature], counts.sum(0)[feature], _STRENGTHS[:, None]
    left_out = np.log((of_child - 1 + strengths * shares[side]) / (of_node - 1 + strengths)) @ of_child
    strength = _STRENGTHS[left_out.argmax()]
    return np.log((counts / shares[:, None] + strength) / (counts.sum(0) + strength))
