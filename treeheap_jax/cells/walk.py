"""Applies one cell at every node of a complete binary tree, upward or downward.

Nodes are in heap order: node i has the children 2i and 2i + 1, the root is 1, and row 0 is unused.
There are two schedules with the same result. `by_level` does a whole level at once, and is the plain
definition. `by_node` loops over nodes, so that its arrays stay in a CPU's cache, and its hand-written
backward pass computes each cell again instead of storing the cell's intermediate values.
`tiled_walk` has a third, for a GPU.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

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
