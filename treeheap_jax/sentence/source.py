"""How a decoder reads a source. The tree and the Transformer share it."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from .layers import Linear, Norm, Output, attend, dropout, einsum, rotate, score_biases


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
