"""The tree: one cell FOLDs a line into a pyramid, and each position READs a frontier of O(log n) nodes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jaxtyping import Array, Bool, Float, Int

from ..storage.architecture import stored_if_set
from .base import SentenceNetwork
from .cells import GatedCell, MeanCell, TreeState
from .fold import Fold
from .layers import NEAREST, SourceNodes
from .read import FIRST_UPPER_LEVEL, Gathered, LayeredRead, Read

COARSE_LEVELS = 5  # The highest level at which a position in training may stop reading.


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
    layered: bool = stored_if_set(False)  # It reads by `LayeredRead`, for `next` and never coarsely.

    def setup(self) -> None:
        super().setup()
        self.fold = self.new_fold()
        sizes = self.dim, self.hidden, self.layers, self.heads, self.reach
        self.read = Read(*sizes, both_sides=self.task == "gap", dropout=self.dropout)
        self.layered_read = LayeredRead(*sizes, self.leaves_read, self.dropout)

    @property
    def leaves_read(self) -> int:
        """Returns how many leaves a position reads on a side."""
        has_a_window = self.layered and self.upper_levels != "none"
        return self.reach << (FIRST_UPPER_LEVEL - 1) if has_a_window else self.reach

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
        if self.layered:
            fold = None if self.upper_levels == "none" else self.fold
            return self.last_norm(self.layered_read(self.leaves(tokens), fold))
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

    def empty_memory(self, lines: int, length: int) -> Any:
        if self.layered:
            return super().empty_memory(lines, length)
        levels, dtype = 1 if self.upper_levels == "none" else length.bit_length(), self.embedding.dtype
        keys, values = jnp.zeros((2, lines, levels, self.reach, self.heads, self.dim // self.heads), dtype)
        nearest, last = (jnp.zeros((lines, nodes, self.dim), dtype) for nodes in (NEAREST, levels))
        return TreeMemory(jnp.zeros((), jnp.int32), nearest, last, keys, values)

    def step(
        self, memory: Any, tokens: Int[Array, " lines"], source: Sequence[SourceNodes] = ()
    ) -> tuple[Any, Float[Array, "lines dim"]]:
        if self.layered:
            return super().step(memory, tokens)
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
    """Says whether the network is a tree whose states `Read` takes from a pyramid with upper levels."""
    return (
        type(network).states is TreeNetwork.states and network.upper_levels != "none" and not network.layered
    )


def _pushed(queue: Float[Array, "lines slots *rest"], new: Float[Array, "lines *rest"]) -> Array:
    return jnp.concatenate([queue[:, 1:], new[:, None]], 1)
