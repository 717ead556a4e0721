"""The scan: each position's state is the FOLD of all tokens before it, by one cell for all levels."""

from collections.abc import Sequence
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from .base import SentenceNetwork
from .cells import GatedCell, TreeState
from .fold import Fold
from .layers import GLU, SourceNodes, shifted


class ScanMemory(NamedTuple):
    """The decoder's state. Each level holds its latest left child, and the prefix that ends with that."""

    taken: Int[Array, ""]  # Symbols so far, with the mark that opens the line.
    nodes: Float[Array, "levels lines 1 dim"]
    prefixes: Float[Array, "levels lines 1 dim"]


class ScanNetwork(SentenceNetwork):
    """FOLDs every prefix of a line at once, with about two merges a token and a depth of 2 log₂ n.

    A prefix is cut into the complete subtrees that the binary digits of its length give, and these are
    merged from the left. The mark that opens a line stands only for the empty prefix.
    """

    cell: type[nn.Module] = GatedCell

    def setup(self) -> None:
        super().setup()
        self.fold = Fold(self.dim, self.hidden, self.cell, tied=True)
        # A state that is read linearly keeps one form at every length, so a GLU is only for small cells.
        self.glu = None if "hidden" in self.cell.__dataclass_fields__ else GLU(self.dim, self.hidden)

    def states(
        self, tokens: Int[Array, "lines length"], present: Bool[Array, "lines length"]
    ) -> Float[Array, "lines length dim"]:
        leaves = self.leaves(tokens)
        # No state sees the last place, and padding comes after all that counts.
        inner = TreeState(leaves[:, 1:-1], jnp.ones_like(leaves[:, 1:-1, 0]))
        prefixes = jax.lax.associative_scan(self._merge, inner, axis=1).h
        return self.read_out(shifted(jnp.concatenate([leaves[:, :1], prefixes, leaves[:, -1:]], 1), -1))

    def read_out(self, prefixes: Float[Array, "*positions dim"]) -> Float[Array, "*positions dim"]:
        return self.last_norm(prefixes + self.glu(prefixes) if self.glu else prefixes)

    def chained(
        self, tokens: Int[Array, "lines length"], present: Bool[Array, "lines length"], from_the_right: bool
    ) -> Float[Array, "lines dim"]:
        """FOLDs the present tokens one at a time: as ((ab)c)d or, from the right, as a(b(cd))."""

        def take_in(folded: TreeState, leaf: TreeState) -> tuple[TreeState, None]:
            return self._merge(leaf, folded) if from_the_right else self._merge(folded, leaf), None

        h = self.leaves(tokens.T[..., None])
        leaves = TreeState(h, present.T[..., None].astype(h.dtype))
        nothing = jax.tree.map(lambda field: jnp.zeros_like(field[0]), leaves)
        return jax.lax.scan(take_in, nothing, leaves, reverse=from_the_right)[0].h[:, 0]

    def empty_memory(self, lines: int, length: int) -> ScanMemory:
        nodes, prefixes = jnp.zeros((2, length.bit_length(), lines, 1, self.dim), self.embedding.dtype)
        return ScanMemory(jnp.zeros((), jnp.int32), nodes, prefixes)

    def step(
        self, memory: ScanMemory, tokens: Int[Array, " lines"], source: Sequence[SourceNodes] = ()
    ) -> tuple[ScanMemory, Float[Array, "lines dim"]]:
        def with_mass(h: Array, mass: Array | int) -> TreeState:
            return TreeState(h, jnp.full(h.shape[:-1], mass, h.dtype))

        def go_up(level: Array, node: TreeState) -> TreeState:
            return self._merge(with_mass(memory.nodes[level], 1 << level), node)

        # As in a binary counter, the leaf finishes a node for each trailing zero of the number of tokens.
        top, before = _trailing_zeros(memory.taken), memory.taken & (memory.taken - 1)
        node = jax.lax.fori_loop(0, top, go_up, with_mass(self.leaves(tokens[:, None]), 1))
        prefix = self._merge(with_mass(memory.prefixes[_trailing_zeros(before)], before), node)
        nodes, prefixes = memory.nodes.at[top].set(node.h), memory.prefixes.at[top].set(prefix.h)
        return ScanMemory(memory.taken + 1, nodes, prefixes), self.read_out(prefix.h[:, 0])

    def _merge(self, left: TreeState, right: TreeState) -> TreeState:
        """Returns the parents. In training they get noise of the variance `dropout`, for the cell to mend."""
        parents = self.fold.merge(left, right, level=1)
        if not (self.dropout and self.has_rng("dropout")):
            return parents
        bound, h = (3 * self.dropout) ** 0.5, parents.h
        return parents._replace(
            h=h + jax.random.uniform(self.make_rng("dropout"), h.shape, h.dtype, -bound, bound)
        )


def _trailing_zeros(number: Int[Array, ""]) -> Int[Array, ""]:
    """Counts the zeros at the end of a binary number. For 0 itself it gives 0."""
    return jax.lax.population_count(jnp.maximum(number & -number, 1) - 1)
