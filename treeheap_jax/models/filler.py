"""Fills gaps in strings and scores their tokens. `Filler` handles the text, and a subclass asks its model."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import count, pairwise
from typing import NamedTuple, NotRequired, TypedDict

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ..data.corpus import columns
from ..data.counts import WINDOW
from ..data.events import CONTEXT_COUNTS, HIDDEN, Events, events_among, has_contexts
from ..errors import InputError
from ..readers import Reader
from ..readers.base import MOST_ROWS, ONE_BY_ONE
from ..text.gaps import GapEncoder
from ..text.source import batches, clean
from ..text.tokenizer import SPACE, AnyTokenizer, all_tokens, count_unknown
from .line_scores import LineScore, TokenScores
from .stored import StoredModel

_FILLED_AT_ONCE = 2_048
_SCORED_AT_ONCE = 32_768

Marks = Bool[np.ndarray, " tokens"]  # Picks some of a batch's tokens.


class Candidate(TypedDict):
    token: str
    probability: float
    candidate: NotRequired[str]  # The caller's spelling, if the caller chose the candidates.


class Filled(TypedDict):
    text: str
    gaps: list[list[Candidate]]  # For each gap, the likeliest first.


class Tokens(NamedTuple):
    """A batch of lines, end to end."""

    ranks: Int[np.ndarray, " tokens"]
    lines: Int[np.ndarray, " tokens"]

    def take(self, kept: Marks) -> "Tokens":
        return Tokens(self.ranks[kept], self.lines[kept])


class Filler:
    """A subclass gives `_log_posteriors`, `_nlls` and `_highest_nlls`."""

    # Such a model reads the left side alone, and scores an end mark, whose rank is past the last token's.
    predicts_next = False

    def __init__(self, stored: StoredModel, tokenizer: AnyTokenizer) -> None:
        self.tokens, self._stored, self._tokenizer = stored.tokens, stored, tokenizer
        self._ranks = np.argsort(stored.token_ids).astype(np.int32)
        settings = stored.settings  # Release 0.1.0 stored none of these.
        self._window = settings.get("window", WINDOW)
        window = settings.get("event_window") or self._window
        needed = settings.get("event_contexts") or max(settings.get("contexts", CONTEXT_COUNTS))
        self.event_rule = {"event_window": window, "event_contexts": min(needed, 2 * window)}

    @cached_property
    def _encoder(self) -> GapEncoder:
        return GapEncoder(self._tokenizer, self._ranks)

    def require_short_enough(self, text: str, max_tokens: int | None = None, gaps: bool = False) -> None:
        """Raises an InputError if the text is too long for `score` or, with `gaps`, for `fill`."""

    def with_gaps(self, texts: Sequence[str]) -> Tokens:
        """Encodes the texts, with HIDDEN for each gap."""
        encoded = [self._encoder.encode(text) for text in texts]
        ids = np.array([i for line in encoded for i in line], np.int32)
        lines = np.repeat(np.arange(len(texts)), [len(line) for line in encoded])
        return Tokens(np.where(ids == HIDDEN, HIDDEN, self._ranks[ids]), lines)

    def fill(
        self, texts: Iterable[str], top: int, candidates: Sequence[str] | None = None
    ) -> Iterator[Filled]:
        """Yields each text with the `top` tokens of each gap, or else with all of the `candidates`."""
        for batch in batches(texts):
            tokens = self.with_gaps(batch)
            filled: list[Filled] = [{"text": text, "gaps": []} for text in batch]
            lines = tokens.lines[tokens.ranks == HIDDEN]
            for line, log_q in zip(lines, self._log_posteriors(tokens), strict=True):
                gaps = filled[line]["gaps"]
                chosen = self.candidate_ranks(batch[line], len(gaps), candidates) if candidates else None
                gaps.append(self.candidates(log_q, top, chosen))
            yield from filled

    def candidates(
        self, log_q: Float[np.ndarray, " targets"], top: int, chosen: dict[str, int] | None = None
    ) -> list[Candidate]:
        """Lists the `top` tokens, or else the `chosen`, from the likeliest. Ties go to the more frequent."""

        def listed(rank: int | np.integer) -> Candidate:
            return {"token": self.tokens[rank], "probability": float(np.exp(log_q[rank]))}

        if chosen:
            names = sorted(chosen, key=lambda name: (-log_q[chosen[name]], chosen[name]))
            return [{**listed(chosen[name]), "candidate": name} for name in names]
        contenders = np.flatnonzero(log_q >= np.sort(log_q)[-min(top, len(log_q))])
        return [*map(listed, contenders[np.argsort(-log_q[contenders], kind="stable")[:top]])]

    def candidate_ranks(self, text: str, gap: int, candidates: Sequence[str]) -> dict[str, int]:
        """Returns the rank of the token that each candidate becomes when it is written into this gap.

        It refuses a candidate that is not exactly one target there, since the model has no figure for it.
        """
        ids, ranks = self._encoder.encode(text), {}
        place = np.flatnonzero(np.equal(ids, HIDDEN))[gap]
        for name in candidates:
            if (SPACE in name or name in self.tokens[len(self._ranks) :]) and name in self.tokens:
                ranks[name] = self.tokens.index(name)  # It is spelled as `fill` lists it.
            elif not clean(name) or count_unknown(self._tokenizer, clean(name)):
                raise InputError(f"The candidate {name!r} is unknown to the model's tokenizer. Leave it out.")
            else:
                written = self._encoder.encode(text, (gap, clean(name)))
                if len(written) != len(ids) or np.flatnonzero(np.not_equal(written, ids)).tolist() != [place]:
                    pieces = [self._tokenizer.pieces[i] for i in written if i != HIDDEN]
                    raise InputError(
                        f"A gap is one token, and the candidate {name!r} is not: the text would be cut into "
                        f"{' '.join(pieces[max(place - 1, 0) : place + 6])}. Score a whole sentence for each "
                        "candidate instead, and compare their total_nll."
                    )
                ranks[name] = int(self._ranks[written[place]])
            if self._stored.targets <= ranks[name] < len(self._ranks):
                raise InputError(
                    f"The candidate {name!r} is not among the model's {self._stored.targets:,} targets. "
                    "Leave it out, or train with a larger `target_vocab`."
                )
        return ranks

    def score(self, texts: Iterable[str], max_tokens: int | None, per_token: bool) -> Iterator[LineScore]:
        """Yields a record for each text."""
        numbers, names = count(1), self.tokens if per_token else None
        for batch in batches(texts):
            scores = self.score_tokens(batch, max_tokens)
            for start, end in pairwise(np.searchsorted(scores.line, np.arange(len(batch) + 1))):
                yield scores.take(slice(start, end)).record(next(numbers), names)

    def score_tokens(
        self, texts: Sequence[str], max_tokens: int | None = None, event_tokens: int | None = None
    ) -> TokenScores:
        """Scores every token of a batch. Events stand among the first `event_tokens` of a line."""
        texts = [clean(text) for text in texts]
        ids, lines, unknown, left_out, weights = all_tokens(self._tokenizer, texts)
        ranks, cut = self._ranks[ids], np.zeros_like(left_out)
        if max_tokens is not None:
            cut[~left_out] = columns(lines[~left_out]) >= self._limits(texts, max_tokens)[lines[~left_out]]
        if self.predicts_next:
            ended = np.unique(lines[~left_out])
            ends = np.searchsorted(lines, ended, "right")
            ranks, lines = np.insert(ranks, ends, len(self._ranks)), np.insert(lines, ends, ended)
            unknown, left_out, cut = (np.insert(mask, ends, False) for mask in (unknown, left_out, cut))
            weights = np.insert(weights, ends, 1)
        tokens, read = Tokens(ranks, lines), ~left_out & ~cut
        scored = read & ~unknown & (ranks < self._stored.targets + self.predicts_next)
        nll = np.zeros(len(ranks))
        nll[scored] = self._nlls(tokens.take(read), scored[read])
        total_nll = np.where(scored, nll, weights * self._unscored_nlls(tokens, read, scored))
        is_event = scored if self.predicts_next else scored & self._has_contexts(tokens, read, event_tokens)
        return TokenScores(ranks, lines, nll, total_nll, scored, unknown & ~cut, cut, is_event)

    def _limits(self, texts: Sequence[str], max_tokens: int) -> Int[np.ndarray, " lines"]:
        """Returns how many tokens of each line the model reads before the cut."""
        return np.full(len(texts), max_tokens)

    def _has_contexts(self, tokens: Tokens, read: Marks, event_tokens: int | None) -> Marks:
        """Tells which tokens have as many contexts as an event of the model's run needed."""
        left_out, contexts = self._tokenizer.left_out, self._stored.contexts
        seen = read.copy() if left_out is None else read & (tokens.ranks != self._ranks[left_out])
        if event_tokens is not None:
            seen[seen] = columns(tokens.lines[seen]) < event_tokens
        (window, needed), places = self.event_rule.values(), np.flatnonzero(seen)
        visible, found = tokens.take(seen), np.zeros_like(read)
        for block in blocks(np.arange(len(places)), _SCORED_AT_ONCE):
            events = events_among(*visible, block, contexts, window, needed)
            found[places[block]] = has_contexts(events, contexts, needed)
        return found

    def _unscored_nlls(self, tokens: Tokens, read: Marks, scored: Marks) -> Float[np.ndarray, " tokens"]:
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
        """Yields the log posterior of each gap, in order. The other gaps stay hidden from it."""
        raise NotImplementedError

    def _nlls(self, tokens: Tokens, marked: Marks) -> Float[np.ndarray, " marked"]:
        """Returns the NLL of each marked token, when it is hidden from the model."""
        raise NotImplementedError

    def _highest_nlls(self, tokens: Tokens, marked: Marks) -> Float[np.ndarray, " marked"]:
        """Returns the NLL of the least likely target at each marked place, among those that are possible."""
        raise NotImplementedError


class GapFiller(Filler):
    """Fills gaps and scores tokens with a reader."""

    def __init__(self, reader: Reader, stored: StoredModel, tokenizer: AnyTokenizer) -> None:
        super().__init__(stored, tokenizer)
        self.reader = reader

    def gap_events(self, texts: Sequence[str]) -> Events:
        """Returns an event for each gap, in order. Its `line` is its text's index."""
        tokens = self.with_gaps(texts)
        return self._events(tokens, np.flatnonzero(tokens.ranks == HIDDEN), with_gold=False)

    def _limits(self, texts: Sequence[str], max_tokens: int) -> Int[np.ndarray, " lines"]:
        """A `sentence` run counts unknown tokens before it cuts, though its readers may not see them."""
        if "task" not in self._stored.labels:
            return super()._limits(texts, max_tokens)
        kept = self._tokenizer.keeping_unknown().encode_lines(texts).cut(max_tokens)
        lines = np.repeat(np.arange(len(texts)), kept.lengths)
        return np.bincount(lines[kept.ids != self._tokenizer.left_out], minlength=len(texts))

    def _events(self, tokens: Tokens, places: np.ndarray, with_gold: bool) -> Events:
        events = events_among(*tokens, places, self._stored.contexts, self._window, 2 * self._window)
        return events if with_gold else events._replace(gold=np.zeros_like(events.gold))

    def _log_posteriors(self, tokens: Tokens) -> Iterator[np.ndarray]:
        for places in blocks(np.flatnonzero(tokens.ranks == HIDDEN), _FILLED_AT_ONCE):
            if len(places) <= ONE_BY_ONE:
                yield from self.reader.log_posteriors_one_by_one(self._events(tokens, places, False))
            else:
                events = self._events(tokens, _padded(places), False)
                yield from self.reader.log_posteriors(events)[: len(places)]

    def _nlls(self, tokens: Tokens, marked: Marks) -> Float[np.ndarray, " marked"]:
        nll = np.zeros(len(marked))
        for places in map(_padded, blocks(np.flatnonzero(marked), _SCORED_AT_ONCE)):
            nll[places] = self.reader.score(self._events(tokens, places, with_gold=True)).nll
        return nll[marked]

    def _highest_nlls(self, tokens: Tokens, marked: Marks) -> Float[np.ndarray, " marked"]:
        nll = np.zeros(len(marked))
        for places in map(_padded, blocks(np.flatnonzero(marked), _SCORED_AT_ONCE)):
            events = self._events(tokens, places, with_gold=False)
            nll[places] = self.reader.map(_highest_nll, self.reader.inputs(events), events.gold)
        return nll[marked]


def blocks(rows: np.ndarray, size: int) -> Iterator[np.ndarray]:
    return (rows[start : start + size] for start in range(0, len(rows), size))


def _highest_nll(logits: Float[Array, " targets"], gold: Array) -> Float[Array, ""]:
    return -jnp.min(jax.nn.log_softmax(logits), where=logits != -jnp.inf, initial=0)


def _padded(rows: np.ndarray) -> np.ndarray:
    """Repeats the last row up to a whole chunk, so that a batch of any size runs one compiled program."""
    return np.pad(rows, (0, max(MOST_ROWS - len(rows), 0)), mode="edge")
