"""Audits are ablations: how a trained network's NLL changes when its input or its levels are altered."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .frontier import level_sizes
from .lines import Lines
from .trained import TrainedNetwork
from .tree import COARSE_LEVELS, has_levels


def audit(network: TrainedNetwork, lines: Lines) -> Iterator[tuple[str, float]]:
    """Yields each audit's name and its NLL on the scored positions, `intact` first."""

    def with_levels(folded: Lines, **levels: int) -> float:
        return network.mean_nll(lines, network.ablated_states(lines, folded, **levels))

    others = _other_text(lines)
    yield "intact", network.mean_nll(lines)
    yield "reversed_order", network.mean_nll(lines.reversed(np.ones_like(lines.scored)))
    yield "shuffled_states", network.mean_nll(lines, network.states(others))
    if not has_levels(network.module):
        return
    yield "shuffled_upper_states", with_levels(others)
    top = _top_level(lines)
    for level in range(top + 1):
        yield f"levels_up_to_{level}", with_levels(lines, coarsest=level)
    for level in range(top, 0, -1):
        yield f"levels_down_to_{level}", with_levels(lines, finest=level)


def coarse_to_fine(network: TrainedNetwork, lines: Lines) -> Iterator[tuple[int, np.ndarray]]:
    """Yields each level from which a tree has learned to read upward, top first, with its log posteriors."""
    tree: Any = network.module
    lines = network.with_gaps_unknown(lines)
    if has_levels(tree):
        for level in range(_top_level(lines) if tree.coarse_share else 0, -1, -1):
            states = network.ablated_states(lines, lines, finest=level)
            yield level, network.log_posteriors(lines, states)


def _top_level(lines: Lines) -> int:
    """Returns the level below the root, or else the highest at which coarse reading starts."""
    return min(len(level_sizes(int(lines.lengths.max()) + 1)) - 2, COARSE_LEVELS)


def _other_text(lines: Lines) -> Lines:
    """Returns lines of the same lengths, with the tokens that stand half of the text away."""
    symbols, is_token = lines.symbols.copy(), lines.is_token
    symbols[is_token] = np.roll(symbols[is_token], is_token.sum() // 2)
    return lines._replace(symbols=symbols)
