"""Ordinary operations, written in the forms that XLA runs fastest on a CPU."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray, UInt8

from ..arithmetic import dot


def dense_product(x: Array, kernel: Array, dimensions: Any, precision: Any) -> Array:
    """Returns x @ kernel. With more axes than two, a CPU would transpose both factors of the gradient."""
    product = jnp.matmul(x.reshape(-1, len(kernel)), kernel, precision=precision)
    return product.reshape(*x.shape[:-1], kernel.shape[1])


def random_bytes(key: PRNGKeyArray, shape: tuple[int, ...]) -> UInt8[Array, "..."]:
    """Draws uniform bytes, four from each random word. A word for each would take longer than a layer."""
    size = math.prod(shape)
    words = jax.random.bits(key, (-(-size // 4),), jnp.uint32)
    return jax.lax.bitcast_convert_type(words, jnp.uint8).reshape(-1)[:size].reshape(shape)


def broadcast(x: Array, leading: tuple[int, ...]) -> Array:
    """Repeats x along new leading axes. The gradient is then a product, which threads share out well."""
    return dot(jnp.ones((math.prod(leading), 1), x.dtype), x.reshape(1, -1)).reshape(*leading, *x.shape)
