"""A batch of lines as any tokenizer returns it."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int


class Lost(NamedTuple):
    """What a SentencePiece model left out of each line."""

    tokens: Int[np.ndarray, " lines"]  # Unknown ids. One may stand for many characters.
    characters: Int[np.ndarray, " lines"]  # Of the unknown ids, also if those were kept.
    marks: Int[np.ndarray, " lines"]  # A literal `<unk>`, which is no text that it could cut into pieces.


class Encoded(NamedTuple):
    ids: Int[np.ndarray, " tokens"]  # The lines, end to end.
    lengths: Int[np.ndarray, " lines"]
    unknown: Bool[np.ndarray, " tokens"]  # It stands for a word or for characters that the tokenizer lacks.
    lost: Lost

    def cut(self, max_tokens: int | None) -> "Encoded":
        """Each line's first `max_tokens` tokens, or all."""
        if max_tokens is None:
            return self
        starts = np.repeat(np.cumsum(self.lengths) - self.lengths, self.lengths)
        kept = np.arange(len(self.ids)) - starts < max_tokens
        return Encoded(self.ids[kept], np.minimum(self.lengths, max_tokens), self.unknown[kept], self.lost)
