"""The rival: a causal pre-norm Transformer. For `gap` it has a tower from each side, joined by two GLUs."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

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

_QUERIES_AT_ONCE = 512


class KeysAndValues(NamedTuple):
    keys: Float[Array, "lines length heads features"]
    values: Float[Array, "lines length heads features"]


class TransformerMemory(NamedTuple):
    taken: Int[Array, ""]  # Symbols so far.
    nearest: Float[Array, "lines nearest dim"]
    layers: list[KeysAndValues]


class Layer(nn.Module):
    """Attends to the past, then to the source if there is one, and applies a GLU."""

    dim: int
    hidden: int
    heads: int
    dropout: float

    def setup(self) -> None:
        self.query, self.key, self.value = (Linear(self.dim) for _ in range(3))
        self.out, self.glu = Output(self.dim), GLU(self.dim, self.hidden)
        self.read_norm, self.glu_norm = Norm(), Norm()
        self.source = ReadSource(self.heads, self.dropout)  # It has weights only if it is given a source.
        self.by_bucket = score_biases(self, self.heads, np.arange(len(BUCKET_STARTS)))

    def __call__(
        self,
        x: Float[Array, "lines length dim"],
        present: Bool[Array, "lines length"],
        source: SourceNodes | None = None,
    ) -> Float[Array, "lines length dim"]:
        length, positions = x.shape[1], np.arange(x.shape[1])
        queries, (keys, values) = self._project(x, positions)
        if length <= _QUERIES_AT_ONCE:
            return self._add(
                x, _attend_to_the_past(queries, keys, values, present, self.by_bucket), positions, source
            )
        # A long line skips the future's scores, and computes the others again rather than keep them.
        blocks = [
            jax.checkpoint(_attend_to_the_past)(
                queries[:, start : start + _QUERIES_AT_ONCE],
                *(field[:, : start + _QUERIES_AT_ONCE] for field in (keys, values, present)),
                self.by_bucket,
            )
            for start in range(0, length, _QUERIES_AT_ONCE)
        ]
        return self._add(x, jnp.concatenate(blocks, 1), positions, source)

    def step(
        self,
        x: Float[Array, "lines 1 dim"],
        past: KeysAndValues,
        position: Array,
        source: SourceNodes | None = None,
    ) -> tuple[Array, KeysAndValues]:
        queries, new = self._project(x, position[None])
        past = jax.tree.map(lambda held, added: held.at[:, position].set(added[:, 0]), past, new)
        distances = position - jnp.arange(past.keys.shape[1])[None]
        read = attend(
            queries, past.keys, past.values, distances[None] >= 0, self.by_bucket[:, bucket(distances)]
        )
        return self._add(x, read, position[None], source), past

    def _project(self, x: Array, positions: Array | np.ndarray) -> tuple[Array, KeysAndValues]:
        normed = self.read_norm(x)
        queries, keys, values = (
            project(normed).reshape(*x.shape[:2], self.heads, -1)
            for project in (self.query, self.key, self.value)
        )
        return rotate(queries, positions), KeysAndValues(rotate(keys, positions), values)

    def _add(self, x: Array, read: Array, positions: Array | np.ndarray, source: SourceNodes | None) -> Array:
        x += dropout(self, self.out(read.reshape(x.shape)), self.dropout)
        if source is not None:
            x = self.source(x, positions, source)
        return x + dropout(self, self.glu(self.glu_norm(x)), self.dropout)


def _attend_to_the_past(
    queries: Array, keys: Array, values: Array, present: Array, by_bucket: Array
) -> Array:
    """Applies causal attention for queries that stand at the last of the keys' positions."""
    positions = jnp.arange(keys.shape[1])
    distances = positions[-queries.shape[1] :, None] - positions[None]
    far = max(keys.shape[1] - queries.shape[1] - BUCKET_STARTS[-1], 0)  # Keys in every query's last bucket.
    buckets = jax.nn.one_hot(bucket(distances[:, far:]), len(BUCKET_STARTS), dtype=by_bucket.dtype)
    near = einsum("hb,qnb->hqn", by_bucket, buckets)
    bias = jnp.concatenate([jnp.broadcast_to(by_bucket[:, -1:, None], (*near.shape[:2], far)), near], -1)
    return attend(queries, keys, values, (distances >= 0)[None] & present[:, None], bias)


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
            x = layer(x, present, source_nodes)
        return x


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
        shape, dtype = (2, lines, length, self.heads, self.dim // self.heads), self.embedding.dtype
        layers = [KeysAndValues(*jnp.zeros(shape, dtype)) for _ in range(self.layers)]
        return TransformerMemory(
            jnp.zeros((), jnp.int32), jnp.zeros((lines, NEAREST, self.dim), dtype), layers
        )

    def step(
        self, memory: TransformerMemory, tokens: Int[Array, " lines"], source: Sequence[SourceNodes] = ()
    ) -> tuple[TransformerMemory, Float[Array, "lines dim"]]:
        nearest = jnp.concatenate([memory.nearest[:, 1:], self.leaves(tokens)[:, None]], 1)
        x, layers = self.left.start(nearest.reshape(len(tokens), 1, -1)), []
        for layer, past, source_nodes in zip_longest(self.left.layer, memory.layers, source):
            x, past = layer.step(x, past, memory.taken, source_nodes)
            layers.append(past)
        return TransformerMemory(memory.taken + 1, nearest, layers), self.last_norm(x[:, 0])
