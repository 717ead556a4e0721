"""Looks rows up in a table, with a gradient that is summed in a fixed order in deterministic mode.

JAX's own gradient of a lookup is a scatter, whose float additions a GPU makes in any order.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Shaped

from ..arithmetic import dot
from .choices import avoids_float_scatters


def take(
    table: Shaped[Array | np.ndarray, "..."], indices: Int[Array | np.ndarray, "..."], axis: int = 0
) -> Array:
    """Returns `table[indices]` along an axis. The indices must lie inside it, and must not be negative."""
    if avoids_float_scatters():
        return _take_in_order(table.shape, axis, jnp.asarray(table), jnp.asarray(indices))
    return _look_up(axis, table, indices)


def _look_up(axis: int, table: Array | np.ndarray, indices: Array | np.ndarray) -> Array:
    return jnp.asarray(table)[(*[slice(None)] * axis, indices)]


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _take_in_order(shape: tuple[int, ...], axis: int, table: Array, indices: Array) -> Array:
    return _look_up(axis, table, indices)


def _forward(shape: tuple[int, ...], axis: int, table: Array, indices: Array) -> tuple[Array, Array]:
    return _look_up(axis, table, indices), indices.ravel()


def _backward(shape: tuple[int, ...], axis: int, indices: Array, gradient: Array) -> tuple[Array, None]:
    before, after = shape[:axis], shape[axis + 1 :]
    by_lookup = jnp.moveaxis(gradient.reshape(*before, len(indices), *after), axis, 0)
    by_row = _sum_by_row(by_lookup.reshape(len(indices), -1), indices, shape[axis])
    return jnp.moveaxis(by_row.reshape(shape[axis], *before, *after), 0, axis), None


_take_in_order.defvjp(_forward, _backward)


def _sum_by_row(
    values: Float[Array, "lookups features"], indices: Int[Array, " lookups"], rows: int
) -> Float[Array, "{rows} features"]:
    """Sums by a product with zeros and ones, in a matrix as high as the lesser of rows and lookups."""
    lookups = len(indices)
    if rows <= lookups:
        return dot(jax.nn.one_hot(indices, rows, dtype=values.dtype, axis=0), values)
    row_sums = dot((indices[:, None] == indices[None]).astype(values.dtype), values)
    first_lookup = jnp.full(rows, lookups, jnp.int32).at[indices].min(jnp.arange(lookups, dtype=jnp.int32))
    return row_sums.at[first_lookup].get(mode="fill", fill_value=0)
