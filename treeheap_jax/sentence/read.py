"""READ: each position attends to a frontier of O(log n) nodes of a pyramid."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jaxtyping import Array, Bool, Float, Int

from ..devices.lookups import take
from .cells import LEVELS, TreeState
from .fold import Fold
from .frontier import centres, frontier
from .layers import (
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
    rotate,
    score_biases,
    shifted,
)

FIRST_UPPER_LEVEL = 4  # Of `LayeredRead`, whose window of leaves covers what the levels below would.


class Gathered(NamedTuple):
    """The nodes that blocks of neighbouring positions read, and which of them each position sees."""

    keys: Float[Array, "lines blocks width heads features"]
    values: Float[Array, "lines blocks width heads features"]
    visible: Bool[Array, "#lines blocks block width"]
    levels: Int[np.ndarray, " width"]
    offsets: Int[np.ndarray, "block width"]


class ReadLayer(nn.Module):
    """Attends to each position's frontier, then to the source if there is one, and applies a GLU."""

    dim: int
    hidden: int
    heads: int
    reach: int
    dropout: float

    @nn.compact
    def __call__(
        self,
        x: Float[Array, "lines length dim"],
        positions: Array | np.ndarray,
        nodes: Gathered,
        source: SourceNodes | None = None,
    ) -> Float[Array, "lines length dim"]:
        nodes_between = np.abs(np.arange(-self.reach, self.reach + 1)) - 1
        biases = score_biases(self, self.heads, np.add.outer(np.arange(LEVELS), bucket(nodes_between)))
        offsets = nodes.offsets.clip(-self.reach, self.reach) + self.reach
        places = nodes.levels.clip(max=LEVELS - 1)[None] * len(nodes_between) + offsets
        bias = take(biases.reshape(self.heads, -1), places, axis=1)

        queries = Linear(self.dim, name="query")(Norm(name="read_norm")(x))
        queries = rotate(queries.reshape(*x.shape[:2], self.heads, -1), positions)
        queries = rearrange(queries, "l (blocks block) h f -> l blocks block h f", block=len(offsets))
        read = attend(queries, nodes.keys, nodes.values, nodes.visible, bias).reshape(x.shape)
        x += dropout(self, Output(self.dim, name="out")(read), self.dropout)
        if source is not None:
            x = ReadSource(self.heads, self.dropout, LEVELS, name="source")(x, positions, source)
        mixed = GLU(self.dim, self.hidden, name="glu")(Norm(name="glu_norm")(x))
        return x + dropout(self, mixed, self.dropout)


class Read(nn.Module):
    """Turns a pyramid into a state for each position, from nodes that do not hold that position's leaf."""

    dim: int
    hidden: int = 320
    layers: int = 4
    heads: int = 4
    reach: int = 8  # The nodes that are read on each side, at each level.
    both_sides: bool = True  # Or else the left alone.
    dropout: float = 0.0

    def setup(self) -> None:
        self.start, self.key, self.value = (Linear(self.dim) for _ in range(3))
        self.layer = [
            ReadLayer(self.dim, self.hidden, self.heads, self.reach, self.dropout) for _ in range(self.layers)
        ]

    def __call__(
        self,
        pyramid: Sequence[TreeState],
        finest: int | Int[Array | np.ndarray, "..."] = 0,
        coarsest: int | Int[Array | np.ndarray, "..."] | None = None,
        *,
        start: Float[Array, "lines length dim"] | None = None,
        source: Sequence[SourceNodes] = (),
    ) -> Float[Array, "lines length dim"]:
        """Reads the levels from `finest` to `coarsest`. Each is one number, or one for each position.

        `start` replaces the first states, which the nearest leaves give. `source` has an item for each layer.
        """
        leaves, (lines, length) = pyramid[0].h, pyramid[0].mass.shape
        below_the_root = [pyramid[0], *(level for level in pyramid[1:] if level.mass.shape[1] > 1)]
        sizes = tuple(level.mass.shape[1] for level in below_the_root)
        plan = frontier(sizes, self.reach, self.both_sides)
        blocks, block, _ = plan.reads.shape

        def in_blocks(bound: Array | np.ndarray | int) -> Array:
            padded = jnp.pad(jnp.broadcast_to(bound, (lines, length)), ((0, 0), (0, blocks * block - length)))
            return padded.reshape(lines, blocks, block, 1)

        def gather(of_nodes: Array) -> Array:
            return of_nodes[:, None] if blocks == 1 else take(of_nodes, plan.nodes, axis=1)

        h, mass = (jnp.concatenate(field, 1) for field in zip(*below_the_root, strict=True))
        levels = plan.levels[None, None, None]
        visible = plan.reads[None] & gather(mass > 0)[:, :, None] & (levels >= in_blocks(finest))
        if coarsest is not None:
            visible &= levels <= in_blocks(coarsest)
        keys, values = map(gather, self.keys_and_values(h, centres(sizes)))

        if start is None:
            offsets = [*range(-NEAREST, 0), *range(1, NEAREST + 1 if self.both_sides else 0)]
            start = self.start(jnp.concatenate([shifted(leaves, offset) for offset in offsets], -1))
        x = jnp.pad(start, ((0, 0), (0, blocks * block - length), (0, 0)))
        x = jnp.where(in_blocks(finest).reshape(lines, -1, 1) == 0, x, 1)
        nodes = Gathered(keys, values, visible, plan.levels, plan.offsets)
        return self.refine(x, np.arange(blocks * block), nodes, source)[:, :length]

    def keys_and_values(
        self, h: Float[Array, "lines nodes dim"], centres: Array | np.ndarray
    ) -> tuple[Array, Array]:
        """Projects the nodes to keys and values, which all layers share."""
        by_head = *h.shape[:2], self.heads, -1
        return rotate(self.key(h).reshape(by_head), centres), self.value(h).reshape(by_head)

    def refine(
        self, x: Array, positions: Array | np.ndarray, nodes: Gathered, source: Sequence[SourceNodes] = ()
    ) -> Array:
        """Passes the states through every layer."""
        for layer, source_nodes in zip_longest(self.layer, source):
            x = layer(x, positions, nodes, source_nodes)
        return x


class LayeredRead(nn.Module):
    """Reads the left side: a window of leaves, and beyond that the nodes from `FIRST_UPPER_LEVEL` up.

    A leaf is the state of the position after its token, so it has seen its left neighbours. Each layer
    FOLDs the latest states, and projects the leaves and the upper nodes alike.
    """

    dim: int
    hidden: int
    layers: int
    heads: int
    reach: int
    window: int  # The leaves that a position reads.
    dropout: float

    @nn.compact
    def __call__(
        self, embeddings: Float[Array, "lines length dim"], fold: Fold | None
    ) -> Float[Array, "lines length dim"]:
        lines, length, _ = embeddings.shape
        nearest = jnp.concatenate([shifted(embeddings, offset) for offset in range(-NEAREST, 0)], -1)
        padding = -length % frontier((length,), self.reach, False).reads.shape[1]  # Up to a whole block.
        x = jnp.pad(Linear(self.dim, name="start")(nearest), ((0, 0), (0, padding), (0, 0)))
        for depth in range(self.layers):
            levels = [Norm(name=f"leaf_norm_{depth}")(shifted(x, 1))]
            if fold is not None:  # Padding comes after all that counts, so no node that is read holds any.
                upper = enumerate(fold(levels[0], jnp.ones(x.shape[:2], bool))[1:], 1)
                levels += [nodes.h[:, : None if level >= FIRST_UPPER_LEVEL else 0] for level, nodes in upper]
            sizes, h = tuple(level.shape[1] for level in levels), jnp.concatenate(levels, 1)
            keys, values = (
                Linear(self.dim, name=f"{part}_{depth}")(h).reshape(lines, sum(sizes), self.heads, -1)
                for part in ("key", "value")
            )
            plan = frontier(sizes, self.reach, False, self.window)
            keys, values = (
                take(field, plan.nodes, axis=1) for field in (rotate(keys, centres(sizes)), values)
            )
            nodes = Gathered(keys, values, jnp.asarray(plan.reads[None]), plan.levels, plan.offsets)
            layer = ReadLayer(
                self.dim, self.hidden, self.heads, self.window, self.dropout, name=f"layer_{depth}"
            )
            x = layer(x, np.arange(sizes[0]), nodes)
        return x[:, :length]
