"""Applies one cell at every node of a complete binary tree, upward or downward.

Nodes are in heap order: node i has the children 2i and 2i + 1, the root is 1, and row 0 is unused.
There are two schedules with the same result. `by_level` does a whole level at once, and is the plain
definition. `by_node` loops over nodes, so that its arrays stay in a CPU's cache, and its hand-written
backward pass computes each cell again instead of storing the cell's intermediate values.
`tiled_walk` has a third, for a GPU.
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

# (params, left, right, shares) -> parent
UpCell = Callable[[Any, Array, Array, Array], Array]
# (params, parent) -> (left, right, the two children's outputs)
DownCell = Callable[[Any, Array], tuple[Array, Array, Array]]


def up_by_level(
    cell: UpCell,
    params: Any,
    leaves: Float[Array, "leaves dim lanes"],
    shares: Float[Array, "leaves 2 lanes"],
) -> Float[Array, "dim lanes"]:
    """The root's state. `shares` holds each inner node's extra input, in heap order."""
    states = leaves
    while (size := len(states) // 2) >= 1:
        states = jax.vmap(partial(cell, params))(states[::2], states[1::2], shares[size : 2 * size])
    return states[0]


def down_by_level(
    cell: DownCell, size: int, params: Any, root: Float[Array, "dim lanes"]
) -> tuple[Array, Array]:
    """The states of `size` leaves, and for each inner node in heap order its children's outputs."""
    states, outputs = root[None], [jnp.zeros((1, 2, root.shape[1]), root.dtype)]
    while len(states) < size:
        left, right, output = jax.vmap(partial(cell, params))(states)
        states = jnp.stack([left, right], 1).reshape(-1, *root.shape)
        outputs.append(output)
    return states, jnp.concatenate(outputs)


def _heap(leaves: Array) -> Array:
    return jnp.concatenate([jnp.zeros_like(leaves), leaves])


def _children(heap: Array, node: Array) -> tuple[Array, Array]:
    return heap[2 * node], heap[2 * node + 1]


def _set_node(heap: Array, node: Array, state: Array) -> Array:
    return jax.lax.dynamic_update_index_in_dim(heap, state, node, 0)


def _set_children(heap: Array, node: Array, left: Array, right: Array) -> Array:
    both = jnp.where(jnp.array([True, False])[:, None, None], left[None], right[None])
    return jax.lax.dynamic_update_slice_in_dim(heap, both, 2 * node, 0)


def _scan_nodes(
    fetch: Callable[..., Any], step: Callable[..., Any], carry: Any, size: int, upward: bool
) -> tuple[Any, Any]:
    """Runs `step(carry, node, fetch(carry, node))` at each inner node. Its outputs get an unused row 0.

    A node's inputs are fetched at the end of the step before. Otherwise XLA copies the whole heap at
    every node, and fuses the indexing into the cell, which then loses its vector instructions.
    """
    first, stride = (size - 1, -1) if upward else (1, 1)

    def body(state: Any, node: Array) -> tuple[Any, Any]:
        carry, output = step(state[0], node, state[1])
        return (carry, fetch(carry, jnp.clip(node + stride, 1, size - 1))), output

    nodes = jnp.arange(1, size, dtype=jnp.int32)
    (carry, _), outputs = jax.lax.scan(body, (carry, fetch(carry, jnp.int32(first))), nodes, reverse=upward)
    return carry, jax.tree.map(lambda rows: jnp.concatenate([jnp.zeros_like(rows[:1]), rows]), outputs)


def _up_forward(cell: UpCell, params: Any, leaves: Array, shares: Array) -> tuple[Array, Any]:
    def fetch(heap: Array, node: Array) -> Any:
        return *_children(heap, node), shares[node]

    def step(heap: Array, node: Array, inputs: Any) -> tuple[Array, None]:
        return _set_node(heap, node, cell(params, *inputs)), None

    heap, _ = _scan_nodes(fetch, step, _heap(leaves), len(leaves), upward=True)
    return heap[1], (params, heap, shares)


def _up_backward(cell: UpCell, saved: Any, root_gradient: Array) -> tuple[Any, Array, Array]:
    params, heap, shares = saved

    def fetch(carry: Any, node: Array) -> Any:
        return carry[1][node], *_children(heap, node), shares[node]

    def step(carry: Any, node: Array, inputs: Any) -> tuple[Any, Array]:
        for_params, left, right, for_shares = jax.vjp(cell, params, *inputs[1:])[1](inputs[0])
        total = jax.tree.map(jnp.add, carry[0], for_params)
        return (total, _set_children(carry[1], node, left, right)), for_shares

    start = jax.tree.map(jnp.zeros_like, params), jnp.broadcast_to(root_gradient, heap.shape)
    (total, gradients), for_shares = _scan_nodes(fetch, step, start, len(shares), upward=False)
    return total, gradients[len(shares) :], for_shares


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def up_by_node(cell: UpCell, params: Any, leaves: Array, shares: Array) -> Array:
    """As `up_by_level`."""
    return _up_forward(cell, params, leaves, shares)[0]


up_by_node.defvjp(_up_forward, _up_backward)


def _down_forward(cell: DownCell, size: int, params: Any, root: Array) -> tuple[tuple[Array, Array], Any]:
    def step(heap: Array, node: Array, parent: Array) -> tuple[Array, Array]:
        left, right, output = cell(params, parent)
        return _set_children(heap, node, left, right), output

    start = jnp.broadcast_to(root, (2 * size, *root.shape))
    heap, outputs = _scan_nodes(lambda heap, node: heap[node], step, start, size, upward=False)
    return (heap[size:], outputs), (params, heap)


def _down_backward(cell: DownCell, size: int, saved: Any, incoming: tuple[Array, Array]) -> tuple[Any, Array]:
    (params, heap), (for_leaves, for_outputs) = saved, incoming

    def fetch(carry: Any, node: Array) -> Any:
        return heap[node], *_children(carry[1], node), for_outputs[node]

    def step(carry: Any, node: Array, inputs: Any) -> tuple[Any, None]:
        for_params, parent = jax.vjp(cell, params, inputs[0])[1](inputs[1:])
        return (jax.tree.map(jnp.add, carry[0], for_params), _set_node(carry[1], node, parent)), None

    start = jax.tree.map(jnp.zeros_like, params), _heap(for_leaves)
    (total, gradients), _ = _scan_nodes(fetch, step, start, size, upward=True)
    return total, gradients[1]


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def down_by_node(cell: DownCell, size: int, params: Any, root: Array) -> tuple[Array, Array]:
    """As `down_by_level`."""
    return _down_forward(cell, size, params, root)[0]


down_by_node.defvjp(_down_forward, _down_backward)


_LEAVES_PER_TILE_NODE = 16  # Ten levels then take 21 tiles, which hold a third more nodes than the tree.


class _Tiles(NamedTuple):
    """From the root downward. A step of the loop gets one tile."""

    start: Int[Array | np.ndarray, "*tiles"]
    counted: Bool[Array | np.ndarray, "*tiles nodes 1 1"]

    def nodes(self, heap: Array) -> Array:
        return jax.lax.dynamic_slice_in_dim(heap, self.start, len(self.counted))

    def children(self, heap: Array) -> tuple[Array, Array]:
        both = jax.lax.dynamic_slice_in_dim(heap, 2 * self.start, 2 * len(self.counted))
        left, right = jnp.unstack(rearrange(both, "(node side) ... -> side node ...", side=2))
        return left, right

    def with_nodes(self, heap: Array, states: Array) -> Array:
        kept = jnp.where(self.counted, states, self.nodes(heap))
        return jax.lax.dynamic_update_slice_in_dim(heap, kept, self.start, 0)

    def with_children(self, heap: Array, left: Array, right: Array) -> Array:
        sides = zip((left, right), self.children(heap), strict=True)
        kept = jnp.stack([jnp.where(self.counted, new, old) for new, old in sides])
        both = rearrange(kept, "side node ... -> (node side) ...")
        return jax.lax.dynamic_update_slice_in_dim(heap, both, 2 * self.start, 0)

    def only_counted(self, gradient: Array) -> Array:
        return jnp.where(self.counted, gradient, 0)


def _tiles(leaves: int) -> _Tiles:
    width = max(leaves // _LEAVES_PER_TILE_NODE, 1)
    depths = np.array([node.bit_length() - 1 for node in range(width)])
    narrow = [(0, depths == depth) for depth in range(width.bit_length() - 1)]
    wide = [(start, np.ones(width, bool)) for start in range(width, leaves, width)]
    starts, counted = zip(*narrow, *wide, strict=True)
    return _Tiles(np.array(starts, np.int32), np.array(counted)[:, :, None, None])


def _on_a_tile(cell: UpCell | DownCell) -> Any:
    return lambda params, *inputs: jax.vmap(partial(cell, params))(*inputs)


def _tile_up_forward(cell: UpCell, params: Any, leaves: Array, shares: Array) -> tuple[Array, Any]:
    def step(heap: Array, tile: _Tiles) -> tuple[Array, None]:
        return tile.with_nodes(heap, _on_a_tile(cell)(params, *tile.children(heap), tile.nodes(shares))), None

    # The inner nodes start as copies of the leaves, so that a node that does not count has a valid state.
    heap, _ = jax.lax.scan(step, jnp.concatenate([leaves, leaves]), _tiles(len(leaves)), reverse=True)
    return heap[1], (params, heap, shares)


def _tile_up_backward(cell: UpCell, saved: Any, root_gradient: Array) -> tuple[Any, Array, Array]:
    params, heap, shares = saved
    flat, as_params = ravel_pytree(params)  # One sum of gradients is one kernel.

    def step(carry: Any, tile: _Tiles) -> tuple[Any, None]:
        total, gradients, for_shares = carry
        _, pull_back = jax.vjp(_on_a_tile(cell), params, *tile.children(heap), tile.nodes(shares))
        for_params, left, right, own_shares = pull_back(tile.only_counted(tile.nodes(gradients)))
        total += ravel_pytree(for_params)[0]
        return (
            total,
            tile.with_children(gradients, left, right),
            tile.with_nodes(for_shares, own_shares),
        ), None

    start = jnp.zeros_like(flat), jnp.broadcast_to(root_gradient, heap.shape), jnp.zeros_like(shares)
    (total, gradients, for_shares), _ = jax.lax.scan(step, start, _tiles(len(shares)))
    return as_params(total), gradients[len(shares) :], for_shares


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def up_by_tile(
    cell: UpCell,
    params: Any,
    leaves: Float[Array, "leaves dim lanes"],
    shares: Float[Array, "leaves 2 lanes"],
) -> Float[Array, "dim lanes"]:
    """As `walk.up_by_level`."""
    return _tile_up_forward(cell, params, leaves, shares)[0]


up_by_tile.defvjp(_tile_up_forward, _tile_up_backward)


def _tile_down_forward(
    cell: DownCell, size: int, params: Any, root: Array
) -> tuple[tuple[Array, Array], Any]:
    def step(carry: tuple[Array, Array], tile: _Tiles) -> tuple[tuple[Array, Array], None]:
        heap, outputs = carry
        left, right, output = _on_a_tile(cell)(params, tile.nodes(heap))
        return (tile.with_children(heap, left, right), tile.with_nodes(outputs, output)), None

    start = jnp.broadcast_to(root, (2 * size, *root.shape)), jnp.zeros((size, 2, root.shape[1]), root.dtype)
    (heap, outputs), _ = jax.lax.scan(step, start, _tiles(size))
    return (heap[size:], outputs), (params, heap)


def _tile_down_backward(
    cell: DownCell, size: int, saved: Any, incoming: tuple[Array, Array]
) -> tuple[Any, Array]:
    (params, heap), (for_leaves, for_outputs) = saved, incoming
    flat, as_params = ravel_pytree(params)

    def step(carry: Any, tile: _Tiles) -> tuple[Any, None]:
        total, gradients = carry
        _, pull_back = jax.vjp(_on_a_tile(cell), params, tile.nodes(heap))
        from_below = *tile.children(gradients), tile.nodes(for_outputs)
        for_params, parents = pull_back(tuple(map(tile.only_counted, from_below)))
        return (total + ravel_pytree(for_params)[0], tile.with_nodes(gradients, parents)), None

    start = jnp.zeros_like(flat), jnp.concatenate([jnp.zeros_like(for_leaves), for_leaves])
    (total, gradients), _ = jax.lax.scan(step, start, _tiles(size), reverse=True)
    return as_params(total), gradients[1]


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def down_by_tile(
    cell: DownCell, size: int, params: Any, root: Float[Array, "dim lanes"]
) -> tuple[Array, Array]:
    """As `walk.down_by_level`."""
    return _tile_down_forward(cell, size, params, root)[0]


down_by_tile.defvjp(_tile_down_forward, _tile_down_backward)
