"""A translator with its tokenizer and vocabulary: strings go in, and strings come out."""

from collections.abc import Iterable, Iterator

import numpy as np
from jaxtyping import Int

from ..sentence.lines import Lines
from ..text.pairs import canonical
from ..text.source import batches
from ..text.tokenizer import AnyTokenizer, count_unknown
from ..translation.pairs import require_short_enough
from ..translation.trained import TrainedTranslator


class Translator:
    def __init__(
        self, model: TrainedTranslator, tokenizer: AnyTokenizer, token_ids: Int[np.ndarray, " ranks"]
    ) -> None:
        self._model, self._tokenizer, self._ids = model, tokenizer.keeping_unknown(), token_ids
        self._ranks = np.argsort(token_ids)

    def require_short_enough(self, text: str) -> None:
        """Raises an InputError if the text is too long to translate."""
        require_short_enough([len(self._tokenizer.encode(canonical(text)))])

    def unknown(self, text: str) -> int:
        """Counts the text's unknown tokens."""
        return count_unknown(self._tokenizer, canonical(text))

    def translate(self, texts: Iterable[str], beam: int, length_penalty: float | int) -> Iterator[str]:
        """One line for each text."""
        for batch in batches(texts):
            encoded = self._tokenizer.encode_lines([canonical(text) for text in batch])
            require_short_enough(encoded.lengths)
            sources = Lines.of(self._ranks[encoded.ids], encoded.lengths, len(self._ranks))
            yield from self.translate_lines(sources, beam, length_penalty)

    def translate_lines(self, sources: Lines, beam: int, length_penalty: float | int) -> list[str]:
        """A source without a token gives an empty line."""
        found, filled = [""] * len(sources.lengths), np.flatnonzero(sources.lengths > 1)
        written = self._model.translate(sources.take(filled), beam, length_penalty)
        for row, ranks in zip(filled, written, strict=True):
            found[row] = " ".join(self._tokenizer.decode(self._ids[ranks].tolist()).split())
        return found
