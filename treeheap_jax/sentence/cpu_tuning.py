"""Ordinary operations, written in the forms that XLA runs fastest on a CPU."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, UInt8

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


@jax.custom_jvp
def softmax_beside_zero(scores: Float[Array, "*queries nodes"]) -> Float[Array, "*queries nodes"]:
    """Returns exp(scores) / (1 + Σ exp(scores)). Its derivative needs only the result in memory."""
    top = scores.max(-1, keepdims=True, initial=0)
    weights = jnp.exp(scores - top)
    return weights * (1 / (weights.sum(-1, keepdims=True) + jnp.exp(-top)))


@softmax_beside_zero.defjvp
def _softmax_derivative(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    weights = softmax_beside_zero(*primals)
    return weights, weights * (tangents[0] - (weights * tangents[0]).sum(-1, keepdims=True))
