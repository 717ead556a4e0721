"""Audits are ablations: how a trained network's NLL changes when its input or its levels are altered."""

from collections.abc import Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from .fold import TreeState
from .frontier import level_sizes
from .lines import Lines
from .trained import TrainedNetwork
from .tree import COARSE_LEVELS, TreeNetwork

_EVERY_LEVEL = 64


def audit(network: TrainedNetwork, lines: Lines) -> Iterator[tuple[str, float]]:
    """Yields each audit's name and its NLL on the scored positions, `intact` first."""

    def with_levels(folded: Lines, finest: int, coarsest: int) -> float:
        return network.mean_nll(lines, network.states_by(_altered, lines, folded, finest, coarsest))

    others = _other_text(lines)
    yield "intact", network.mean_nll(lines)
    yield "reversed_order", network.mean_nll(lines.reversed(np.ones_like(lines.scored)))
    yield "shuffled_states", network.mean_nll(lines, network.states(others))
    if not _has_levels(network.module):
        return
    yield "shuffled_upper_states", with_levels(others, 0, _EVERY_LEVEL)
    top = _top_level(lines)
    for level in range(top + 1):
        yield f"levels_up_to_{level}", with_levels(lines, 0, level)
    for level in range(top, 0, -1):
        yield f"levels_down_to_{level}", with_levels(lines, level, _EVERY_LEVEL)


def coarse_to_fine(network: TrainedNetwork, lines: Lines) -> Iterator[tuple[int, np.ndarray]]:
    """Yields each level from which a tree has learned to read upward, top first, with its log posteriors."""
    tree, lines = network.module, network.with_gaps_unknown(lines)
    if _has_levels(tree):
        for level in range(_top_level(lines) if tree.coarse_share else 0, -1, -1):
            states = network.states_by(_altered, lines, lines, level, _EVERY_LEVEL)
            yield level, network.log_posteriors(lines, states)


def _has_levels(module: Any) -> bool:
    """Says whether the network is a tree with upper levels, whose states are the built-in tree's."""
    return type(module).states is TreeNetwork.states and module.upper_levels != "none"


def _top_level(lines: Lines) -> int:
    """Returns the level below the root, or else the highest at which coarse reading starts."""
    return min(len(level_sizes(int(lines.lengths.max()) + 1)) - 2, COARSE_LEVELS)


def _altered(
    tree: TreeNetwork,
    tokens: Int[Array, "lines length"],
    present: Bool[Array, "lines length"],
    folded: Int[Array, "lines length"],
    finest: Int[Array, " lines"],
    coarsest: Int[Array, " lines"],
) -> Float[Array, "lines length dim"]:
    """Returns the states when the upper levels come from `folded`, and only some levels are read."""
    leaves = TreeState(jnp.where(present[..., None], tree.leaves(tokens), 0), present.astype(jnp.float32))
    return tree.last_norm(tree.read([leaves, *tree.pyramid(folded, present)[1:]], finest, coarsest))


def _other_text(lines: Lines) -> Lines:
    """Returns lines of the same lengths, with the tokens that stand half of the text away."""
    symbols, is_token = lines.symbols.copy(), lines.is_token
    symbols[is_token] = np.roll(symbols[is_token], is_token.sum() // 2)
    return lines._replace(symbols=symbols)
