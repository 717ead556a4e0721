"""The layers that the tree and the Transformer share, so that they differ in nothing else."""

import math
from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ..arithmetic import dot

NORM_EPSILON = 1e-6
ROTARY_BASE = 1_000
NEAREST = 2  # The leaves on each side that a position starts from.
BUCKET_STARTS = 0, 1, 2, 3, 4, 8, 16, 32  # Of the distances that are treated alike.

_UNREAD = -1e30
_BIAS_GAIN = 8  # Adam moves each weight about equally far, and a score's bias has far to go.


def _product_of_matrices(x: Array, kernel: Array, dimensions: Any, precision: Any) -> Array:
    """With more axes than two, a CPU would transpose both factors of the kernel's gradient."""
    product = jnp.matmul(x.reshape(-1, len(kernel)), kernel, precision=precision)
    return product.reshape(*x.shape[:-1], kernel.shape[1])


_kernel = partial(nn.initializers.variance_scaling, mode="fan_in", distribution="normal")
Linear = partial(
    nn.Dense,
    use_bias=False,
    precision="highest",
    kernel_init=_kernel(1 / 3),
    dot_general=_product_of_matrices,
)
Norm = partial(nn.RMSNorm, epsilon=NORM_EPSILON)
# The last layer of a residual branch starts small.
Output = partial(Linear, kernel_init=_kernel(0.1))
einsum = partial(jnp.einsum, precision="highest")


class GLU(nn.Module):
    """out(silu(gate·x + shift) ⊙ value·x)."""

    dim: int
    hidden: int

    @nn.compact
    def __call__(
        self, x: Float[Array, "*positions inputs"], shift: Float[Array, " hidden"] | None = None
    ) -> Float[Array, "*positions dim"]:
        gate = Linear(self.hidden, name="gate")(x)
        if shift is not None:
            gate += jnp.broadcast_to(shift, gate.shape)
        return Output(self.dim, name="out")(nn.silu(gate) * Linear(self.hidden, name="value")(x))


def dropout(module: nn.Module, x: Float[Array, "*shape"], rate: float) -> Float[Array, "*shape"]:
    """Acts only if `apply` was given a `dropout` key. The rate is rounded to 256ths.

    A random word decides four numbers, since drawing one for each would take a CPU longer than a layer.
    """
    threshold = round(256 * rate)
    if not threshold or not module.has_rng("dropout"):
        return x
    words = jax.random.bits(module.make_rng("dropout"), (-(-x.size // 4),), jnp.uint32)
    draws = jax.lax.bitcast_convert_type(words, jnp.uint8).reshape(-1)[: x.size].reshape(x.shape)
    return jnp.where(draws >= threshold, x * (256 / (256 - threshold)), 0)


def shifted(x: Float[Array, "lines length dim"], offset: int) -> Float[Array, "lines length dim"]:
    """At each position, what stands `offset` places from it, or zeros beyond the ends."""
    return jax.lax.pad(x, jnp.zeros((), x.dtype), [(0, 0, 0), (-offset, offset, 0), (0, 0, 0)])


def rotate(x: Float[Array, "lines nodes heads features"], positions: Any) -> Array:
    """Rotary positions: feature f and feature f + half turn by the angle position · base^(−f / half)."""
    half = x.shape[-1] // 2
    frequencies = jnp.asarray(ROTARY_BASE ** (-np.arange(half) / half), x.dtype)
    angles = jnp.outer(jnp.asarray(positions, x.dtype), frequencies)[None, :, None, None]
    cos, sin = jnp.cos(angles), jnp.sin(angles)
    pairs = x.reshape(*x.shape[:-1], 2, half)
    return (pairs * cos + jnp.flip(pairs, -2) * jnp.concatenate([-sin, sin], -2)).reshape(x.shape)


def bucket(distances: Any) -> Any:
    return sum(distances >= start for start in BUCKET_STARTS[1:])


def score_biases(module: nn.Module, heads: int, remoteness: np.ndarray) -> Float[Array, "heads *places"]:
    """A learned bias for each head and place. The first head starts by favouring near places most."""
    prior = np.multiply.outer(np.linspace(-1, 0, heads), remoteness)
    learned = module.param("biases", nn.initializers.zeros, prior.shape, jnp.float32)
    return _BIAS_GAIN * learned + jnp.asarray(prior, learned.dtype)


def attend(
    queries: Float[Array, "*groups queries heads features"],
    keys: Float[Array, "*groups nodes heads features"],
    values: Float[Array, "*groups nodes heads features"],
    visible: Bool[Array | np.ndarray, "*#groups #queries nodes"],
    bias: Float[Array, "heads #queries nodes"],
) -> Float[Array, "*groups queries heads features"]:
    """Attention with one more node, of score 0 and value 0. A query that sees nothing else gives zeros."""
    scores = einsum("...qhf,...nhf->...hqn", queries * queries.shape[-1] ** -0.5, keys)
    scores += _repeated(bias, scores.shape[:-3])
    weights = _softmax_beside_zero(jnp.where(visible[..., None, :, :], scores, _UNREAD))
    return einsum("...hqn,...nhf->...qhf", weights, values)


def _repeated(bias: Array, groups: tuple[int, ...]) -> Array:
    """A product with ones. A broadcast's gradient is a sum, which a CPU's threads share out badly."""
    return dot(jnp.ones((math.prod(groups), 1), bias.dtype), bias.reshape(1, -1)).reshape(
        *groups, *bias.shape
    )


@jax.custom_jvp
def _softmax_beside_zero(scores: Array) -> Array:
    top = scores.max(-1, keepdims=True, initial=0)
    weights = jnp.exp(scores - top)
    return weights * (1 / (weights.sum(-1, keepdims=True) + jnp.exp(-top)))


@_softmax_beside_zero.defjvp
def _from_the_weights_alone(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    weights = _softmax_beside_zero(*primals)
    return weights, weights * (tangents[0] - (weights * tangents[0]).sum(-1, keepdims=True))


class SourceNodes(NamedTuple):
    """What one layer of a decoder reads. A Transformer's nodes are all leaves."""

    keys: Float[Array, "sources nodes heads features"]
    values: Float[Array, "sources nodes heads features"]
    visible: Bool[Array, "sources nodes"]
    levels: Int[Array | np.ndarray, " nodes"]


class ReadSource(nn.Module):
    """Attention over a source's nodes. Several lines in a row may share a source, as those of a beam do."""

    heads: int
    dropout: float
    levels: int = 1  # Those with a bias of their own. Higher levels share the last one's.

    @nn.compact
    def __call__(
        self, x: Float[Array, "lines length dim"], positions: Array | np.ndarray, source: SourceNodes
    ) -> Float[Array, "lines length dim"]:
        dim = x.shape[-1]
        queries = Linear(dim, name="query")(Norm(name="norm")(x)).reshape(*x.shape[:2], self.heads, -1)
        queries = rotate(queries, positions).reshape(len(source.keys), -1, *queries.shape[2:])
        level = jax.nn.one_hot(jnp.minimum(source.levels, self.levels - 1), self.levels, dtype=x.dtype)
        bias = einsum("hl,nl->hn", score_biases(self, self.heads, np.arange(self.levels)), level)
        read = attend(queries, source.keys, source.values, source.visible[:, None], bias[:, None])
        return x + dropout(self, Output(dim, name="out")(read.reshape(x.shape)), self.dropout)
