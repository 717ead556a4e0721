"""A sentence network's vectors: of a token alone, of a token in its sentence, and of a whole sentence."""

from collections.abc import Iterable, Iterator
from typing import TypedDict

import numpy as np
from jaxtyping import Float

from ..errors import InputError
from ..sentence.lines import Lines, require_short_enough
from ..sentence.trained import SYMBOLS_AT_ONCE, TrainedNetwork
from ..text.source import batches, clean
from ..text.tokenizer import AnyTokenizer, count_unknown
from .stored import StoredModel
from .vectors import Vectors, unit


class InContext(TypedDict):
    tokens: list[str]
    vectors: Float[np.ndarray, "tokens dim"]


class SentenceVectors(Vectors):
    """`table` holds the targets' embeddings."""

    def __init__(self, network: TrainedNetwork, stored: StoredModel, tokenizer: AnyTokenizer) -> None:
        self._network, self._embedding = network, network.variables["params"]["embedding"]
        self._tokens, self._rank = stored.tokens, np.argsort(stored.token_ids)
        super().__init__(self._embedding[: stored.targets], stored, tokenizer.keeping_unknown())

    def require_short_enough(self, text: str) -> None:
        require_short_enough([len(self._tokenizer.encode(clean(text)))])

    def unknown(self, text: str) -> int:
        return count_unknown(self._tokenizer, clean(text))

    def in_context(self, texts: Iterable[str]) -> Iterator[InContext]:
        """A state has not seen its own token, so that token's embedding is added. Both count alike."""
        for batch in batches(texts):
            encoded = self._tokenizer.encode_lines([clean(text) for text in batch])
            require_short_enough(encoded.lengths)
            ranks = self._rank[encoded.ids]
            vectors = unit(self._embedding[ranks])
            if len(ranks):
                lines = Lines.of(ranks, encoded.lengths, len(self._rank))
                parts = lines._replace(scored=lines.is_token).in_parts(SYMBOLS_AT_ONCE)
                vectors += unit(np.concatenate([self._network.states(part) for part in parts]))
            for own in np.split(np.arange(len(ranks)), np.cumsum(encoded.lengths)[:-1]):
                yield {"tokens": [self._tokens[rank] for rank in ranks[own]], "vectors": vectors[own]}

    def each(self, texts: Iterable[str]) -> Iterator[np.ndarray | None]:
        """The mean over each line's tokens, or None for a line without any."""
        return (line["vectors"].mean(0) if line["tokens"] else None for line in self.in_context(texts))

    def of_all(self, texts: list[str]) -> list[np.ndarray]:
        vectors = [vector for vector in self.each(texts) if vector is not None]
        if len(vectors) < len(texts):
            raise InputError("A text without tokens has no vector. Leave blank ones out.")
        return vectors
