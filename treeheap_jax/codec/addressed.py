"""The `addressed` arm: a direction for each leaf, and a branching READ over the top levels."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from .data import Frame
from .projection import ProjectingCodec, dot, normal

_MOST_BRANCHINGS = 5


class AddressedCodec(ProjectingCodec):
    """From d = 3 it has no more parameters than `low_rank` with half as many targets as contexts.

    Near the root, child = h ⊙ (1 + s) + gelu(h W + b) U, where s and b belong to the child and W and U
    are shared. Below that, a node's number is its direction times its last branching ancestor's state.
    """

    passes: int = 3

    def setup(self) -> None:
        super().setup()
        dim, hidden = self.dim, 3 * self.dim
        spare = (dim - 2) * self.contexts // 2 - self.passes - 2 * dim * hidden
        self.branchings = min(max(spare // (dim + hidden) + 2, 2).bit_length() - 2, _MOST_BRANCHINGS)
        self.leaves = normal(self, "leaves", 0.1, self.contexts, dim)
        self.bias = normal(self, "bias", 0.0, self.contexts, 1)
        if self.branchings:
            nodes = 2 ** (self.branchings + 1) - 2
            self.scales, self.shifts = (
                normal(self, "scales", 0.1, nodes, dim),
                normal(self, "shifts", 0.3, nodes, hidden),
            )
            self.inward, self.outward = (
                normal(self, "inward", dim**-0.5, dim, hidden),
                normal(self, "outward", 0.03, hidden, dim),
            )

    def directions(self, frame: Frame) -> list[Array]:
        """An inner node has the mean of its leaves' directions under the background."""
        leaves, tables = jnp.concatenate([self.leaves, self.bias], 1), []
        for depth in range(self.contexts.bit_length() - 1):
            weights = frame.background.reshape(2**depth, -1, 1)
            tables.append((weights * leaves.reshape(2**depth, -1, self.dim + 1)).sum(1) / weights.sum(1))
        return [*tables, leaves]

    def emit(self, roots: Float[Array, "targets dim"], directions: Float[Array, "nodes dim"]) -> Array:
        states = roots[:, None]
        while (size := 2 * states.shape[1]) <= min(len(directions), 2**self.branchings):
            nodes = slice(size - 2, 2 * size - 2)
            hidden = nn.gelu(jnp.repeat(dot(states, self.inward), 2, axis=1) + self.shifts[None, nodes])
            states = jnp.repeat(states, 2, axis=1) * (1 + self.scales[None, nodes]) + dot(
                hidden, self.outward
            )
        below = directions.reshape(states.shape[1], -1, self.dim)
        return jnp.einsum("tnd,nkd->tnk", states, below, precision="highest").reshape(len(roots), -1)
