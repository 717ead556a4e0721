"""Walks a tree as `walks` defines it, in the way that is fastest on each kind of device.

By `node`, for a CPU, a loop takes one node at a time, so that its arrays stay in the cache. By `tile`, for a
GPU, a loop takes a run of nodes in heap order, so that each cell is compiled only once.

The backward passes are written by hand, and compute each cell again. JAX's would store the cells'
intermediate values, and add up a whole heap of gradients at every step.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Int

from .backward_pass import with_backward_pass

# (params, left, right, shares) -> parent
UpCell = Callable[[Any, Array, Array, Array], Array]
# (params, parent) -> (left, right, the two children's outputs)
DownCell = Callable[[Any, Array], tuple[Array, Array, Array]]

_LEAVES_PER_TILE_NODE = 16  # Ten levels then take 21 tiles, which hold a third more nodes than the tree.


def up(schedule: str, cell: UpCell, params: Any, leaves: Array, shares: Array) -> Array:
    """Computes `walks.up_by_level` by `node` or by `tile`."""
    forward, backward = {
        "node": (_up_by_node_forward, _up_by_node_backward),
        "tile": (_up_by_tile_forward, _up_by_tile_backward),
    }[schedule]
    return with_backward_pass(partial(forward, cell), partial(backward, cell), params, leaves, shares)


def down(schedule: str, cell: DownCell, size: int, params: Any, root: Array) -> tuple[Array, Array]:
    """Computes `walks.down_by_level` by `node` or by `tile`."""
    forward, backward = {
        "node": (_down_by_node_forward, _down_by_node_backward),
        "tile": (_down_by_tile_forward, _down_by_tile_backward),
    }[schedule]
    return with_backward_pass(partial(forward, cell, size), partial(backward, cell, size), params, root)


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
    """Runs `step(carry, node, fetch(carry, node))` at each inner node, and stacks its outputs in heap order.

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


def _up_by_node_forward(cell: UpCell, params: Any, leaves: Array, shares: Array) -> tuple[Array, Any]:
    def fetch(heap: Array, node: Array) -> Any:
        return *_children(heap, node), shares[node]

    def step(heap: Array, node: Array, inputs: Any) -> tuple[Array, None]:
        return _set_node(heap, node, cell(params, *inputs)), None

    heap, _ = _scan_nodes(fetch, step, _heap(leaves), len(leaves), upward=True)
    return heap[1], (params, heap, shares)


def _up_by_node_backward(cell: UpCell, saved: Any, root_gradient: Array) -> tuple[Any, Array, Array]:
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


def _down_by_node_forward(cell: DownCell, size: int, params: Any, root: Array) -> tuple[Any, Any]:
    def step(heap: Array, node: Array, parent: Array) -> tuple[Array, Array]:
        left, right, output = cell(params, parent)
        return _set_children(heap, node, left, right), output

    start = jnp.broadcast_to(root, (2 * size, *root.shape))
    heap, outputs = _scan_nodes(lambda heap, node: heap[node], step, start, size, upward=False)
    return (heap[size:], outputs), (params, heap)


def _down_by_node_backward(cell: DownCell, size: int, saved: Any, incoming: Any) -> tuple[Any, Array]:
    (params, heap), (for_leaves, for_outputs) = saved, incoming

    def fetch(carry: Any, node: Array) -> Any:
        return heap[node], *_children(carry[1], node), for_outputs[node]

    def step(carry: Any, node: Array, inputs: Any) -> tuple[Any, None]:
        for_params, parent = jax.vjp(cell, params, inputs[0])[1](inputs[1:])
        return (jax.tree.map(jnp.add, carry[0], for_params), _set_node(carry[1], node, parent)), None

    start = jax.tree.map(jnp.zeros_like, params), _heap(for_leaves)
    (total, gradients), _ = _scan_nodes(fetch, step, start, size, upward=True)
    return total, gradients[1]


class _Tile(NamedTuple):
    """Names a run of nodes that one step of the loop computes, and which of their results it keeps.

    A wide level takes several tiles. A level that is narrower than a tile takes the heap's first tile, and
    only that level's nodes are `counted`.
    """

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


def _tiles(leaves: int) -> _Tile:
    """Returns the tiles of a tree, stacked from the root downward."""
    width = max(leaves // _LEAVES_PER_TILE_NODE, 1)
    depths = np.array([node.bit_length() - 1 for node in range(width)])
    narrow = [(0, depths == depth) for depth in range(width.bit_length() - 1)]
    wide = [(start, np.ones(width, bool)) for start in range(width, leaves, width)]
    starts, counted = zip(*narrow, *wide, strict=True)
    return _Tile(np.array(starts, np.int32), np.array(counted)[:, :, None, None])


def _at_each_node(cell: UpCell | DownCell) -> Any:
    return lambda params, *inputs: jax.vmap(partial(cell, params))(*inputs)


def _up_by_tile_forward(cell: UpCell, params: Any, leaves: Array, shares: Array) -> tuple[Array, Any]:
    def step(heap: Array, tile: _Tile) -> tuple[Array, None]:
        return tile.with_nodes(
            heap, _at_each_node(cell)(params, *tile.children(heap), tile.nodes(shares))
        ), None

    # The inner nodes start as copies of the leaves, so that a node that does not count has a valid state.
    heap, _ = jax.lax.scan(step, jnp.concatenate([leaves, leaves]), _tiles(len(leaves)), reverse=True)
    return heap[1], (params, heap, shares)


def _up_by_tile_backward(cell: UpCell, saved: Any, root_gradient: Array) -> tuple[Any, Array, Array]:
    params, heap, shares = saved
    flat, as_params = ravel_pytree(params)  # One sum of gradients is one kernel.

    def step(carry: Any, tile: _Tile) -> tuple[Any, None]:
        total, gradients, for_shares = carry
        _, pull_back = jax.vjp(_at_each_node(cell), params, *tile.children(heap), tile.nodes(shares))
        for_params, left, right, tile_shares = pull_back(tile.only_counted(tile.nodes(gradients)))
        total += ravel_pytree(for_params)[0]
        return (
            total,
            tile.with_children(gradients, left, right),
            tile.with_nodes(for_shares, tile_shares),
        ), None

    start = jnp.zeros_like(flat), jnp.broadcast_to(root_gradient, heap.shape), jnp.zeros_like(shares)
    (total, gradients, for_shares), _ = jax.lax.scan(step, start, _tiles(len(shares)))
    return as_params(total), gradients[len(shares) :], for_shares


def _down_by_tile_forward(cell: DownCell, size: int, params: Any, root: Array) -> tuple[Any, Any]:
    def step(carry: tuple[Array, Array], tile: _Tile) -> tuple[tuple[Array, Array], None]:
        heap, outputs = carry
        left, right, output = _at_each_node(cell)(params, tile.nodes(heap))
        return (tile.with_children(heap, left, right), tile.with_nodes(outputs, output)), None

    start = jnp.broadcast_to(root, (2 * size, *root.shape)), jnp.zeros((size, 2, root.shape[1]), root.dtype)
    (heap, outputs), _ = jax.lax.scan(step, start, _tiles(size))
    return (heap[size:], outputs), (params, heap)


def _down_by_tile_backward(
    cell: DownCell, size: int, saved: Any, incoming: tuple[Array, Array]
) -> tuple[Any, Array]:
    (params, heap), (for_leaves, for_outputs) = saved, incoming
    flat, as_params = ravel_pytree(params)

    def step(carry: Any, tile: _Tile) -> tuple[Any, None]:
        total, gradients = carry
        _, pull_back = jax.vjp(_at_each_node(cell), params, tile.nodes(heap))
        from_below = *tile.children(gradients), tile.nodes(for_outputs)
        for_params, parents = pull_back(tuple(map(tile.only_counted, from_below)))
        return (total + ravel_pytree(for_params)[0], tile.with_nodes(gradients, parents)), None

    start = jnp.zeros_like(flat), jnp.concatenate([jnp.zeros_like(for_leaves), for_leaves])
    (total, gradients), _ = jax.lax.scan(step, start, _tiles(size), reverse=True)
    return as_params(total), gradients[1]
