"""The networks by name. Each rival gets the width of GLU that gives it the tree's number of parameters."""

from functools import cache
from typing import Any

import jax
import numpy as np
from jaxtyping import Int

from .base import SentenceNetwork
from .frontier import nodes_read
from .transformer import TransformerNetwork
from .tree import TreeNetwork

NETWORKS: dict[str, type[SentenceNetwork]] = {
    "tree": TreeNetwork,
    "transformer": TransformerNetwork,
    "nearest_leaves": TreeNetwork,
    "mean_fold": TreeNetwork,
}
CONTROLS = ("nearest_leaves", "mean_fold")

_ROUND_WIDTH = 8


@cache
def count_parameters(network: SentenceNetwork) -> int:
    shapes = jax.eval_shape(network.init, jax.random.key(0), *network.example())
    return sum(leaf.size for leaf in jax.tree.leaves(shapes))


def matched(rival: Any, tree: SentenceNetwork) -> Any:
    narrowest = count_parameters(rival.clone(hidden=1))
    per_unit = count_parameters(rival.clone(hidden=2)) - narrowest
    hidden = 1 + (count_parameters(tree) - narrowest) / per_unit
    step = _ROUND_WIDTH if hidden > 16 * _ROUND_WIDTH else 1
    return rival.clone(hidden=max(step * round(hidden / step), 1))


def transformer_like(tree: TreeNetwork, layers: int) -> TransformerNetwork:
    shared = {name: getattr(tree, name) for name in ("symbols", "task", "dim", "heads", "dropout")}
    return matched(TransformerNetwork(**shared, layers=layers), tree)


def mean_fold_like(tree: TreeNetwork) -> TreeNetwork:
    return matched(tree.clone(upper_levels="mean"), tree)


def nearest_leaves_like(
    tree: TreeNetwork,
    lengths: Int[np.ndarray, " lines"],
    source_lengths: Int[np.ndarray, " lines"] | None = None,
) -> TreeNetwork:
    """Builds the control without upper levels, which reads as many leaves as the tree reads nodes.

    A translator's control does so in its encoder too, on sources of `source_lengths`.
    """
    reach = _matching_reach(tree.reach, lengths + 2, tree.task == "gap")
    if source_lengths is not None:
        reach = max(reach, _matching_reach(tree.reach, source_lengths + 1, both_sides=True))
    return matched(tree.clone(upper_levels="none", reach=reach), tree)


def _matching_reach(tree_reach: int, widths: Int[np.ndarray, " lines"], both_sides: bool) -> int:
    """Returns the least reach at which the leaves read in these lines are as many as the tree's nodes."""
    distinct, times = np.unique(widths, return_counts=True)

    def total(reach: int, levels: int | None = None) -> int:
        return int(times @ [nodes_read(int(width), reach, both_sides, levels) for width in distinct])

    wanted, longest = total(tree_reach), int(distinct[-1])
    return next((reach for reach in range(tree_reach, longest) if total(reach, 1) >= wanted), longest)
