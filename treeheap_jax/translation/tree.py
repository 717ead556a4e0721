"""The tree pair: the encoder FOLDs a source into a pyramid, and the decoder READs it at every resolution."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ..sentence.frontier import centres
from ..sentence.layers import Norm
from ..sentence.source import SourceNodes
from ..sentence.tree import Fold, Read, TreeNetwork, TreeState
from .base import PairNetwork, Present, Tokens


class TreeTranslator(PairNetwork, TreeNetwork):
    """The decoder is the sentence tree. The encoder FOLDs, READs both sides, and FOLDs what it read."""

    level_dropout: float = 0.6  # The chance that a line in training goes without a level above the leaves.

    def setup(self) -> None:
        super().setup()
        mean = self.upper_levels != "cell"
        self.first_fold, self.second_fold = (Fold(self.dim, self.fold_hidden, mean) for _ in range(2))
        self.encoder = Read(self.dim, self.hidden, self.layers, self.heads, self.reach, dropout=self.dropout)
        self.first_norm = Norm()

    def encode(
        self, tokens: Tokens, present: Present, level: Int[Array, " lines"] | None = None
    ) -> list[SourceNodes]:
        """With `level`, the decoder sees only that level of each line."""
        x = self.first_states(tokens, present)
        x = self.encoder(self._readable(self.first_fold(self.first_norm(x), present)), start=x)
        pyramid = self._readable(self.second_fold(self.source_norm(x), present))

        sizes = tuple(own.mass.shape[1] for own in pyramid)
        h, mass = (jnp.concatenate(field, 1) for field in zip(*pyramid, strict=True))
        levels = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
        # An only child goes up unchanged. It is read once, or padding would add copies of the root.
        visible = mass > (2**levels // 2).astype(mass.dtype)[None]
        if level is not None:
            visible &= _stands_at(level, sizes, present.sum(1))
        return self.source_nodes(h, centres(sizes), visible, levels)

    def decode(
        self, source: Sequence[SourceNodes], tokens: Tokens, present: Present
    ) -> Float[Array, "lines length dim"]:
        return self.last_norm(self.read(self._readable(self.pyramid(tokens, present)), source=source))

    def _readable(self, pyramid: list[TreeState]) -> list[TreeState]:
        """No position reads a node without mass."""
        leaves, *upper = pyramid[: 1 if self.upper_levels == "none" else None]
        if upper and self.has_rng("dropout"):
            shape = len(upper), len(leaves.mass), 1
            kept = jax.random.bernoulli(self.make_rng("dropout"), 1 - self.level_dropout, shape)
            upper = [
                TreeState(h, jnp.where(own, mass, 0)) for (h, mass), own in zip(upper, kept, strict=True)
            ]
        return [leaves, *upper]


def _stands_at(
    level: Int[Array, " lines"], sizes: tuple[int, ...], lengths: Int[Array, " lines"]
) -> Bool[Array, "lines nodes"]:
    """Whether a node is of that level, or is passed up to it as an only child."""
    own = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)[None]
    start = np.concatenate([np.arange(size, dtype=np.int32) for size in sizes])[None] << own
    level, is_last = level[:, None], start + 2**own >= lengths[:, None]
    return (own == level) | ((own < level) & is_last & (start % 2**level == 0))
