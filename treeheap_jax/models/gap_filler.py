"""A reader with its tokenizer and vocabulary: it fills gaps in strings, and scores their tokens."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple, TypedDict

import numpy as np
from jaxtyping import Bool, Float, Int

from ..data.corpus import Vocabulary
from ..data.counts import WINDOW
from ..data.events import CONTEXT_COUNTS, HIDDEN, Events, events_among, has_contexts
from ..readers import Reader
from ..readers.base import MOST_ROWS
from ..text.gaps import GapEncoder
from ..text.source import batches, clean
from ..text.tokenizer import AnyTokenizer
from .line_scores import LineScore, TokenScore
from .stored import StoredModel

_ONE_BY_ONE = 32  # Up to this many gaps, that is faster than a batch.
_FILLED_AT_ONCE = 2_048
_SCORED_AT_ONCE = 32_768


class Candidate(TypedDict):
    token: str
    probability: float


class Filled(TypedDict):
    text: str
    gaps: list[list[Candidate]]  # For each gap, the likeliest first.


class _Tokens(NamedTuple):
    """A batch of lines, end to end."""

    ranks: Int[np.ndarray, " tokens"]
    lines: Int[np.ndarray, " tokens"]


class GapFiller:
    def __init__(self, reader: Reader, stored: StoredModel, tokenizer: AnyTokenizer) -> None:
        self.reader, self.tokens, self._tokenizer = reader, stored.tokens, tokenizer
        ids, settings = stored.token_ids, stored.settings
        self._vocabulary = Vocabulary(ids, np.zeros_like(ids), stored.targets, stored.contexts)
        self._ranks = self._vocabulary.ranks
        # The first release had none of these settings.
        self._window = settings.get("window", WINDOW)
        self._event_window = settings.get("event_window") or self._window
        self._event_contexts = settings.get("event_contexts") or max(settings.get("contexts", CONTEXT_COUNTS))

    @cached_property
    def _encoder(self) -> GapEncoder:
        return GapEncoder(self._tokenizer, self._ranks)

    def gap_events(self, texts: Sequence[str]) -> Events:
        """An event for each gap, in order. Its `line` is its text's index. Other gaps stay hidden from it."""
        encoded = [self._encoder.encode(text) for text in texts]
        ids = np.array([i for line in encoded for i in line], np.int32)
        lines = np.repeat(np.arange(len(texts)), [len(line) for line in encoded])
        tokens = _Tokens(np.where(ids == HIDDEN, HIDDEN, self._ranks[ids]), lines)
        events = self._events(tokens, np.flatnonzero(ids == HIDDEN), self._window)
        return events._replace(gold=np.zeros_like(events.gold))

    def candidates(self, log_q: Float[np.ndarray, " targets"], top: int) -> list[Candidate]:
        """Ties go to the more frequent token."""
        contenders = np.flatnonzero(log_q >= np.sort(log_q)[-min(top, len(log_q))])
        best = contenders[np.argsort(-log_q[contenders], kind="stable")[:top]]
        return [{"token": self.tokens[rank], "probability": float(np.exp(log_q[rank]))} for rank in best]

    def fill(self, texts: Iterable[str], top: int) -> Iterator[Filled]:
        for batch in batches(texts):
            events = self.gap_events(batch)
            filled: list[Filled] = [{"text": text, "gaps": []} for text in batch]
            for line, log_q in zip(events.line, self._log_posteriors(events), strict=True):
                filled[line]["gaps"].append(self.candidates(log_q, top))
            yield from filled

    def score(self, texts: Iterable[str], max_tokens: int | None, per_token: bool) -> Iterator[LineScore]:
        done = 0
        for batch in batches(texts):
            yield from self._score_batch(batch, done + 1, max_tokens, per_token)
            done += len(batch)

    def _events(self, tokens: _Tokens, positions: np.ndarray, window: int) -> Events:
        return events_among(*tokens, positions, self._vocabulary.contexts, window, 2 * window)

    def _log_posteriors(self, events: Events) -> Iterator[np.ndarray]:
        for rows in _blocks(np.arange(len(events.gold)), _FILLED_AT_ONCE):
            if len(rows) <= _ONE_BY_ONE:
                yield from self.reader.log_posteriors_one_by_one(events.take(rows))
            else:
                yield from self.reader.log_posteriors(events.take(_padded(rows)))[: len(rows)]

    def _score_batch(
        self, texts: Sequence[str], first: int, max_tokens: int | None, per_token: bool
    ) -> Iterator[LineScore]:
        whole = self._tokenizer.encode_lines([clean(text) for text in texts])
        kept = whole if max_tokens is None else whole.cut(max_tokens)
        tokens = _Tokens(self._ranks[kept.ids], np.repeat(np.arange(len(texts)), kept.lengths))
        scored = (tokens.ranks < self._vocabulary.targets) & ~kept.unknown
        nll, is_event = self._score_tokens(tokens, scored)
        left_out = whole.lost.characters + whole.lost.marks
        for at, (end, length) in enumerate(zip(np.cumsum(kept.lengths), kept.lengths.tolist(), strict=True)):
            own = slice(end - length, end)
            hits, unknown = int(scored[own].sum()), int(kept.unknown[own].sum())
            record: LineScore = {
                "line": first + at,
                "tokens": int(whole.lengths[at] + left_out[at]),
                "scored": hits,
                "nll": float(nll[own].sum()),
                "rare": length - hits - unknown,
                "unknown": unknown + int(left_out[at]),
                "cut": int(whole.lengths[at]) - length,
                "events": int(is_event[own].sum()),
                "events_nll": float(nll[own][is_event[own]].sum()),
            }
            if per_token:
                record["per_token"] = [
                    TokenScore(token=self.tokens[rank], nll=float(value) if hit else None, event=bool(event))
                    for rank, value, hit, event in zip(
                        tokens.ranks[own], nll[own], scored[own], is_event[own], strict=True
                    )
                ]
            yield record

    def _score_tokens(
        self, tokens: _Tokens, scored: Bool[np.ndarray, " tokens"]
    ) -> tuple[Float[np.ndarray, " tokens"], Bool[np.ndarray, " tokens"]]:
        """Each token's NLL, or 0 if it is not scored, and whether the run would have made it an event."""
        nll, is_event = np.zeros(len(scored)), np.zeros_like(scored)
        for positions in map(_padded, _blocks(np.flatnonzero(scored), _SCORED_AT_ONCE)):
            nll[positions] = self.reader.score(self._events(tokens, positions, self._window)).nll
            chosen_by = self._events(tokens, positions, self._event_window)
            is_event[positions] = has_contexts(chosen_by, self._vocabulary.contexts, self._event_contexts)
        return nll, is_event


def _blocks(rows: np.ndarray, size: int) -> Iterator[np.ndarray]:
    return (rows[start : start + size] for start in range(0, len(rows), size))


def _padded(rows: np.ndarray) -> np.ndarray:
    """At least one whole chunk, so that a batch of any size runs the same compiled program."""
    return np.pad(rows, (0, max(MOST_ROWS - len(rows), 0)), mode="edge")
