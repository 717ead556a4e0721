"""What all tokenizers return, and the names of the pieces that they share."""

from collections import Counter
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

UNKNOWN = "<unk>"
SPACE = "\u2581"  # In a piece.
UNKNOWN_TEXT = "\ufffd"  # What the unknown id decodes to, unless the tokenizer is a user's or of words.


class Encoded(NamedTuple):
    """Holds a batch of lines as any tokenizer returns it."""

    ids: Int[np.ndarray, " tokens"]  # The lines, end to end.
    lengths: Int[np.ndarray, " lines"]
    unknown: Bool[np.ndarray, " tokens"]  # It stands for a word or for characters that the tokenizer lacks.
    lost: Counter[str]  # `unknown_tokens` and `unk_marks` that are left out, and all `unknown_characters`.

    def cut(self, max_tokens: int | None) -> "Encoded":
        """Keeps each line's first `max_tokens` tokens, or all."""
        if max_tokens is None:
            return self
        starts = np.repeat(np.cumsum(self.lengths) - self.lengths, self.lengths)
        kept = np.arange(len(self.ids)) - starts < max_tokens
        return Encoded(self.ids[kept], np.minimum(self.lengths, max_tokens), self.unknown[kept], self.lost)
