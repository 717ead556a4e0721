"""FOLD: a cell makes each parent from its two children, from a line's leaves up to its root."""

import inspect

import flax.linen as nn
import jax
import jax.numpy as jnp
from einops import rearrange
from jaxtyping import Array, Bool, Float, Int

from ..errors import InputError
from .cells import BUILT_IN_CELLS, GatedCell, TreeState
from .frontier import level_sizes

# Of levels · dim². A wider FOLD would lose more to padding than it saves in compiling.
_MOST_IN_A_LOOP = 1 << 13


class Fold(nn.Module):
    """Builds the pyramid over a line's leaves: a list of levels, the leaves first and the root last."""

    dim: int
    hidden: int = 128
    cell: type[nn.Module] = GatedCell
    tied: bool = False  # Asks the cell for the same function at every level.

    def setup(self) -> None:
        names = {"dim", "hidden", "tied"} & self.cell.__dataclass_fields__.keys()
        self.combine = self.cell(**{name: getattr(self, name) for name in names})
        nn.share_scope(self, self.combine)  # The cell's parameters are stored as FOLD's.

    def __call__(
        self, leaves: Float[Array, "lines length dim"], present: Bool[Array, "lines length"]
    ) -> list[TreeState]:
        pyramid = [TreeState(jnp.where(present[..., None], leaves, 0), present.astype(leaves.dtype))]
        sizes = level_sizes(leaves.shape[1])[1:]
        is_narrow = 0 < len(sizes) * self.dim**2 <= _MOST_IN_A_LOOP
        # A user's cell may need its level as a number, or draw random numbers.
        if is_narrow and self.cell in BUILT_IN_CELLS and not self.is_initializing():
            return pyramid + self._in_a_loop(pyramid[0], sizes)
        for level in range(1, len(sizes) + 1):
            pyramid.append(self.merge(*_siblings(pyramid[-1]), level))
        return pyramid

    def _in_a_loop(self, leaves: TreeState, sizes: list[int]) -> list[TreeState]:
        """Returns the upper levels. Each is padded to the size of the first, so the cell is compiled once."""

        @jax.checkpoint
        def go_up(children: TreeState, level: Array) -> tuple[TreeState, TreeState]:
            parents = self.merge(*_siblings(children), level)
            added = (0, 0), (0, children.mass.shape[1] - sizes[0])
            return TreeState(jnp.pad(parents.h, (*added, (0, 0))), jnp.pad(parents.mass, added)), parents

        h, mass = jax.lax.scan(go_up, leaves, jnp.arange(1, len(sizes) + 1))[1]
        return [TreeState(h[level, :, :size], mass[level, :, :size]) for level, size in enumerate(sizes)]

    def merge(self, left: TreeState, right: TreeState, level: int | Int[Array, ""]) -> TreeState:
        """Returns the parents. A child without a sibling goes up unchanged, so padding changes no node."""
        both = (left.mass > 0) & (right.mass > 0)
        children = (TreeState(child.h, jnp.where(both, child.mass, 1)) for child in (left, right))
        takes_level = "level" in inspect.signature(self.cell.__call__).parameters
        h = self.combine(*children, level=level) if takes_level else self.combine(*children)
        if h.shape != left.h.shape:
            raise InputError(f"The cell {self.cell.__name__} must return {left.h.shape}, and not {h.shape}.")
        only_child = jnp.where(left.mass[..., None] > 0, left.h, right.h)
        return TreeState(jnp.where(both[..., None], h, only_child), left.mass + right.mass)


def _siblings(nodes: TreeState) -> tuple[TreeState, TreeState]:
    """Splits a level into its left and its right children. An odd level gets one node of padding."""
    odd = (0, 0), (0, nodes.mass.shape[1] % 2)
    h = rearrange(jnp.pad(nodes.h, (*odd, (0, 0))), "lines (pairs two) dim -> lines pairs two dim", two=2)
    mass = rearrange(jnp.pad(nodes.mass, odd), "lines (pairs two) -> lines pairs two", two=2)
    return TreeState(h[:, :, 0], mass[:, :, 0]), TreeState(h[:, :, 1], mass[:, :, 1])
