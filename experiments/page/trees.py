"""Lays out the runs' trees for the page. A tree that several runs share is shown once."""

from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import NamedTuple

from ..token_trees import Mark, TokenTree
from .section import Section

_LEVELS = 4  # Below these, a node lists its leaves.


class Node(NamedTuple):
    path: str
    members: Sequence[tuple[str, str]]  # Each token's path and text, the commonest first.
    children: list["Node"]
    mark: Mark | None


class ShownTree(NamedTuple):
    tree: TokenTree
    root: Node
    sections: list[Section]  # Of the runs that have it.


def distinct_trees(sections: Sequence[Section]) -> list[ShownTree]:
    shown: dict[object, ShownTree] = {}
    for section in sections:
        for tree in section.trees:
            contents = frozenset(tree.members), frozenset(tree.marks.items())
            if contents not in shown:
                levels = max(map(len, tree.marks), default=_LEVELS)  # Every node with a mark is shown.
                shown[contents] = ShownTree(tree, _node(tree.members, levels, tree.marks), [])
            shown[contents].sections.append(section)
    return list(shown.values())


def _node(
    members: Sequence[tuple[str, str]], levels: int, marks: Mapping[str, Mark], start: str = ""
) -> Node:
    """Builds the subtree of these members. A chain of nodes that split nothing becomes one, from `start`."""
    by_depth = map(set, zip(*(bits for bits, _ in members), strict=False))
    path = "".join(bit for (bit,) in takewhile(lambda bits: len(bits) == 1, by_depth))
    sides = {path + bit: [member for member in members if member[0].startswith(path + bit)] for bit in "01"}
    children = [_node(side, levels - 1, marks, child) for child, side in sides.items() if side and levels]
    return Node(path, members, children, marks.get(start))
