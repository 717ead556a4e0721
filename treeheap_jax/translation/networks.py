"""The translators' networks: the tree pair, and a Transformer with an encoder and a decoder."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ..registry import Registry
from ..sentence.base import SentenceNetwork
from ..sentence.catalogue import NetworkDefinition, only_leaves
from ..sentence.cells import TreeState
from ..sentence.frontier import centres
from ..sentence.layers import Linear, Norm, SourceNodes, rotate, shifted
from ..sentence.read import Read
from ..sentence.transformer import Layer, TransformerNetwork
from ..sentence.tree import TreeNetwork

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
        """Starts each position of the encoder from its leaf and the two beside it."""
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
        """Projects the encoder's nodes to separate keys and values for each layer of the decoder."""
        by_head = *h.shape[:2], self.heads, -1
        return [
            SourceNodes(
                rotate(key(h).reshape(by_head), positions), value(h).reshape(by_head), visible, levels
            )
            for key, value in zip(self.source_key, self.source_value, strict=True)
        ]

    def encode(self, tokens: Tokens, present: Present) -> list[SourceNodes]:
        """Returns the source's nodes for each layer of the decoder."""
        raise NotImplementedError

    def decode(
        self, source: Sequence[SourceNodes], tokens: Tokens, present: Present
    ) -> Float[Array, "lines length dim"]:
        """Returns each position's state, which has seen the source and the tokens to its left."""
        raise NotImplementedError


class TreeTranslator(PairNetwork, TreeNetwork):
    """The decoder is the sentence tree. The encoder FOLDs, READs both sides, and FOLDs what it read."""

    level_dropout: float = 0.6  # The chance that a line in training goes without a level above the leaves.

    def setup(self) -> None:
        super().setup()
        self.first_fold, self.second_fold = self.new_fold(), self.new_fold()
        self.encoder = Read(self.dim, self.hidden, self.layers, self.heads, self.reach, dropout=self.dropout)
        self.first_norm = Norm()

    def encode(
        self, tokens: Tokens, present: Present, level: Int[Array, " lines"] | None = None
    ) -> list[SourceNodes]:
        """Returns the source's pyramid, or with `level` only that level of each line."""
        x = self.first_states(tokens, present)
        x = self.encoder(self._readable(self.first_fold(self.first_norm(x), present)), start=x)
        pyramid = self._readable(self.second_fold(self.source_norm(x), present))

        sizes = tuple(nodes.mass.shape[1] for nodes in pyramid)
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
        """Drops random upper levels in training, by setting their masses to zero."""
        leaves, *upper = pyramid[: 1 if self.upper_levels == "none" else None]
        if upper and self.has_rng("dropout"):
            shape = len(upper), len(leaves.mass), 1
            kept = jax.random.bernoulli(self.make_rng("dropout"), 1 - self.level_dropout, shape)
            upper = [
                TreeState(h, jnp.where(keep, mass, 0)) for (h, mass), keep in zip(upper, kept, strict=True)
            ]
        return [leaves, *upper]


def _stands_at(
    level: Int[Array, " lines"], sizes: tuple[int, ...], lengths: Int[Array, " lines"]
) -> Bool[Array, "lines nodes"]:
    """Says whether a node is of that level, or is passed up to it as an only child."""
    of_node = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)[None]
    start = np.concatenate([np.arange(size, dtype=np.int32) for size in sizes])[None] << of_node
    level, is_last = level[:, None], start + 2**of_node >= lengths[:, None]
    return (of_node == level) | ((of_node < level) & is_last & (start % 2**level == 0))


class TransformerTranslator(PairNetwork, TransformerNetwork):
    def setup(self) -> None:
        super().setup()
        sizes = self.dim, self.hidden, self.heads, self.dropout
        self.encoder = [Layer(*sizes, causal=False) for _ in range(self.layers)]

    def encode(self, tokens: Tokens, present: Present) -> list[SourceNodes]:
        x, positions = self.first_states(tokens, present), np.arange(tokens.shape[1], dtype=np.int32)
        for layer in self.encoder:
            x, _ = layer(x, positions, present)
        return self.source_nodes(self.source_norm(x), positions, present, np.zeros_like(positions))

    def decode(
        self, source: Sequence[SourceNodes], tokens: Tokens, present: Present
    ) -> Float[Array, "lines length dim"]:
        # The tower's state at a position has seen that position, so it predicts the next.
        leaves = jnp.where(present[..., None], self.leaves(tokens), 0)
        return self.last_norm(shifted(self.left(leaves, present, source), -1))


TRANSLATORS: Registry[NetworkDefinition] = Registry("translator")
TRANSLATORS.add("tree", NetworkDefinition(TreeTranslator))
TRANSLATORS.add("transformer", NetworkDefinition(TransformerTranslator))
TRANSLATORS.add("nearest_leaves", NetworkDefinition(TreeTranslator, control=True, fields=only_leaves))
