"""Finds the trees of tokens that a run stored, and says what each one is."""

import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from treeheap_jax.errors import InputError, IntegrityError
from treeheap_jax.models.stored import load_from_run
from treeheap_jax.storage.results import Record
from treeheap_jax.storage.runs import FinishedRun
from treeheap_jax.trees import Tree
from treeheap_jax.trees.files import parse_tree

_LEARNED_TREES = {
    "spectral": "This tree was learned from the training text. Each split halves a group of contexts along "
    "the direction in which their neighbours differ most.",
    "information": "This tree was learned from the training text. Each split keeps as much information about "
    "a context's nearest neighbours as the search could find.",
}

_log = logging.getLogger(__name__)


class Mark(NamedTuple):
    """What the report says beside a node."""

    holds: bool
    word: str
    figures: str


class TokenTree(NamedTuple):
    title: str
    description: str
    members: list[tuple[str, str]]  # Each token's path and text, the commonest first.
    marks: Mapping[str, Mark] = {}  # By a node's path.


def describe_tree(results: Record) -> str:
    """Says how the run's tree of contexts was made."""
    if not (tree := results["flags"].get("tree")):
        return "This is the run's tree of contexts."
    given = f"This tree was not learned in this run. It was read from `{Path(tree).name}`."
    return _LEARNED_TREES.get(tree, given)


def context_trees(
    run: FinishedRun, title: str = "The tree of contexts", describe: Callable[[Record], str] = describe_tree
) -> list[TokenTree]:
    """Returns the tree in the run's tree.tsv, or none if it wrote no such file."""
    if not run.path("tree.tsv").exists():
        return []
    rows = sorted(parse_tree(run.path("tree.tsv")).items(), key=lambda row: -row[1][1])
    return [TokenTree(title, describe(run.results), [(bits, token) for token, (bits, _) in rows])]


def chain_trees(run: FinishedRun) -> list[TokenTree]:
    """Returns the tree in the checkpoint of `chain`, down to its finest classes, if the run has one."""
    if "chain" not in run.results["checkpoints"]:
        return []
    try:
        stored = load_from_run(run, "chain")
    except (InputError, IntegrityError) as error:
        _log.warning("%s The tree of chain is left out.", error)
        return []
    arrays = stored.model.arrays
    depth = int(arrays["depths"][-1])
    classes = Tree(arrays["leaves"], int(arrays["cuts"][-1])).bins(depth)
    members = [(f"{leaf:0{depth}b}", token) for leaf, token in zip(classes, stored.tokens, strict=False)]
    description = f"{_LEARNED_TREES['information']} It holds all tokens, and its leaves are the finest bins."
    return [TokenTree("The tree of `chain`", description, members)]
