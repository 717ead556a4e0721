"""A vector for each target, found by its word: a codec's roots, or a posterior's multiscale field."""

from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np
from jaxtyping import Float

from ..errors import InputError
from ..text.gaps import UNSPACED, token_names
from ..text.source import clean
from ..text.tokenizer import SPACE, AnyTokenizer, WordTokenizer
from .stored import StoredModel


class Vectors:
    """`table` has a row for each target or, from a codec of release 0.1.0, for the first few alone."""

    def __init__(
        self, table: Float[np.ndarray, "rows dim"], stored: StoredModel, tokenizer: AnyTokenizer
    ) -> None:
        self.table, self._tokenizer = table, tokenizer
        pieces = stored.tokens[: stored.targets]
        self.names = token_names(pieces, tokenizer)
        self._rank_of_id = {int(i): rank for rank, i in enumerate(stored.token_ids[: stored.targets])}
        self._rank_of_name = {name: rank for names in (pieces, self.names) for rank, name in enumerate(names)}

    def require_all(self) -> None:
        if len(self.table) < len(self.names):
            raise InputError(
                f"This workdir is of the first release, and gives the roots of only {len(self.table)} "
                f"tokens ({', '.join(self.names[: len(self.table)])}). For the others, run its command again "
                "on the same workdir, with its flags.txt as `flagfile`."
            )

    def require_short_enough(self, text: str) -> None:
        """Raises an InputError if the text is too long to embed. A table of vectors has no limit."""

    def is_name(self, text: str) -> bool:
        """Tells whether the text is a token's name, such as `##ing`, which is looked up and not encoded."""
        return clean(text) in self._rank_of_name

    def each(self, texts: Iterable[str]) -> Iterator[np.ndarray | None]:
        """Yields what `of_all` returns, with None in place of an error for a text that has no vector."""
        for text in texts:
            yield self._mean(ranks) if (ranks := self._ranks(text)) else None

    def of_all(self, texts: list[str]) -> list[np.ndarray]:
        """Returns for each text a token's vector, or else the mean over its tokens that have one."""
        return [self._mean(self._required_ranks(text)) for text in texts]

    def neighbours(self, text: str, top: int) -> list[tuple[str, float]]:
        """Returns the nearest tokens by cosine, without those of the text itself."""
        self.require_all()
        ranks = self._required_ranks(text)
        cosines = self._units @ unit(self._mean(ranks))
        order = np.argsort(-cosines, kind="stable")
        return [(self.names[rank], float(cosines[rank])) for rank in order[~np.isin(order, ranks)][:top]]

    @cached_property
    def _units(self) -> np.ndarray:
        return unit(self.table)

    def _mean(self, ranks: list[int]) -> np.ndarray:
        if max(ranks) >= len(self.table):
            self.require_all()
        return self.table[ranks].mean(0)

    def _ranks(self, text: str) -> list[int]:
        """Returns the text's targets. A single word needs all its pieces, or it would pass for another."""
        if (text := clean(text)) in self._rank_of_name:
            return [self._rank_of_name[text]]
        encoded = self._tokenizer.encode_lines([text])
        ranks = [
            None if unknown else self._rank_of_id.get(i)
            for i, unknown in zip(encoded.ids.tolist(), encoded.unknown, strict=True)
            if self._tokenizer.pieces[i] != SPACE
        ]
        is_word = len(text.split()) == 1 and not UNSPACED.search(text)
        if is_word and (None in ranks or encoded.lost["unknown_tokens"]):
            return []
        return [rank for rank in ranks if rank is not None]

    def _required_ranks(self, text: str) -> list[int]:
        if ranks := self._ranks(text):
            return ranks
        cause = f"the model has one for each of its {len(self.names):,} most frequent tokens"
        if not isinstance(self._tokenizer, WordTokenizer):
            pieces = [self._tokenizer.pieces[i] for i in self._tokenizer.encode(text)[:10]]
            cause += f", and it is cut into {pieces}"
        raise InputError(f"{text[:60]!r} has no vector: {cause}. Train with a larger `target_vocab`.")


def unit(vectors: np.ndarray) -> np.ndarray:
    """Scales each vector to length 1."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-30)
