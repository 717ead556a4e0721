"""Fills gaps in strings and scores their tokens, with the posteriors that a kind of model gives."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, TypedDict

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ..data.corpus import Vocabulary, columns
from ..data.counts import WINDOW
from ..data.events import CONTEXT_COUNTS, HIDDEN, Events, events_among, has_contexts
from ..readers import Reader
from ..readers.base import MOST_ROWS, ONE_BY_ONE
from ..text.gaps import GapEncoder
from ..text.source import batches, clean
from ..text.tokenizer import AnyTokenizer, all_tokens, count_unknown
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

    def take(self, kept: Bool[np.ndarray, " tokens"]) -> "Tokens":
        return Tokens(self.ranks[kept], self.lines[kept])


class Filler:
    """A subclass gives `_log_posteriors`, `_score_tokens` and `_highest_nlls`."""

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

    def require_short_enough(self, text: str, max_tokens: int | None = None, gaps: bool = False) -> None:
        """Raises an InputError if the text is too long for `score` or, with `gaps`, for `fill`."""

    def unknown(self, text: str) -> int:
        """Counts the text's unknown tokens, as `score` does."""
        return count_unknown(self._tokenizer, clean(text))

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
        ids, lines, unknown, left_out, weights = all_tokens(self._tokenizer, [clean(text) for text in texts])
        ranks, cut = self._ranks[ids], np.zeros_like(left_out)
        if max_tokens is not None:
            cut[~left_out] = columns(lines[~left_out]) >= max_tokens
        if self.scores_line_ends:
            ended = np.unique(lines[~left_out])
            ends = np.searchsorted(lines, ended, "right")
            ranks, lines = np.insert(ranks, ends, len(self._ranks)), np.insert(lines, ends, ended)
            unknown, left_out, cut = (np.insert(mask, ends, False) for mask in (unknown, left_out, cut))
            weights = np.insert(weights, ends, 1)
        tokens, read = Tokens(ranks, lines), ~left_out & ~cut
        scored = read & ~unknown & (ranks < self._vocabulary.targets + self.scores_line_ends)
        nll, is_event = np.zeros(len(ranks)), np.zeros_like(scored)
        nll[read], is_event[read] = self._score_tokens(tokens.take(read), scored[read])
        total_nll = np.where(scored, nll, weights * self._unscored_nlls(tokens, read, scored))
        edges = np.searchsorted(lines, np.arange(len(texts) + 1)).tolist()
        for number, (start, end) in enumerate(pairwise(edges), first):
            line = slice(start, end)
            record: LineScore = {
                "line": number,
                "tokens": end - start,
                "total_nll": float(total_nll[line].sum()),
                "scored": int(scored[line].sum()),
                "nll": float(nll[line][read[line]].sum()),
                "rare": int((~scored[line] & ~unknown[line] & ~cut[line]).sum()),
                "unknown": int((unknown[line] & ~cut[line]).sum()),
                "cut": int(cut[line].sum()),
                "events": int(is_event[line].sum()),
                "events_nll": float(nll[line][is_event[line]].sum()),
            }
            if per_token:
                record["per_token"] = [
                    TokenScore(
                        token=self.tokens[ranks[at]],
                        nll=float(nll[at]) if scored[at] else None,
                        total_nll=float(total_nll[at]),
                        event=bool(is_event[at]),
                    )
                    for at in range(start, end)
                ]
            yield record

    def _unscored_nlls(
        self, tokens: Tokens, read: Bool[np.ndarray, " tokens"], scored: Bool[np.ndarray, " tokens"]
    ) -> Float[np.ndarray, " tokens"]:
        """Gives each token that is not scored the NLL of the least likely target in its place.

        A run of tokens that the model does not read, since they are left out or cut, is one gap to it.
        """
        nll = np.zeros(len(read))
        if scored.all():
            return nll
        follows_unread = np.pad(~read[:-1] & (np.diff(tokens.lines) == 0), (1, 0))
        shown = (read | ~follows_unread) & (tokens.ranks < len(self._ranks))
        with_gaps = Tokens(np.where(read, tokens.ranks, HIDDEN), tokens.lines).take(shown)
        highest = self._highest_nlls(with_gaps, ~scored[shown])
        nll[~scored] = highest[np.cumsum(shown[~scored]) - 1]
        return nll

    def _log_posteriors(self, tokens: Tokens) -> Iterator[np.ndarray]:
        """For each gap, in order. Other gaps stay hidden from it."""
        raise NotImplementedError

    def _score_tokens(
        self, tokens: Tokens, scored: Bool[np.ndarray, " tokens"]
    ) -> tuple[Float[np.ndarray, " tokens"], Bool[np.ndarray, " tokens"]]:
        """Each token's NLL, or 0 if it is not scored, and whether the run would have made it an event."""
        raise NotImplementedError

    def _highest_nlls(
        self, tokens: Tokens, asked: Bool[np.ndarray, " tokens"]
    ) -> Float[np.ndarray, " asked"]:
        """Returns the NLL of the least likely target at each asked place, among those that are possible."""
        raise NotImplementedError


def blocks(rows: np.ndarray, size: int) -> Iterator[np.ndarray]:
    return (rows[start : start + size] for start in range(0, len(rows), size))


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
