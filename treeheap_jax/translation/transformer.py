"""The rival: a pre-norm Transformer with an encoder and a decoder."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..sentence.layers import BUCKET_STARTS, attend, bucket, einsum, shifted
from ..sentence.source import SourceNodes
from ..sentence.transformer import Layer, TransformerNetwork
from .base import PairNetwork, Present, Tokens


class EncoderLayer(Layer):
    """Each position attends to the whole line."""

    def __call__(  # type: ignore[override]
        self, x: Float[Array, "lines length dim"], present: Present
    ) -> Float[Array, "lines length dim"]:
        positions = np.arange(x.shape[1])
        queries, (keys, values) = self._project(x, positions)
        distances = jnp.abs(jnp.subtract.outer(positions, positions))
        buckets = jax.nn.one_hot(bucket(distances), len(BUCKET_STARTS), dtype=x.dtype)
        bias = einsum("hb,qnb->hqn", self.by_bucket, buckets)
        return self._add(x, attend(queries, keys, values, present[:, None], bias), positions, None)


class TransformerTranslator(PairNetwork, TransformerNetwork):
    def setup(self) -> None:
        super().setup()
        sizes = self.dim, self.hidden, self.heads, self.dropout
        self.encoder = [EncoderLayer(*sizes) for _ in range(self.layers)]

    def encode(self, tokens: Tokens, present: Present) -> list[SourceNodes]:
        x = self.first_states(tokens, present)
        for layer in self.encoder:
            x = layer(x, present)
        positions = np.arange(x.shape[1], dtype=np.int32)
        return self.source_nodes(self.source_norm(x), positions, present, np.zeros_like(positions))

    def decode(
        self, source: Sequence[SourceNodes], tokens: Tokens, present: Present
    ) -> Float[Array, "lines length dim"]:
        # The tower's state at a position has seen that position, so it predicts the next.
        leaves = jnp.where(present[..., None], self.leaves(tokens), 0)
        return self.last_norm(shifted(self.left(leaves, present, source), -1))
