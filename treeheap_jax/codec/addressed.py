"""The `addressed` arm: a direction for each leaf, and a branching READ over the top levels."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from ..arithmetic import dot
from ..cells import normal_param
from .data import Frame
from .projection import ProjectingCodec

_MOST_BRANCHINGS = 5
_WIDENING = 3  # The hidden layer's width over the root's.


class AddressedCodec(ProjectingCodec):
    """A learned embedding for each context, under a branching decoder.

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
        """As many as fit into the parameters that `low_rank` has with half as many targets as contexts."""
        hidden = _WIDENING * self.dim
        budget = self.dim * (self.contexts + self.contexts // 2)
        fixed = self.contexts * (self.dim + 1) + self.passes + 2 * self.dim * hidden
        nodes = max(budget - fixed, 0) // (self.dim + hidden)
        return max(levels for levels in range(_MOST_BRANCHINGS + 1) if _nodes_below_root(levels) <= nodes)

    def setup(self) -> None:
        super().setup()
        dim, hidden = self.dim, _WIDENING * self.dim
        self.leaves = normal_param(self, "leaves", 0.1, self.contexts, dim)
        self.bias = normal_param(self, "bias", 0.0, self.contexts, 1)
        if self.branchings:
            nodes = _nodes_below_root(self.branchings)
            self.scales = normal_param(self, "scales", 0.1, nodes, dim)
            self.shifts = normal_param(self, "shifts", 0.3, nodes, hidden)
            self.inward = normal_param(self, "inward", dim**-0.5, dim, hidden)
            self.outward = normal_param(self, "outward", 0.03, hidden, dim)

    def directions(self, frame: Frame) -> list[Array]:
        """An inner node has the mean of its leaves' directions under the background."""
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
