"""The FOLD of the two new arms: a sum over the tree along READ's own directions, then corrections."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from ..arithmetic import dot, safe_log, safe_sqrt
from .base import Codec
from .data import Frame

RIDGE = 1e-3


class ProjectingCodec(Codec):
    """An arm that gives each node a direction in root space, and turns a root into one number per node.

    FOLD starts from a zero root, whose guess q is the background. A pass adds up each leaf's direction
    times its residual 2·√p_global·(√p − √q), whitens the sum, and adds it to the root. READ then gives
    the next q. No norm is applied, so the root keeps the size of the evidence.
    """

    passes: int = 2

    def setup(self) -> None:
        self.steps = self.param("steps", nn.initializers.ones, (self.passes,), jnp.float32)

    def directions(self, frame: Frame) -> list[Array]:
        """A [nodes, dim + 1] table for each depth from 0. The last column is a bias."""
        raise NotImplementedError

    def emit(self, roots: Float[Array, "targets dim"], directions: Float[Array, "nodes dim"]) -> Array:
        """The [targets, nodes] numbers of one depth."""
        raise NotImplementedError

    def _logits(self, roots: Array, table: Array, frame: Frame) -> Array:
        numbers = self.emit(roots, table[:, :-1]) + table[None, :, -1]
        repeats = len(frame.background) // len(table)
        return jnp.repeat(numbers, repeats, axis=1) + safe_log(frame.background)[None]

    def fold(self, p: Float[Array, "targets contexts"], frame: Frame) -> Float[Array, "targets dim"]:
        table, background = self.directions(frame)[-1], frame.background[None]
        centred = table[:, :-1] - dot(background, table[:, :-1])
        covariance = dot(centred.T * background, centred) + RIDGE * jnp.eye(self.dim, dtype=p.dtype)
        dual = dot(centred, jnp.linalg.inv(covariance))
        roots, guess = jnp.zeros((len(p), self.dim), p.dtype), safe_sqrt(background)
        for step in self.steps:
            roots += step * dot(2 * safe_sqrt(background) * (safe_sqrt(p) - guess), dual)
            guess = jnp.exp(nn.log_softmax(self._logits(roots, table, frame)) / 2)
        return roots

    def read_levels(self, roots: Float[Array, "targets dim"], frame: Frame) -> list[Array]:
        return [self._logits(roots, table, frame) for table in self.directions(frame)]
