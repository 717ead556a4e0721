"""The tree pair: the encoder FOLDs a source into a pyramid, and the decoder READs it at every resolution."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ..sentence.frontier import centres
from ..sentence.layers import Linear, Norm, rotate
from ..sentence.source import SourceNodes
from ..sentence.tree import Fold, Read, TreeNetwork, TreeState
from .base import PairNetwork, Present, Tokens


class TreeTranslator(PairNetwork, TreeNetwork):
    rounds: int = 1
    own_kv: bool = False

    def setup(self) -> None:
        super().setup()
        mean = self.upper_levels != "cell"
        self.first_fold, self.second_fold = (Fold(self.dim, self.fold_hidden, mean) for _ in range(2))
        sizes = self.dim, self.hidden, self.layers // self.rounds, self.heads, self.reach
        self.encoder = [Read(*sizes, dropout=self.dropout) for _ in range(self.rounds)]
        self.norms = [Norm() for _ in range(self.rounds)]
        self.source_norm = Norm()
        n = self.layers if self.own_kv else 1
        self.source_key, self.source_value = ([Linear(self.dim) for _ in range(n)] for _ in range(2))

    def source_pyramid(self, tokens: Tokens, present: Present) -> list[TreeState]:
        levels = 1 if self.upper_levels == "none" else None
        x = self.first_states(tokens, present)
        for norm, read in zip(self.norms, self.encoder, strict=True):
            x = read(self.first_fold(norm(x), present)[:levels], start=x)
        return self.second_fold(self.source_norm(x), present)[:levels]

    def encode(
        self, tokens: Tokens, present: Present, level: Int[Array, " lines"] | None = None
    ) -> list[SourceNodes]:
        """With `level`, the decoder sees only that level of each line."""
        pyramid = self.source_pyramid(tokens, present)
        sizes = tuple(level.mass.shape[1] for level in pyramid)
        h, mass = (jnp.concatenate(field, 1) for field in zip(*pyramid, strict=True))
        levels = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
        # An only child goes up unchanged. It is read once, or padding would add copies of the root.
        visible = mass > (2**levels // 2).astype(mass.dtype)[None]
        if level is not None:
            visible &= _stands_at(level, sizes, present.sum(1))
        by_head = *h.shape[:2], self.heads, -1
        nodes = [
            SourceNodes(rotate(k(h).reshape(by_head), centres(sizes)), v(h).reshape(by_head), visible, levels)
            for k, v in zip(self.source_key, self.source_value)
        ]
        return nodes if self.own_kv else nodes * self.layers

    def decode(
        self, source: Sequence[SourceNodes], tokens: Tokens, present: Present
    ) -> Float[Array, "lines length dim"]:
        return self.last_norm(self.read(self.pyramid(tokens, present), source=source))


def _stands_at(
    level: Int[Array, " lines"], sizes: tuple[int, ...], lengths: Int[Array, " lines"]
) -> Bool[Array, "lines nodes"]:
    """Whether a node is of that level, or is passed up to it as an only child."""
    own = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)[None]
    start = np.concatenate([np.arange(size, dtype=np.int32) for size in sizes])[None] << own
    level, is_last = level[:, None], start + 2**own >= lengths[:, None]
    return (own == level) | ((own < level) & is_last & (start % 2**level == 0))
