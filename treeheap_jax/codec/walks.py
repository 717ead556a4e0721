"""Applies one FOLD or READ cell at every node of a complete binary tree.

Nodes are in heap order: node i has the children 2i and 2i + 1, the root is 1, and row 0 is unused. A state
has the shape [dim, lanes], where a lane is one target in one subtree.

The schedule `level` is the plain definition, and two others give the same results sooner. By `node`, for a
CPU, a loop takes one node at a time, so that its arrays stay in the cache. By `tile`, for a GPU, a loop takes
a run of nodes, so that each cell is compiled only once. Their hand-written backward passes compute each cell
again. JAX's would store the cells' intermediate values, and add up a whole heap of gradients at every step.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float, Int

from ..arithmetic import safe_divide
from .backward_pass import with_backward_pass

# (params, left, right, shares) -> parent
UpCell = Callable[[Any, Array, Array, Array], Array]
# (params, parent) -> (left, right, the two children's outputs)
DownCell = Callable[[Any, Array], tuple[Array, Array, Array]]

_LEAVES_PER_TILE_NODE = 16  # Ten levels then take 21 tiles, which hold a third more nodes than the tree.
_STATE_NUMBERS = 8_192  # About this many numbers in a node's state keep a CPU busy, and fit its cache.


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
    subtrees = _subtrees(schedule, len(masses), masses.shape[1], dim)

    def as_lanes(table: Array) -> Array:
        return rearrange(table, "target (subtree leaf) -> leaf (subtree target)", subtree=subtrees)

    rows = jax.vmap(as_lanes, out_axes=1)(features)
    leaves = jax.lax.map(jax.checkpoint(leaf), rows) if schedule == "node" else jax.vmap(leaf)(rows)
    shares, top_masses = _shares(as_lanes(masses))
    tops = _up(schedule, cell, params, leaves, shares)
    if subtrees == 1:
        return tops.T
    tops = rearrange(tops, "dim (subtree target) -> subtree dim target", subtree=subtrees)
    return _up(schedule, cell, params, tops, _shares(top_masses.reshape(subtrees, -1))[0]).T


def read_tree(
    schedule: str, cell: DownCell, params: Any, roots: Float[Array, "targets dim"], contexts: int
) -> list[Array]:
    """Branches the roots down to the leaves. Returns the [targets, nodes] outputs of each depth from 1."""
    targets, dim = roots.shape
    subtrees, tops, levels = _subtrees(schedule, targets, contexts, dim), roots.T, []
    if subtrees > 1:
        tops, outputs = _down(schedule, cell, subtrees, params, tops)
        tops = rearrange(tops, "subtree dim target -> dim (subtree target)")
        levels = _levels(outputs, targets)
    return levels + _levels(_down(schedule, cell, contexts // subtrees, params, tops)[1], targets)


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
        levels.append(safe_divide(pairs, masses[:, None], 0.5))
    return jnp.concatenate([levels[-1], *reversed(levels)]), masses[0]


def _levels(outputs: Float[Array, "nodes 2 lanes"], targets: int) -> list[Array]:
    """Rearranges the outputs of a downward walk into a [targets, nodes] table for each depth."""
    sizes = (1 << depth for depth in range(len(outputs).bit_length() - 1))
    pattern = "parent child (subtree target) -> target (subtree parent child)"
    return [rearrange(outputs[size : 2 * size], pattern, target=targets) for size in sizes]


def _up(schedule: str, cell: UpCell, params: Any, states: Array, shares: Array) -> Float[Array, "dim lanes"]:
    """Merges the leaves' `states`, and returns the root. `shares` has a row for each inner node."""
    if schedule != "level":
        passes = (partial(each, _STEPS[schedule], cell) for each in (_up_forward, _up_backward))
        return with_backward_pass(*passes, params, states, shares)
    while (size := len(states) // 2) >= 1:
        states = jax.vmap(partial(cell, params))(states[::2], states[1::2], shares[size : 2 * size])
    return states[0]


def _down(schedule: str, cell: DownCell, size: int, params: Any, root: Array) -> tuple[Array, Array]:
    """Branches a root down to `size` leaves. Returns their states, and each inner node's two outputs."""
    if schedule != "level":
        passes = (partial(each, _STEPS[schedule], cell, size) for each in (_down_forward, _down_backward))
        return with_backward_pass(*passes, params, root)
    states, outputs = root[None], [jnp.zeros((1, 2, root.shape[1]), root.dtype)]
    while len(states) < size:
        left, right, output = jax.vmap(partial(cell, params))(states)
        states = jnp.stack([left, right], 1).reshape(-1, *root.shape)
        outputs.append(output)
    return states, jnp.concatenate(outputs)


class _Node(NamedTuple):
    """Reads and writes a heap at the single node that a step of the loop computes."""

    number: Int[Array, ""]

    @staticmethod
    def loop(fetch: Callable[..., Any], step: Callable[..., Any], carry: Any, size: int, upward: bool) -> Any:
        """Runs `carry = step(carry, node, fetch(carry, node))` at each inner node of a tree of `size` leaves.

        A node's inputs are fetched at the end of the step before. Otherwise XLA copies the whole heap at
        every node, and fuses the indexing into the cell, which then loses its vector instructions.
        """
        first, stride = (size - 1, -1) if upward else (1, 1)

        def body(state: Any, number: Array) -> tuple[Any, None]:
            carry = step(state[0], _Node(number), state[1])
            return (carry, fetch(carry, _Node(jnp.clip(number + stride, 1, size - 1)))), None

        start = carry, fetch(carry, _Node(jnp.int32(first)))
        return jax.lax.scan(body, start, jnp.arange(1, size, dtype=jnp.int32), reverse=upward)[0][0]

    @staticmethod
    def pack(params: Any) -> tuple[Any, Callable[[Any], Any]]:
        """Returns the parameters in the form in which their gradients are summed, and the way back."""
        return params, lambda packed: packed

    def apply(self, cell: Any, params: Any, *inputs: Array) -> Any:
        return cell(params, *inputs)

    def get(self, heap: Array) -> Array:
        return heap[self.number]

    def children(self, heap: Array) -> tuple[Array, Array]:
        return heap[2 * self.number], heap[2 * self.number + 1]

    def set(self, heap: Array, state: Array) -> Array:
        return jax.lax.dynamic_update_index_in_dim(heap, state, self.number, 0)

    def set_children(self, heap: Array, left: Array, right: Array) -> Array:
        both = jnp.where(jnp.array([True, False])[:, None, None], left[None], right[None])
        return jax.lax.dynamic_update_slice_in_dim(heap, both, 2 * self.number, 0)

    def only_counted(self, gradient: Array) -> Array:
        return gradient


class _Tile(NamedTuple):
    """Does what `_Node` does, for a run of nodes in heap order.

    A wide level takes several tiles. A level that is narrower than a tile takes the heap's first tile, and
    only that level's nodes are `counted`.
    """

    start: Int[Array | np.ndarray, "*tiles"]
    counted: Bool[Array | np.ndarray, "*tiles nodes 1 1"]

    @staticmethod
    def loop(fetch: Callable[..., Any], step: Callable[..., Any], carry: Any, size: int, upward: bool) -> Any:
        width = max(size // _LEAVES_PER_TILE_NODE, 1)
        depths = np.array([node.bit_length() - 1 for node in range(width)])
        narrow = [(0, depths == depth) for depth in range(width.bit_length() - 1)]
        wide = [(start, np.ones(width, bool)) for start in range(width, size, width)]
        starts, counted = zip(*narrow, *wide, strict=True)
        tiles = _Tile(np.array(starts, np.int32), np.array(counted)[:, :, None, None])
        return jax.lax.scan(
            lambda carry, tile: (step(carry, tile, fetch(carry, tile)), None), carry, tiles, reverse=upward
        )[0]

    @staticmethod
    def pack(params: Any) -> tuple[Any, Callable[[Any], Any]]:
        return ravel_pytree(params)  # One sum of gradients is one kernel.

    def apply(self, cell: Any, params: Any, *inputs: Array) -> Any:
        return jax.vmap(partial(cell, params))(*inputs)

    def get(self, heap: Array) -> Array:
        return jax.lax.dynamic_slice_in_dim(heap, self.start, len(self.counted))

    def children(self, heap: Array) -> tuple[Array, Array]:
        both = jax.lax.dynamic_slice_in_dim(heap, 2 * self.start, 2 * len(self.counted))
        left, right = jnp.unstack(rearrange(both, "(node side) ... -> side node ...", side=2))
        return left, right

    def set(self, heap: Array, states: Array) -> Array:
        kept = jnp.where(self.counted, states, self.get(heap))
        return jax.lax.dynamic_update_slice_in_dim(heap, kept, self.start, 0)

    def set_children(self, heap: Array, left: Array, right: Array) -> Array:
        sides = zip((left, right), self.children(heap), strict=True)
        kept = jnp.stack([jnp.where(self.counted, new, old) for new, old in sides])
        both = rearrange(kept, "side node ... -> (node side) ...")
        return jax.lax.dynamic_update_slice_in_dim(heap, both, 2 * self.start, 0)

    def only_counted(self, gradient: Array) -> Array:
        return jnp.where(self.counted, gradient, 0)


_STEPS = {"node": _Node, "tile": _Tile}


def _up_forward(steps: Any, cell: UpCell, params: Any, leaves: Array, shares: Array) -> tuple[Array, Any]:
    def fetch(heap: Array, at: Any) -> Any:
        return *at.children(heap), at.get(shares)

    def step(heap: Array, at: Any, inputs: Any) -> Array:
        return at.set(heap, at.apply(cell, params, *inputs))

    # The inner nodes start as copies of the leaves, so that a node that is not counted has a valid state.
    heap = steps.loop(fetch, step, jnp.concatenate([leaves, leaves]), len(leaves), upward=True)
    return heap[1], (params, heap, shares)


def _up_backward(steps: Any, cell: UpCell, saved: Any, for_root: Array) -> tuple[Any, Array, Array]:
    params, heap, shares = saved
    packed, unpack = steps.pack(params)

    def fetch(carry: Any, at: Any) -> Any:
        return at.get(carry[1]), *at.children(heap), at.get(shares)

    def step(carry: Any, at: Any, inputs: Any) -> Any:
        total, gradients, for_shares = carry
        _, pull_back = jax.vjp(partial(at.apply, cell), params, *inputs[1:])
        for_params, left, right, for_share = pull_back(at.only_counted(inputs[0]))
        total = jax.tree.map(jnp.add, total, steps.pack(for_params)[0])
        return total, at.set_children(gradients, left, right), at.set(for_shares, for_share)

    total, for_shares = jax.tree.map(jnp.zeros_like, (packed, shares))
    start = total, jnp.broadcast_to(for_root, heap.shape), for_shares
    total, gradients, for_shares = steps.loop(fetch, step, start, len(shares), upward=False)
    return unpack(total), gradients[len(shares) :], for_shares


def _down_forward(steps: Any, cell: DownCell, size: int, params: Any, root: Array) -> tuple[Any, Any]:
    def step(carry: Any, at: Any, parent: Array) -> tuple[Array, Array]:
        left, right, output = at.apply(cell, params, parent)
        return at.set_children(carry[0], left, right), at.set(carry[1], output)

    outputs = jnp.zeros_like(root, shape=(size, 2, root.shape[1]))
    start = jnp.broadcast_to(root, (2 * size, *root.shape)), outputs
    heap, outputs = steps.loop(lambda carry, at: at.get(carry[0]), step, start, size, upward=False)
    return (heap[size:], outputs), (params, heap)


def _down_backward(steps: Any, cell: DownCell, size: int, saved: Any, incoming: Any) -> tuple[Any, Array]:
    (params, heap), (for_leaves, for_outputs) = saved, incoming
    packed, unpack = steps.pack(params)

    def fetch(carry: Any, at: Any) -> Any:
        return at.get(heap), *at.children(carry[1]), at.get(for_outputs)

    def step(carry: Any, at: Any, inputs: Any) -> Any:
        _, pull_back = jax.vjp(partial(at.apply, cell), params, inputs[0])
        for_params, for_parent = pull_back(tuple(map(at.only_counted, inputs[1:])))
        return jax.tree.map(jnp.add, carry[0], steps.pack(for_params)[0]), at.set(carry[1], for_parent)

    start = jax.tree.map(jnp.zeros_like, packed), jnp.concatenate([jnp.zeros_like(for_leaves), for_leaves])
    total, gradients = steps.loop(fetch, step, start, size, upward=True)
    return unpack(total), gradients[1]
