"""A reader with its tokenizer and vocabulary: it fills gaps in strings, and scores their tokens."""

from collections.abc import Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ..data.events import HIDDEN, Events, events_among, has_contexts
from ..readers import Reader
from ..readers.base import MOST_ROWS, ONE_BY_ONE
from ..text.tokenizer import AnyTokenizer
from .filler import Filler, Tokens, blocks
from .stored import StoredModel

_FILLED_AT_ONCE = 2_048
_SCORED_AT_ONCE = 32_768


class GapFiller(Filler):
    def __init__(self, reader: Reader, stored: StoredModel, tokenizer: AnyTokenizer) -> None:
        super().__init__(stored, tokenizer)
        self.reader = reader

    def gap_events(self, texts: Sequence[str]) -> Events:
        """An event for each gap, in order. Its `line` is its text's index."""
        return self._events_of_gaps(self.with_gaps(texts))

    def _events_of_gaps(self, tokens: Tokens) -> Events:
        events = self._events(tokens, np.flatnonzero(tokens.ranks == HIDDEN), self._window)
        return events._replace(gold=np.zeros_like(events.gold))

    def _events(self, tokens: Tokens, positions: np.ndarray, window: int) -> Events:
        return events_among(*tokens, positions, self._vocabulary.contexts, window, 2 * window)

    def _log_posteriors(self, tokens: Tokens) -> Iterator[np.ndarray]:
        events = self._events_of_gaps(tokens)
        for rows in blocks(np.arange(len(events.gold)), _FILLED_AT_ONCE):
            if len(rows) <= ONE_BY_ONE:
                yield from self.reader.log_posteriors_one_by_one(events.take(rows))
            else:
                yield from self.reader.log_posteriors(events.take(_padded(rows)))[: len(rows)]

    def _score_tokens(
        self, tokens: Tokens, scored: Bool[np.ndarray, " tokens"]
    ) -> tuple[Float[np.ndarray, " tokens"], Bool[np.ndarray, " tokens"]]:
        nll, is_event = np.zeros(len(scored)), np.zeros_like(scored)
        for positions in map(_padded, blocks(np.flatnonzero(scored), _SCORED_AT_ONCE)):
            nll[positions] = self.reader.score(self._events(tokens, positions, self._window)).nll
            chosen_by = self._events(tokens, positions, self._event_window)
            is_event[positions] = has_contexts(chosen_by, self._vocabulary.contexts, self._event_contexts)
        return nll, is_event

    def _highest_nlls(
        self, tokens: Tokens, asked: Bool[np.ndarray, " tokens"]
    ) -> Float[np.ndarray, " asked"]:
        nll = np.zeros(len(asked))
        for positions in map(_padded, blocks(np.flatnonzero(asked), _SCORED_AT_ONCE)):
            events = self._events(tokens, positions, self._window)
            events = events._replace(gold=np.zeros_like(events.gold))
            nll[positions] = self.reader.map(_highest_nll, self.reader.inputs(events), events.gold)
        return nll[asked]


def _highest_nll(logits: Float[Array, " targets"], gold: Array) -> Float[Array, ""]:
    return -jnp.min(jax.nn.log_softmax(logits), where=logits != -jnp.inf, initial=0)


def _padded(rows: np.ndarray) -> np.ndarray:
    """At least one whole chunk, so that a batch of any size runs the same compiled program."""
    return np.pad(rows, (0, max(MOST_ROWS - len(rows), 0)), mode="edge")
