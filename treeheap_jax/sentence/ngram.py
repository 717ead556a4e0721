"""`kneser_ney` for the next token: the textbook model with modified discounts, and nothing fitted."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..data.events import Events
from ..evaluation.measures import Scores
from ..readers.base import MOST_ROWS, Reader
from ..readers.cover import following, unigrams, with_line_ends
from ..readers.kneser_ney import trie_of
from ..readers.ngrams import Ngrams
from ..storage.checkpoints import nest
from .lines import Lines, join_scores, padded_rows

ORDER = 5

_SYMBOLS_AT_ONCE = 1 << 16


class _FromTheLeft(Reader):
    """Its targets are all tokens and the end mark, and its prior is the lowest order."""

    elementwise = True

    def prepare(self, events: Events) -> tuple[Any, Any]:
        words = trie_of(self, "words")
        before = with_line_ends(events.window, words.symbols - 1)[:, : events.reach]
        return np.exp(self.arrays["log_prior"]), following(words, before)

    @staticmethod
    def logits(params: Any, p: Float[Array, " targets"], inputs: Any) -> Float[Array, " targets"]:
        for own, backoff in zip(*inputs, strict=True):
            p = own + jnp.where(backoff > 0, backoff, 1) * p
        return jnp.log(p)


class NextNgrams:
    task = "next"
    parameters = 0

    def __init__(self, arrays: dict[str, np.ndarray]) -> None:
        self.arrays, self.targets = arrays, len(arrays["log_prior"])
        self._reader = _FromTheLeft("kneser_ney", arrays, {}).keeping_derived()

    @classmethod
    def from_counts(cls, words: Ngrams) -> "NextNgrams":
        return cls(nest("words", words.trie.arrays()) | {"log_prior": np.log(unigrams(words.trie))})

    def scores(self, lines: Lines) -> Scores:
        return join_scores(
            [self._reader.score(self._events(part)) for part in lines.in_parts(_SYMBOLS_AT_ONCE)]
        )

    def log_posteriors(self, lines: Lines) -> Float[np.ndarray, "scored targets"]:
        events = self._events(lines)
        return self._reader.log_posteriors(events.take(padded_rows(len(events.gold), MOST_ROWS)))[
            : len(events.gold)
        ]

    def decoder(self, lines: int, length: int) -> Callable[[np.ndarray], np.ndarray]:
        """As a network's. The first symbol that it takes is the mark before the line."""
        taken: list[np.ndarray] = []

        def take(symbols: np.ndarray) -> np.ndarray:
            taken.append(symbols)
            history = np.stack(taken, 1)[:, 1:][:, 1 - ORDER :]
            so_far = Lines.of(history.ravel(), np.full(lines, history.shape[1]), self.targets - 1)
            return self.log_posteriors(so_far._replace(scored=~so_far.is_token))

        return take

    def _events(self, lines: Lines) -> Events:
        return lines.events(context_vocab=0, window=ORDER - 1)
