"""The tree: one cell FOLDs a line into a pyramid, and each position READs a frontier of O(log n) nodes."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jaxtyping import Array, Bool, Float, Int

from ..devices.lookups import take
from .base import SentenceNetwork
from .cells import LEVELS, GatedCell, MeanCell, TreeState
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

COARSE_LEVELS = 5  # The highest level at which a position in training may stop reading.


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


class TreeMemory(NamedTuple):
    """The decoder's state: the last few finished nodes of each level, the latest last."""

    taken: Int[Array, ""]  # Symbols so far.
    nearest: Float[Array, "lines nearest dim"]
    last: Float[Array, "lines levels dim"]
    keys: Float[Array, "lines levels reach heads features"]
    values: Float[Array, "lines levels reach heads features"]


class TreeNetwork(SentenceNetwork):
    """FOLDs a line's embeddings into a pyramid, and READs each position's state from it."""

    reach: int = 8
    fold_hidden: int = 128
    upper_levels: str = "cell"  # For the controls: `mean`, or `none`.
    coarse_share: float = 0.02  # Of the positions in training, which read only from a random level upward.
    cell: type[nn.Module] = GatedCell

    def setup(self) -> None:
        super().setup()
        self.fold = self.new_fold()
        sizes = self.dim, self.hidden, self.layers, self.heads, self.reach
        self.read = Read(*sizes, both_sides=self.task == "gap", dropout=self.dropout)

    @nn.nowrap
    def new_fold(self) -> Fold:
        return Fold(self.dim, self.fold_hidden, self.cell if self.upper_levels == "cell" else MeanCell)

    def pyramid(
        self, tokens: Int[Array, "lines length"], present: Bool[Array, "lines length"]
    ) -> list[TreeState]:
        return self.fold(self.leaves(tokens), present)[: 1 if self.upper_levels == "none" else None]

    def states(
        self, tokens: Int[Array, "lines length"], present: Bool[Array, "lines length"]
    ) -> Float[Array, "lines length dim"]:
        """Returns each position's state. In training, a share of them reads only from some level upward."""
        finest: int | Array = 0
        if self.has_rng("dropout") and self.coarse_share:
            shares = np.array([1 - self.coarse_share] + [self.coarse_share / COARSE_LEVELS] * COARSE_LEVELS)
            finest = jax.random.choice(self.make_rng("dropout"), len(shares), tokens.shape, p=shares)
        return self.last_norm(self.read(self.pyramid(tokens, present), finest))

    def root(
        self, tokens: Int[Array, "lines length"], present: Bool[Array, "lines length"]
    ) -> Float[Array, "lines dim"]:
        return (
            self.pyramid(tokens, present)[-1].h[:, 0] if has_levels(self) else super().root(tokens, present)
        )

    def ablated_states(
        self,
        tokens: Int[Array, "lines length"],
        present: Bool[Array, "lines length"],
        folded: Int[Array, "lines length"],
        finest: Int[Array, " lines"],
        coarsest: Int[Array, " lines"],
    ) -> Float[Array, "lines length dim"]:
        """Returns the states when the upper levels come from `folded`, and only some levels are read."""
        pyramid = [self.pyramid(tokens, present)[0], *self.pyramid(folded, present)[1:]]
        return self.last_norm(self.read(pyramid, finest[:, None], coarsest[:, None]))

    def empty_memory(self, lines: int, length: int) -> TreeMemory:
        levels, dtype = 1 if self.upper_levels == "none" else length.bit_length(), self.embedding.dtype
        keys, values = jnp.zeros((2, lines, levels, self.reach, self.heads, self.dim // self.heads), dtype)
        nearest, last = (jnp.zeros((lines, nodes, self.dim), dtype) for nodes in (NEAREST, levels))
        return TreeMemory(jnp.zeros((), jnp.int32), nearest, last, keys, values)

    def step(
        self, memory: TreeMemory, tokens: Int[Array, " lines"], source: Sequence[SourceNodes] = ()
    ) -> tuple[TreeMemory, Float[Array, "lines dim"]]:
        leaf, taken, (lines, levels, _) = self.leaves(tokens), memory.taken + 1, memory.last.shape
        memory = memory._replace(taken=taken, nearest=_pushed(memory.nearest, leaf))

        def finish_node(level: Array, carry: tuple[TreeMemory, Array]) -> tuple[TreeMemory, Array]:
            """Stores this level's new node. Its parent is used only if that is finished too."""
            memory, h = carry
            key, value = self.read.keys_and_values(h[:, None], (taken - (2**level + 1) / 2)[None])
            mass = jnp.full((lines, 1), 2**level, h.dtype)
            left, right = (TreeState(child[:, None], mass) for child in (memory.last[:, level], h))
            parent = self.fold.merge(left, right, level + 1)
            return memory._replace(
                last=memory.last.at[:, level].set(h),
                keys=memory.keys.at[:, level].set(_pushed(memory.keys[:, level], key[:, 0])),
                values=memory.values.at[:, level].set(_pushed(memory.values[:, level], value[:, 0])),
            ), parent.h[:, 0]

        # As in a binary counter, the leaf finishes one more node for each trailing zero of the count.
        finished = jnp.minimum(jax.lax.population_count(taken ^ (taken - 1)), levels)
        memory, _ = jax.lax.fori_loop(0, finished, finish_node, (memory, leaf))

        level, offset = np.repeat(np.arange(levels), self.reach), np.tile(np.arange(-self.reach, 0), levels)
        keys, values = (
            rearrange(x, "l levels k h f -> l 1 (levels k) h f") for x in (memory.keys, memory.values)
        )
        visible = ((taken >> level) + offset >= 0)[None, None, None]
        x = self.read.start(memory.nearest.reshape(lines, 1, -1))
        x = self.read.refine(x, taken[None], Gathered(keys, values, visible, level, offset[None]), source)
        return memory, self.last_norm(x[:, 0])


def has_levels(network: Any) -> bool:
    """Says whether the network is a tree with upper levels, whose states are the built-in tree's."""
    return type(network).states is TreeNetwork.states and network.upper_levels != "none"


def _pushed(queue: Float[Array, "lines slots *rest"], new: Float[Array, "lines *rest"]) -> Array:
    return jnp.concatenate([queue[:, 1:], new[:, None]], 1)
