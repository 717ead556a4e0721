"""The `compact` arm: one small cell, shared by all levels, works out every node's direction."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ..arithmetic import dot, safe_log
from ..cells import NORM_EPSILON, normal_param
from ..devices.choices import keeps_levels_apart
from .data import Frame
from .projection import ProjectingCodec

_FEATURES = 4


class CompactCodec(ProjectingCodec):
    """One small cell computes every node's direction, within the published 12d² + 14d + 1 parameters.

    Each node has an address. The cell maps it, with the children's background masses and the level, to
    the children's addresses. A child's direction is its parent's plus a linear map of its address.
    """

    def setup(self) -> None:
        super().setup()
        dim, address = self.dim, self.dim * 5 // 4
        budget = 12 * dim**2 + 14 * dim + 1
        outside_hidden_layer = address * (dim + 4) + self.passes + 3
        hidden = (budget - outside_hidden_layer) // (3 * address + _FEATURES + 1)
        self.start = normal_param(self, "start", 1.0, 1, address)
        self.inward = normal_param(self, "inward", (address + _FEATURES) ** -0.5, address + _FEATURES, hidden)
        self.phase = normal_param(self, "phase", 0.3, 1, hidden)
        self.outward = normal_param(self, "outward", hidden**-0.5, hidden, 2 * address)
        self.shift = normal_param(self, "shift", 0.1, 1, 2 * address)
        self.detail = normal_param(self, "detail", 0.03, address, dim + 1)
        self.link = normal_param(self, "link", 0.0, 3)

    def directions(self, frame: Frame) -> list[Array]:
        depth = len(frame.background).bit_length() - 1
        addresses, tables = self.start, [jnp.zeros((1, self.dim + 1), self.start.dtype)]
        for level in range(depth):
            left, right = safe_log(frame.background.reshape(2**level, 2, -1).sum(2) * 2 ** (level + 1)).T
            height = jnp.full_like(left, (level - (depth - 1) / 2) / 3)
            inputs = jnp.concatenate([addresses, jnp.stack([left, right, left - right, height], 1)], 1)
            children = dot(jnp.sin(dot(inputs, self.inward) + self.phase), self.outward) + self.shift
            children = children.reshape(2 ** (level + 1), -1)
            addresses = children * jax.lax.rsqrt((children**2).mean(1, keepdims=True) + NORM_EPSILON)
            table = jnp.repeat(tables[-1], 2, axis=0) + dot(addresses, self.detail)
            tables.append(jax.lax.optimization_barrier(table) if keeps_levels_apart() else table)
        return tables

    def emit(self, roots: Float[Array, "targets dim"], directions: Float[Array, "nodes dim"]) -> Array:
        """The dot product of the root and the direction, plus a learned softplus of it."""
        linear, (softplus_weight, softplus_shift, extra_scale) = dot(roots, directions.T), self.link
        return linear + softplus_weight * nn.softplus(linear * (1 + extra_scale) + softplus_shift)
