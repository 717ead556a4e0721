"""What every translator offers."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ..sentence.base import SentenceNetwork
from ..sentence.layers import Linear, shifted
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
        self.source_start = Linear(self.dim)

    def __call__(  # type: ignore[override]
        self, source: SourceTokens, source_present: SourcePresent, tokens: Tokens, present: Present
    ) -> Float[Array, "lines length symbols"]:
        return self.logits(self.decode(self.encode(source, source_present), tokens, present))

    @staticmethod
    def example() -> tuple[np.ndarray, ...]:
        return SentenceNetwork.example() * 2

    def first_states(self, tokens: Tokens, present: Present) -> Float[Array, "lines length dim"]:
        """An encoder has no blind spot. A position starts from its own leaf and the nearest others."""
        leaves = jnp.where(present[..., None], self.leaves(tokens), 0)
        window = [shifted(leaves, offset) for offset in (-1, 1)]
        return leaves + self.source_start(jnp.concatenate(window, -1))

    def encode(self, tokens: Tokens, present: Present) -> list[SourceNodes]:
        """What each layer of the decoder reads."""
        raise NotImplementedError

    def decode(
        self, source: Sequence[SourceNodes], tokens: Tokens, present: Present
    ) -> Float[Array, "lines length dim"]:
        """Each position's state, which has seen the source and the tokens to its left."""
        raise NotImplementedError
