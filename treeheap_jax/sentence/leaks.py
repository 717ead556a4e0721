"""Finds a network that sees the token which it predicts. Its NLL would look excellent and mean nothing."""

from typing import Any

import jax
import numpy as np

from ..errors import InputError
from .catalogue import weight_shapes
from .lines import Lines
from .trained import TrainedModule

_MOST_POSITIONS = 24
_TOLERANCE = 1e-4  # Of a state's change, beside the state's largest number.


def random_weights(network: Any, rng: np.random.Generator) -> Any:
    """Draws weights of which none is zero, since a layer that starts at zero would hide what it passes on."""

    def draw(shape: Any) -> np.ndarray:
        scale = shape.shape[-2] ** -0.5 if shape.ndim > 1 else 0.3
        return np.asarray(rng.normal(float(shape.ndim < 2), scale, shape.shape), shape.dtype)

    return jax.tree.map(draw, weight_shapes(network))


def require_no_leak(name: str, network: TrainedModule, length: int) -> None:
    """Refuses a network whose state at a position depends on the token there, in a line of this length.

    For `next`, the state must not depend on later tokens either, nor on where the line ends.
    """
    rng, end_mark, is_next = np.random.default_rng(0), network.module.symbols - 1, network.task == "next"
    line = rng.integers(end_mark, size=length)
    other = (line + rng.integers(1, end_mark, size=length)) % end_mark
    places = np.unique(np.linspace(0, length - 1, _MOST_POSITIONS).astype(int))
    changes = {
        "the token that it predicts": lambda at: np.concatenate([line[:at], other[[at]], line[at + 1 :]])
    }
    if is_next:
        changes["later tokens"] = lambda at: np.concatenate([line[: at + 1], other[at + 1 :]])
        padded = network.padded_lengths(np.arange(length + 1) + 2)
        shortest = int(np.searchsorted(padded, padded[-1]))  # A shorter line would need another program.
        changes["where the line ends"] = lambda at: line[: max(at, min(shortest, length - 1))]

    def states(lines: list[np.ndarray]) -> np.ndarray:
        joined = Lines.of(np.concatenate(lines), np.array([len(line) for line in lines]), end_mark)
        return network.states(joined.with_scored(joined.starts + places))

    intact = states([line] * len(places))
    for cause, changed in changes.items():
        change = np.abs(states([changed(at) for at in places]) - intact).max(1)
        if (leaks := change > _TOLERANCE * np.abs(intact).max()).any():
            may_see = "the tokens to its left" if is_next else "all the other tokens"
            raise InputError(
                f"The logits of {name} depend on {cause}, as at token {places[leaks.argmax()] + 1} of a line "
                f"of {length}. A position's state may see only {may_see}."
            )
