"""Defines the arms `compact` and `addressed`, whose FOLD projects a distribution on READ's directions."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ..arithmetic import dot, safe_log, safe_sqrt
from ..devices.choices import tuning
from .base import Codec, Frame
from .published import NORM_EPSILON

RIDGE = 1e-3
_FEATURES = 4  # What `compact`'s cell gets beside an address: three of the masses, and the level.
_MOST_BRANCHINGS = 5
_WIDENING = 3  # The hidden layer of `addressed` is this many times as wide as the root.


class ProjectingCodec(Codec):
    """Gives each tree node a direction in root space, and folds by projecting on the leaves' directions.

    A subclass defines `directions` and `emit`.

    FOLD starts from a zero root, whose guess q is the background. A pass adds up each leaf's direction
    times its residual 2·√p_global·(√p − √q), whitens the sum, and adds it to the root. READ then gives
    the next q. No norm is applied, so the root keeps the size of the evidence.
    """

    passes: int = 2

    def setup(self) -> None:
        self.steps = self.param("steps", nn.initializers.ones, (self.passes,), jnp.float32)

    def directions(self, frame: Frame) -> list[Array]:
        """Returns a [nodes, dim + 1] table for each depth from 0: the nodes' directions, and then a bias."""
        raise NotImplementedError

    def emit(self, roots: Float[Array, "targets dim"], directions: Float[Array, "nodes dim"]) -> Array:
        """Returns the [targets, nodes] logits of one depth, before the bias and the background are added."""
        raise NotImplementedError

    def _normal(self, name: str, deviation: float, *shape: int) -> Array:
        """Declares a float32 parameter that starts normal around zero."""
        return jnp.asarray(self.param(name, nn.initializers.normal(deviation), shape, jnp.float32))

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


class CompactCodec(ProjectingCodec):
    """Computes all nodes' directions with one small cell, within the published 12d² + 14d + 1 parameters.

    Each node has an address. The cell maps it, with the children's background masses and the level, to
    the children's addresses. A child's direction is its parent's plus a linear map of its address.
    """

    def setup(self) -> None:
        super().setup()
        dim, address = self.dim, self.dim * 5 // 4
        budget = 12 * dim**2 + 14 * dim + 1
        outside_hidden_layer = address * (dim + 4) + self.passes + 3
        hidden = (budget - outside_hidden_layer) // (3 * address + _FEATURES + 1)
        self.start = self._normal("start", 1.0, 1, address)
        self.inward = self._normal("inward", (address + _FEATURES) ** -0.5, address + _FEATURES, hidden)
        self.phase = self._normal("phase", 0.3, 1, hidden)
        self.outward = self._normal("outward", hidden**-0.5, hidden, 2 * address)
        self.shift = self._normal("shift", 0.1, 1, 2 * address)
        self.detail = self._normal("detail", 0.03, address, dim + 1)
        self.link = self._normal("link", 0.0, 3)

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
            tables.append(jax.lax.optimization_barrier(table) if tuning().keeps_levels_apart else table)
        return tables

    def emit(self, roots: Float[Array, "targets dim"], directions: Float[Array, "nodes dim"]) -> Array:
        """Returns the dot product of each root and direction, plus a learned softplus of that product."""
        linear, (softplus_weight, softplus_shift, extra_scale) = dot(roots, directions.T), self.link
        return linear + softplus_weight * nn.softplus(linear * (1 + extra_scale) + softplus_shift)


class AddressedCodec(ProjectingCodec):
    """Learns a direction for each context, and reads through a few levels of nonlinear branching.

    Near the root, child = h ⊙ (1 + s) + gelu(h W + b) U, where s and b belong to the child and W and U
    are shared. Below that, a node's number is its direction times its last branching ancestor's state.
    """

    passes: int = 3
    branchings: int | None = None  # The levels that branch. By default, as many as `_most_branchings` allows.

    def __post_init__(self) -> None:
        if self.branchings is None:
            self.branchings = self._most_branchings()
        super().__post_init__()

    def _most_branchings(self) -> int:
        """Returns how many levels can branch within `low_rank`'s parameters for `contexts` / 2 targets."""
        hidden = _WIDENING * self.dim
        budget = self.dim * (self.contexts + self.contexts // 2)
        fixed = self.contexts * (self.dim + 1) + self.passes + 2 * self.dim * hidden
        nodes = max(budget - fixed, 0) // (self.dim + hidden)
        return max(levels for levels in range(_MOST_BRANCHINGS + 1) if _nodes_below_root(levels) <= nodes)

    def setup(self) -> None:
        super().setup()
        dim, hidden = self.dim, _WIDENING * self.dim
        self.leaves = self._normal("leaves", 0.1, self.contexts, dim)
        self.bias = self._normal("bias", 0.0, self.contexts, 1)
        if self.branchings:
            nodes = _nodes_below_root(self.branchings)
            self.scales = self._normal("scales", 0.1, nodes, dim)
            self.shifts = self._normal("shifts", 0.3, nodes, hidden)
            self.inward = self._normal("inward", dim**-0.5, dim, hidden)
            self.outward = self._normal("outward", 0.03, hidden, dim)

    def directions(self, frame: Frame) -> list[Array]:
        """Gives each inner node the mean of its leaves' directions, weighted by the background."""
        leaves, tables = jnp.concatenate([self.leaves, self.bias], 1), []
        for depth in range(self.contexts.bit_length() - 1):
            weights = frame.background.reshape(2**depth, -1, 1)
            tables.append((weights * leaves.reshape(2**depth, -1, self.dim + 1)).sum(1) / weights.sum(1))
        return [*tables, leaves]

    def emit(self, roots: Float[Array, "targets dim"], directions: Float[Array, "nodes dim"]) -> Array:
        states = roots[:, None]
        for level in range(min(self.branchings or 0, len(directions).bit_length() - 1)):
            children = slice(_nodes_below_root(level), _nodes_below_root(level + 1))
            hidden = nn.gelu(jnp.repeat(dot(states, self.inward), 2, axis=1) + self.shifts[None, children])
            scaled = jnp.repeat(states, 2, axis=1) * (1 + self.scales[None, children])
            states = scaled + dot(hidden, self.outward)
        below = directions.reshape(states.shape[1], -1, self.dim)
        return jnp.einsum("tnd,nkd->tnk", states, below, precision="highest").reshape(len(roots), -1)


def _nodes_below_root(levels: int) -> int:
    return 2 ** (levels + 1) - 2
