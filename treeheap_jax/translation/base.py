"""What every translator offers."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ..sentence.base import SentenceNetwork
from ..sentence.layers import Linear, Norm, rotate, shifted
from ..sentence.source import SourceNodes

Tokens = Int[Array, "lines length"]
Present = Bool[Array, "lines length"]
SourceTokens = Int[Array, "lines source_length"]
SourcePresent = Bool[Array, "lines source_length"]


class PairNetwork(SentenceNetwork):
    """A model of the next token that also reads a source. Both languages share the embedding.

    A source is its tokens and one end mark. A target stands between two, as any line does.
    """

    task: str = "next"
    layers: int = 3  # Of the encoder, and of the decoder.

    def setup(self) -> None:
        super().setup()
        self.source_start, self.source_norm = Linear(self.dim), Norm()
        self.source_key = [Linear(self.dim) for _ in range(self.layers)]
        self.source_value = [Linear(self.dim) for _ in range(self.layers)]

    def __call__(  # type: ignore[override]
        self, source: SourceTokens, source_present: SourcePresent, tokens: Tokens, present: Present
    ) -> Float[Array, "lines length symbols"]:
        return self.logits(self.decode(self.encode(source, source_present), tokens, present))

    @staticmethod
    def example() -> tuple[np.ndarray, ...]:
        return SentenceNetwork.example() * 2

    def first_states(self, tokens: Tokens, present: Present) -> Float[Array, "lines length dim"]:
        """An encoder has no blind spot. A position starts from its own leaf and the two beside it."""
        leaves = jnp.where(present[..., None], self.leaves(tokens), 0)
        window = [shifted(leaves, offset) for offset in (-1, 1)]
        return leaves + self.source_start(jnp.concatenate(window, -1))

    def source_nodes(
        self,
        h: Float[Array, "lines nodes dim"],
        positions: np.ndarray,
        visible: Bool[Array, "lines nodes"],
        levels: Int[np.ndarray, " nodes"],
    ) -> list[SourceNodes]:
        """Each layer of the decoder has keys and values of its own."""
        by_head = *h.shape[:2], self.heads, -1
        return [
            SourceNodes(
                rotate(key(h).reshape(by_head), positions), value(h).reshape(by_head), visible, levels
            )
            for key, value in zip(self.source_key, self.source_value, strict=True)
        ]

    def encode(self, tokens: Tokens, present: Present) -> list[SourceNodes]:
        """What each layer of the decoder reads."""
        raise NotImplementedError

    def decode(
        self, source: Sequence[SourceNodes], tokens: Tokens, present: Present
    ) -> Float[Array, "lines length dim"]:
        """Each position's state, which has seen the source and the tokens to its left."""
        raise NotImplementedError
