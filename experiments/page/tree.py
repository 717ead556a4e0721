"""A run's tree.tsv as nested nodes, and what kind of tree it is."""

from collections.abc import Sequence
from itertools import groupby, takewhile
from pathlib import Path
from typing import NamedTuple

from treeheap_jax.storage.results import Record
from treeheap_jax.storage.runs import FinishedRun
from treeheap_jax.trees.files import parse_tree

_LEVELS = 4  # Below these, a node lists its leaves. A deep tree would otherwise print on dozens of pages.
_COMMONEST = 10
_BUILT = {
    "spectral": "This tree was learned from the training text. Each split halves a group of contexts along "
    "the direction in which their neighbours differ most.",
    "information": "This tree was learned from the training text. Each split keeps as much information about "
    "a context's nearest neighbours as the search could find.",
}
_ORDERS = {
    "frequency": "This tree was not learned. It puts the contexts in order of frequency, so tokens that "
    "stand together need have nothing else in common.",
    "random": "This tree was not learned. It puts the contexts in a random order, as a control.",
    "learned": "This tree was learned from the training text, so that contexts with like neighbours stand "
    "together.",
}


class Node(NamedTuple):
    path: str
    size: int
    commonest: list[str]
    children: list["Node"]
    leaves: dict[str, list[str]]  # In place of children: each leaf's tokens by its path, the commonest first.


class Tree(NamedTuple):
    description: str
    root: Node


def tree_of(run: FinishedRun) -> Tree | None:
    if not run.path("tree.tsv").exists():
        return None
    rows = sorted(parse_tree(run.path("tree.tsv")).items(), key=lambda row: -row[1][1])
    return Tree(_description(run.results), _node([(bits, token) for token, (bits, _) in rows], _LEVELS))


def _description(results: Record) -> str:
    flags = results["flags"]
    if orders := flags.get("topology"):
        shown = "learned" if "learned" in orders else orders[0]
        whose = f"the codecs with the topology `{shown}`" if len(orders) > 1 else "the codec"
        return f"{_ORDERS[shown]} It is the order in which FOLD merges the contexts in {whose}."
    given = f"This tree was not learned in this run. It was read from `{Path(flags['tree']).name}`."
    found = _BUILT.get(flags["tree"], given)
    if "backoff" in flags.get("readers", ()):
        found += " The reader `backoff` splits its leaves further."
    if "chain" in flags.get("readers", ()):
        found += " The reader `chain` does not use it, but learns a tree of its own over all tokens."
    return found


def _node(members: Sequence[tuple[str, str]], levels: int) -> Node:
    """The subtree of these (path, token) pairs. A chain of nodes that split nothing is shown as one."""
    by_depth = map(set, zip(*(bits for bits, _ in members), strict=False))
    path = "".join(bit for (bit,) in takewhile(lambda bits: len(bits) == 1, by_depth))
    sides = [[member for member in members if member[0].startswith(path + bit)] for bit in "01"]
    children = [_node(side, levels - 1) for side in sides if side and levels]
    by_leaf = groupby(sorted([] if children else members, key=lambda member: member[0]), lambda m: m[0])
    leaves = {bits: [token for _, token in group] for bits, group in by_leaf}
    return Node(path, len(members), [token for _, token in members[:_COMMONEST]], children, leaves)
