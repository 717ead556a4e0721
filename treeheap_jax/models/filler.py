"""Fills gaps in strings and scores their tokens, with the posteriors that a kind of model gives."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple, TypedDict

import numpy as np
from jaxtyping import Bool, Float, Int

from ..data.corpus import Vocabulary
from ..data.counts import WINDOW
from ..data.events import CONTEXT_COUNTS, HIDDEN
from ..text.gaps import GapEncoder
from ..text.source import batches, clean
from ..text.tokenizer import AnyTokenizer
from .line_scores import LineScore, TokenScore
from .stored import StoredModel


class Candidate(TypedDict):
    token: str
    probability: float


class Filled(TypedDict):
    text: str
    gaps: list[list[Candidate]]  # For each gap, the likeliest first.


class Tokens(NamedTuple):
    """A batch of lines, end to end."""

    ranks: Int[np.ndarray, " tokens"]
    lines: Int[np.ndarray, " tokens"]


class Filler:
    """A subclass gives `_log_posteriors` and `_score_tokens`."""

    scores_line_ends = False  # A line then has one more token: the end mark, whose rank is past the last.

    def __init__(self, stored: StoredModel, tokenizer: AnyTokenizer) -> None:
        self.tokens, self._tokenizer = stored.tokens, tokenizer
        ids, settings = stored.token_ids, stored.settings
        self._vocabulary = Vocabulary(ids, np.zeros_like(ids), stored.targets, stored.contexts)
        self._ranks = self._vocabulary.ranks
        # The first release had none of these settings.
        self._window = settings.get("window", WINDOW)
        self._event_window = settings.get("event_window") or self._window
        needed = settings.get("event_contexts") or max(settings.get("contexts", CONTEXT_COUNTS))
        self._event_contexts = min(needed, 2 * self._event_window)

    @cached_property
    def _encoder(self) -> GapEncoder:
        return GapEncoder(self._tokenizer, self._ranks)

    def with_gaps(self, texts: Sequence[str]) -> Tokens:
        """Each gap is HIDDEN."""
        encoded = [self._encoder.encode(text) for text in texts]
        ids = np.array([i for line in encoded for i in line], np.int32)
        lines = np.repeat(np.arange(len(texts)), [len(line) for line in encoded])
        return Tokens(np.where(ids == HIDDEN, HIDDEN, self._ranks[ids]), lines)

    def candidates(self, log_q: Float[np.ndarray, " targets"], top: int) -> list[Candidate]:
        """Ties go to the more frequent token."""
        contenders = np.flatnonzero(log_q >= np.sort(log_q)[-min(top, len(log_q))])
        best = contenders[np.argsort(-log_q[contenders], kind="stable")[:top]]
        return [{"token": self.tokens[rank], "probability": float(np.exp(log_q[rank]))} for rank in best]

    def fill(self, texts: Iterable[str], top: int) -> Iterator[Filled]:
        for batch in batches(texts):
            tokens = self.with_gaps(batch)
            filled: list[Filled] = [{"text": text, "gaps": []} for text in batch]
            for line, log_q in zip(
                tokens.lines[tokens.ranks == HIDDEN], self._log_posteriors(tokens), strict=True
            ):
                filled[line]["gaps"].append(self.candidates(log_q, top))
            yield from filled

    def score(self, texts: Iterable[str], max_tokens: int | None, per_token: bool) -> Iterator[LineScore]:
        done = 0
        for batch in batches(texts):
            yield from self._score_batch(batch, done + 1, max_tokens, per_token)
            done += len(batch)

    def _score_batch(
        self, texts: Sequence[str], first: int, max_tokens: int | None, per_token: bool
    ) -> Iterator[LineScore]:
        whole = self._tokenizer.encode_lines([clean(text) for text in texts])
        kept = whole.cut(max_tokens)
        ends = np.cumsum(kept.lengths)[kept.lengths > 0] if self.scores_line_ends else np.zeros(0, int)
        ranks, is_unknown = (
            np.insert(self._ranks[kept.ids], ends, len(self._ranks)),
            np.insert(kept.unknown, ends, False),
        )
        lengths = kept.lengths + self.scores_line_ends * (kept.lengths > 0)
        tokens = Tokens(ranks, np.repeat(np.arange(len(texts)), lengths))
        scored = (ranks < self._vocabulary.targets + self.scores_line_ends) & ~is_unknown
        nll, is_event = self._score_tokens(tokens, scored)
        left_out, cut = (
            whole.lost.characters * (whole.lost.tokens > 0) + whole.lost.marks,
            whole.lengths - kept.lengths,
        )
        for at, (end, length) in enumerate(zip(np.cumsum(lengths), lengths.tolist(), strict=True)):
            own = slice(end - length, end)
            hits, unknown = int(scored[own].sum()), int(is_unknown[own].sum())
            record: LineScore = {
                "line": first + at,
                "tokens": length + int(cut[at] + left_out[at]),
                "scored": hits,
                "nll": float(nll[own].sum()),
                "rare": length - hits - unknown,
                "unknown": unknown + int(left_out[at]),
                "cut": int(cut[at]),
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

    def _log_posteriors(self, tokens: Tokens) -> Iterator[np.ndarray]:
        """For each gap, in order. Other gaps stay hidden from it."""
        raise NotImplementedError

    def _score_tokens(
        self, tokens: Tokens, scored: Bool[np.ndarray, " tokens"]
    ) -> tuple[Float[np.ndarray, " tokens"], Bool[np.ndarray, " tokens"]]:
        """Each token's NLL, or 0 if it is not scored, and whether the run would have made it an event."""
        raise NotImplementedError
