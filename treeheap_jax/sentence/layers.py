"""The layers that the tree and the Transformer share, so that they differ in nothing else."""

from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from . import cpu_tuning

NORM_EPSILON = 1e-6
ROTARY_BASE = 1_000
NEAREST = 2  # The leaves on each side that a position starts from.
BUCKET_STARTS = 0, 1, 2, 3, 4, 8, 16, 32  # Of the distances that are treated alike.

_UNREAD = -1e30
_BIAS_GAIN = 8  # Adam moves each weight about equally far, and a score's bias has far to go.


_kernel = partial(nn.initializers.variance_scaling, mode="fan_in", distribution="normal")
Linear = partial(
    nn.Dense,
    use_bias=False,
    precision="highest",
    kernel_init=_kernel(1 / 3),
    dot_general=cpu_tuning.dense_product,
)
# The last layer of a residual branch starts small.
Output = partial(Linear, kernel_init=_kernel(0.1))
einsum = partial(jnp.einsum, precision="highest")


class Norm(nn.Module):
    """Does what `nn.RMSNorm` does. That multiplies its two factors first, which is slower on a CPU."""

    @nn.compact
    def __call__(self, x: Float[Array, "*positions dim"]) -> Float[Array, "*positions dim"]:
        scale = self.param("scale", nn.initializers.ones, x.shape[-1:], jnp.float32)
        normed = x * jax.lax.rsqrt(jnp.square(x).mean(-1, keepdims=True) + NORM_EPSILON)
        return normed * jnp.broadcast_to(scale, x.shape)


class GLU(nn.Module):
    """A gated linear unit, which computes out(silu(gate·x + shift) ⊙ value·x)."""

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
    """Applies dropout if `apply` was given a `dropout` key. The rate is rounded to 256ths."""
    threshold = round(256 * rate)
    if not threshold or not module.has_rng("dropout"):
        return x
    draws = cpu_tuning.random_bytes(module.make_rng("dropout"), x.shape)
    return jnp.where(draws >= threshold, x * (256 / (256 - threshold)), 0)


def shifted(x: Float[Array, "lines length dim"], offset: int) -> Float[Array, "lines length dim"]:
    """Gives each position the vector that stands `offset` places from it, or zeros beyond the ends."""
    return jax.lax.pad(x, jnp.zeros((), x.dtype), [(0, 0, 0), (-offset, offset, 0), (0, 0, 0)])


def rotate(x: Float[Array, "lines nodes heads features"], positions: Any) -> Array:
    """Applies rotary positions: features f and f + half turn by the angle position · base^(−f / half)."""
    half = x.shape[-1] // 2
    frequencies = jnp.asarray(ROTARY_BASE ** (-np.arange(half) / half), x.dtype)
    angles = jnp.outer(jnp.asarray(positions, x.dtype), frequencies)[None, :, None, None]
    cos, sin = jnp.cos(angles), jnp.sin(angles)
    pairs = x.reshape(*x.shape[:-1], 2, half)
    return (pairs * cos + jnp.flip(pairs, -2) * jnp.concatenate([-sin, sin], -2)).reshape(x.shape)


def bucket(distances: Any) -> Any:
    """Returns the index of each distance's bucket. Distances in one bucket share a bias."""
    return sum(distances >= start for start in BUCKET_STARTS[1:])


def score_biases(module: nn.Module, heads: int, remoteness: np.ndarray) -> Float[Array, "heads *places"]:
    """Adds a learned bias for each head and place to the module. At first it favours near places."""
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
    """Attends to the visible nodes and to one of score and value 0, so that seeing nothing gives zeros."""
    scores = einsum("...qhf,...nhf->...hqn", queries * queries.shape[-1] ** -0.5, keys)
    scores += cpu_tuning.broadcast(bias, scores.shape[:-3])
    scores += jnp.where(visible[..., None, :, :], 0, _UNREAD).astype(scores.dtype)
    top = jax.lax.stop_gradient(scores).max(-1, keepdims=True, initial=0)
    weights = jnp.exp(scores - top)
    # Dividing after the product spares the gradient a pass over the scores.
    read = einsum("...hqn,...nhf->...hqf", weights, values) / (weights.sum(-1, keepdims=True) + jnp.exp(-top))
    return read.swapaxes(-2, -3)


class SourceNodes(NamedTuple):
    """The encoded source, as one layer of a translator's decoder reads it."""

    keys: Float[Array, "sources nodes heads features"]
    values: Float[Array, "sources nodes heads features"]
    visible: Bool[Array, "sources nodes"]
    levels: Int[Array | np.ndarray, " nodes"]


class ReadSource(nn.Module):
    """Attends to a source's nodes. Consecutive lines may share a source, as the hypotheses of a beam do."""

    heads: int
    dropout: float
    levels: int = 1  # How many levels have a separate bias. Higher levels share the last.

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
