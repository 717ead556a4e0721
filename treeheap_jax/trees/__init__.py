"""Builds binary trees over contexts: learned from counts, read from a file, or random as controls."""

from .files import read_tree, write_tree
from .information import deepen, exchange_classes, information_tree, neighbour_features
from .spectral import spectral_tree
from .tree import Tree, permute_leaves, random_tree

__all__ = [
    "Tree",
    "deepen",
    "exchange_classes",
    "information_tree",
    "neighbour_features",
    "permute_leaves",
    "random_tree",
    "read_tree",
    "spectral_tree",
    "write_tree",
]
