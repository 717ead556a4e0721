"""Applies one FOLD or READ cell at every node of a complete binary tree.

Nodes are in heap order: node i has the children 2i and 2i + 1, the root is 1, and row 0 is unused. A state
has the shape [dim, lanes], where a lane is one target in one subtree. The schedule `level` is the plain
definition. The schedules `node` and `tile` of `fast_walks` give the same results sooner.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from einops import rearrange
from jaxtyping import Array, Float

from . import fast_walks
from .fast_walks import DownCell, UpCell

_STATE_NUMBERS = 8_192  # About this many numbers in a node's state keep a CPU busy, and fit its cache.


def up_by_level(
    cell: UpCell,
    params: Any,
    leaves: Float[Array, "leaves dim lanes"],
    shares: Float[Array, "leaves 2 lanes"],
) -> Float[Array, "dim lanes"]:
    """Merges the leaves level by level, and returns the root. `shares` has a row for each inner node."""
    states = leaves
    while (size := len(states) // 2) >= 1:
        states = jax.vmap(partial(cell, params))(states[::2], states[1::2], shares[size : 2 * size])
    return states[0]


def down_by_level(
    cell: DownCell, size: int, params: Any, root: Float[Array, "dim lanes"]
) -> tuple[Array, Array]:
    """Branches a root down to `size` leaves. Returns their states, and each inner node's two outputs."""
    states, outputs = root[None], [jnp.zeros((1, 2, root.shape[1]), root.dtype)]
    while len(states) < size:
        left, right, output = jax.vmap(partial(cell, params))(states)
        states = jnp.stack([left, right], 1).reshape(-1, *root.shape)
        outputs.append(output)
    return states, jnp.concatenate(outputs)


def fold_tree(
    schedule: str,
    leaf: Callable[[Array], Array],
    cell: UpCell,
    params: Any,
    features: Float[Array, "features targets contexts"],
    masses: Float[Array, "targets contexts"],
    dim: int,
) -> Float[Array, "targets dim"]:
    """Returns each target's root. `leaf` turns a context's features into a state, and `cell` merges two."""
    up = up_by_level if schedule == "level" else partial(fast_walks.up, schedule)
    subtrees = _subtrees(schedule, len(masses), masses.shape[1], dim)

    def as_lanes(table: Array) -> Array:
        return rearrange(table, "target (subtree leaf) -> leaf (subtree target)", subtree=subtrees)

    rows = jax.vmap(as_lanes, out_axes=1)(features)
    leaves = jax.lax.map(jax.checkpoint(leaf), rows) if schedule == "node" else jax.vmap(leaf)(rows)
    shares, top_masses = _shares(as_lanes(masses))
    tops = up(cell, params, leaves, shares)
    if subtrees == 1:
        return tops.T
    tops = rearrange(tops, "dim (subtree target) -> subtree dim target", subtree=subtrees)
    return up(cell, params, tops, _shares(top_masses.reshape(subtrees, -1))[0]).T


def read_tree(
    schedule: str, cell: DownCell, params: Any, roots: Float[Array, "targets dim"], contexts: int
) -> list[Array]:
    """Branches the roots down to the leaves. Returns the [targets, nodes] outputs of each depth from 1."""
    down = down_by_level if schedule == "level" else partial(fast_walks.down, schedule)
    targets, dim = roots.shape
    subtrees, tops, levels = _subtrees(schedule, targets, contexts, dim), roots.T, []
    if subtrees > 1:
        tops, outputs = down(cell, subtrees, params, tops)
        tops = rearrange(tops, "subtree dim target -> dim (subtree target)")
        levels = _levels(outputs, targets)
    return levels + _levels(down(cell, contexts // subtrees, params, tops)[1], targets)


def _subtrees(schedule: str, targets: int, contexts: int, dim: int) -> int:
    """Returns how many subtrees are walked side by side, so that each step has enough work."""
    if schedule == "tile":  # A cut would compile each cell twice.
        return 1
    wanted = max(2, _STATE_NUMBERS // (targets * dim))
    return min(1 << (wanted.bit_length() - 1), contexts // 2, 32)


def _shares(masses: Float[Array, "leaves lanes"]) -> tuple[Array, Array]:
    """Returns the shares of each inner node's mass that its two children hold, and the root's mass."""
    levels = []
    while len(masses) > 1:
        pairs = masses.reshape(-1, 2, masses.shape[1])
        masses = pairs[:, 0] + pairs[:, 1]
        present = masses[:, None] > 0
        levels.append(jnp.where(present, pairs / jnp.where(present, masses[:, None], 1), 0.5))
    return jnp.concatenate([levels[-1], *reversed(levels)]), masses[0]


def _levels(outputs: Float[Array, "nodes 2 lanes"], targets: int) -> list[Array]:
    """Rearranges the outputs of a downward walk into a [targets, nodes] table for each depth."""
    sizes = (1 << depth for depth in range(len(outputs).bit_length() - 1))
    pattern = "parent child (subtree target) -> target (subtree parent child)"
    return [rearrange(outputs[size : 2 * size], pattern, target=targets) for size in sizes]
