"""The walks of `walk` for a GPU: one loop over tiles of nodes, so that each cell is compiled once.

A tile is a run of nodes in heap order. A wide level takes several tiles. Each level that is narrower than a
tile takes the heap's first tile, in which only that level's nodes count. The backward passes are written by
hand, since JAX's own would add up a whole heap of gradients at every tile.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float, Int

from .walk import DownCell, UpCell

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


def _up_forward(cell: UpCell, params: Any, leaves: Array, shares: Array) -> tuple[Array, Any]:
    def step(heap: Array, tile: _Tiles) -> tuple[Array, None]:
        return tile.with_nodes(heap, _on_a_tile(cell)(params, *tile.children(heap), tile.nodes(shares))), None

    # The inner nodes start as copies of the leaves, so that a node that does not count has a valid state.
    heap, _ = jax.lax.scan(step, jnp.concatenate([leaves, leaves]), _tiles(len(leaves)), reverse=True)
    return heap[1], (params, heap, shares)


def _up_backward(cell: UpCell, saved: Any, root_gradient: Array) -> tuple[Any, Array, Array]:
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
    return _up_forward(cell, params, leaves, shares)[0]


up_by_tile.defvjp(_up_forward, _up_backward)


def _down_forward(cell: DownCell, size: int, params: Any, root: Array) -> tuple[tuple[Array, Array], Any]:
    def step(carry: tuple[Array, Array], tile: _Tiles) -> tuple[tuple[Array, Array], None]:
        heap, outputs = carry
        left, right, output = _on_a_tile(cell)(params, tile.nodes(heap))
        return (tile.with_children(heap, left, right), tile.with_nodes(outputs, output)), None

    start = jnp.broadcast_to(root, (2 * size, *root.shape)), jnp.zeros((size, 2, root.shape[1]), root.dtype)
    (heap, outputs), _ = jax.lax.scan(step, start, _tiles(size))
    return (heap[size:], outputs), (params, heap)


def _down_backward(cell: DownCell, size: int, saved: Any, incoming: tuple[Array, Array]) -> tuple[Any, Array]:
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
    return _down_forward(cell, size, params, root)[0]


down_by_tile.defvjp(_down_forward, _down_backward)
