"""The rival: a causal pre-norm Transformer. For `gap` it has a tower from each side, joined by two GLUs."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from .base import SentenceNetwork
from .layers import (
    BUCKET_STARTS,
    GLU,
    NEAREST,
    Linear,
    Norm,
    Output,
    ReadSource,
    SourceNodes,
    attend,
    bucket,
    dropout,
    einsum,
    rotate,
    score_biases,
    shifted,
)

_QUERIES_AT_ONCE = 256
_MOST_KEPT = 1_024  # A longer line has blocks of twice the size, whose scores a gradient computes again.

KeysAndValues = tuple[Float[Array, "lines nodes heads features"], Float[Array, "lines nodes heads features"]]


class Layer(nn.Module):
    """Attends to the line, then to the source if there is one, and applies a GLU."""

    dim: int
    hidden: int
    heads: int
    dropout: float
    causal: bool = True  # A position sees no later one.

    @nn.compact
    def __call__(
        self,
        x: Float[Array, "lines length dim"],
        positions: Int[Array | np.ndarray, " length"],
        present: Bool[Array, "#lines nodes"],
        source: SourceNodes | None = None,
        past: KeysAndValues | None = None,
    ) -> tuple[Float[Array, "lines length dim"], KeysAndValues]:
        """Returns the new states, and the keys and values. A decoder gives one position, and its `past`."""
        normed, by_head = Norm(name="read_norm")(x), (*x.shape[:2], self.heads, -1)
        queries, keys, values = (
            Linear(self.dim, name=name)(normed).reshape(by_head) for name in ("query", "key", "value")
        )
        queries, keys = rotate(queries, positions), rotate(keys, positions)
        if past is not None:
            keys = past[0].at[:, positions[0]].set(keys[:, 0])
            values = past[1].at[:, positions[0]].set(values[:, 0])

        biases = score_biases(self, self.heads, np.arange(len(BUCKET_STARTS)))
        if self.causal and len(positions) > _QUERIES_AT_ONCE:
            read = _attend_in_blocks(queries, keys, values, present, biases)
        else:
            read = _attend(queries, keys, values, present, biases, positions, self.causal)
        x += dropout(self, Output(self.dim, name="out")(read.reshape(x.shape)), self.dropout)
        if source is not None:
            x = ReadSource(self.heads, self.dropout, name="source")(x, positions, source)
        mixed = GLU(self.dim, self.hidden, name="glu")(Norm(name="glu_norm")(x))
        return x + dropout(self, mixed, self.dropout), (keys, values)


def _attend(
    queries: Array,
    keys: Array,
    values: Array,
    present: Array,
    biases: Float[Array, "heads buckets"],
    positions: Array | np.ndarray,
    causal: bool,
    far: int = 0,
) -> Array:
    """Attends with a bias for each distance. The first `far` keys are in every query's last bucket."""
    distances = positions[:, None] - jnp.arange(keys.shape[1])[None]
    buckets = jax.nn.one_hot(bucket(abs(distances[:, far:])), len(BUCKET_STARTS), dtype=biases.dtype)
    near = einsum("hb,qnb->hqn", biases, buckets)
    bias = jnp.concatenate([jnp.broadcast_to(biases[:, -1:, None], (*near.shape[:2], far)), near], -1)
    visible = present[:, None] & (distances >= 0)[None] if causal else present[:, None]
    return attend(queries, keys, values, visible, bias)


def _attend_in_blocks(queries: Array, keys: Array, values: Array, present: Array, biases: Array) -> Array:
    """Attends to a long line's past. It skips the future's scores."""
    positions, blocks = jnp.arange(keys.shape[1]), []
    is_long = len(positions) > _MOST_KEPT
    size = _QUERIES_AT_ONCE * (1 + is_long)
    attended: Any = jax.checkpoint(_attend, static_argnums=(6, 7)) if is_long else _attend
    for start in range(0, len(positions), size):
        block, far = slice(start, start + size), max(start - BUCKET_STARTS[-1], 0)
        past = (field[:, : block.stop] for field in (keys, values, present))
        blocks.append(attended(queries[:, block], *past, biases, positions[block], True, far))
    return jnp.concatenate(blocks, 1)


class Tower(nn.Module):
    """Gives each position a state that has seen the leaves up to it, starting from the nearest two."""

    dim: int
    hidden: int
    layers: int
    heads: int
    dropout: float

    def setup(self) -> None:
        self.start = Linear(self.dim)
        self.layer = [Layer(self.dim, self.hidden, self.heads, self.dropout) for _ in range(self.layers)]

    def __call__(
        self,
        leaves: Float[Array, "lines length dim"],
        present: Bool[Array, "lines length"],
        source: Sequence[SourceNodes] = (),
    ) -> Float[Array, "lines length dim"]:
        x = self.start(jnp.concatenate([shifted(leaves, offset) for offset in range(1 - NEAREST, 1)], -1))
        for layer, source_nodes in zip_longest(self.layer, source):
            x, _ = layer(x, np.arange(x.shape[1]), present, source_nodes)
        return x


class TransformerMemory(NamedTuple):
    taken: Int[Array, ""]  # Symbols so far.
    nearest: Float[Array, "lines nearest dim"]
    layers: list[KeysAndValues]


class TransformerNetwork(SentenceNetwork):
    """A Transformer with `layers` layers in each of its towers."""

    def setup(self) -> None:
        super().setup()
        sizes = self.dim, self.hidden, self.layers, self.heads, self.dropout
        self.left = Tower(*sizes)
        if self.task == "gap":
            self.right, self.left_norm, self.right_norm = Tower(*sizes), Norm(), Norm()
            self.join, self.glu = GLU(self.dim, self.hidden), GLU(self.dim, self.hidden)
            self.glu_norm = Norm()

    def states(
        self, tokens: Int[Array, "lines length"], present: Bool[Array, "lines length"]
    ) -> Float[Array, "lines length dim"]:
        leaves = jnp.where(present[..., None], self.leaves(tokens), 0)
        left = shifted(self.left(leaves, present), -1)
        if self.task == "next":
            return self.last_norm(left)
        right = jnp.where(present[..., None], self.right(leaves[:, ::-1], present[:, ::-1])[:, ::-1], 0)
        right = shifted(right, 1)
        joined = self.join(jnp.concatenate([self.left_norm(left), self.right_norm(right)], -1))
        x = left + right + dropout(self, joined, self.dropout)
        return self.last_norm(x + dropout(self, self.glu(self.glu_norm(x)), self.dropout))

    def empty_memory(self, lines: int, length: int) -> TransformerMemory:
        shape, dtype = (lines, length, self.heads, self.dim // self.heads), self.embedding.dtype
        layers = [(jnp.zeros(shape, dtype), jnp.zeros(shape, dtype)) for _ in range(self.layers)]
        nearest = jnp.zeros((lines, NEAREST, self.dim), dtype)
        return TransformerMemory(jnp.zeros((), jnp.int32), nearest, layers)

    def step(
        self, memory: TransformerMemory, tokens: Int[Array, " lines"], source: Sequence[SourceNodes] = ()
    ) -> tuple[TransformerMemory, Float[Array, "lines dim"]]:
        nearest = jnp.concatenate([memory.nearest[:, 1:], self.leaves(tokens)[:, None]], 1)
        x, layers = self.left.start(nearest.reshape(len(tokens), 1, -1)), []
        for layer, past, source_nodes in zip_longest(self.left.layer, memory.layers, source):
            x, past = layer(x, memory.taken[None], jnp.ones((1, past[0].shape[1]), bool), source_nodes, past)
            layers.append(past)
        return TransformerMemory(memory.taken + 1, nearest, layers), self.last_norm(x[:, 0])
