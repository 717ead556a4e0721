"""The scores of a text's tokens, the record that `score` makes of each line, and their summary."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple, NotRequired, TypedDict

import numpy as np
from jaxtyping import Bool, Float, Int

_COUNTS = ("tokens", "scored", "rare", "unknown", "cut", "events")


class TokenScore(TypedDict):
    token: str
    nll: float | None  # None if it is not scored.
    total_nll: float  # Its part of the line's `total_nll`.
    event: bool


class LineScore(TypedDict):
    """`tokens` is the sum of `scored`, `rare`, `unknown` and `cut`.

    In `total_nll`, a token that is not scored costs as much as the least likely target would in its place.
    A token that stands for several unknown characters costs that for each of them.
    """

    line: int  # From 1.
    tokens: int
    total_nll: float  # The sum over all tokens.
    scored: int
    nll: float  # The sum over the scored tokens.
    rare: int  # They are not among the model's targets.
    unknown: int  # Characters or words that the tokenizer lacks.
    cut: int  # They lie past `max_tokens`.
    events: int  # Scored tokens with as many contexts as the run's events.
    events_nll: float
    per_token: NotRequired[list[TokenScore]]


class TokenScores(NamedTuple):
    """The tokens of a batch of lines, end to end. The fields mean what they do in a `LineScore`."""

    rank: Int[np.ndarray, " tokens"]
    line: Int[np.ndarray, " tokens"]
    nll: Float[np.ndarray, " tokens"]  # It is 0 where a token is not scored.
    total_nll: Float[np.ndarray, " tokens"]
    scored: Bool[np.ndarray, " tokens"]
    unknown: Bool[np.ndarray, " tokens"]
    cut: Bool[np.ndarray, " tokens"]
    event: Bool[np.ndarray, " tokens"]

    def take(self, kept: slice | np.ndarray) -> "TokenScores":
        return TokenScores(*(field[kept] for field in self))

    def record(self, number: int, names: Sequence[str] | None) -> LineScore:
        """Adds the tokens up as one line. Given their `names` by rank, it also lists them."""
        record: LineScore = {
            "line": number,
            "tokens": len(self.rank),
            "total_nll": float(self.total_nll.sum()),
            "scored": int(self.scored.sum()),
            "nll": float(self.nll[self.scored].sum()),
            "rare": int((~self.scored & ~self.unknown & ~self.cut).sum()),
            "unknown": int(self.unknown.sum()),
            "cut": int(self.cut.sum()),
            "events": int(self.event.sum()),
            "events_nll": float(self.nll[self.event].sum()),
        }
        if names:
            columns = (self.rank, self.nll, self.total_nll, self.scored, self.event)
            record["per_token"] = [
                TokenScore(token=names[rank], nll=nll if scored else None, total_nll=total_nll, event=event)
                for rank, nll, total_nll, scored, event in zip(*map(np.ndarray.tolist, columns), strict=True)
            ]
        return record


class _MeanByLine:
    """Estimates a token's NLL as a ratio of two sums over lines, in constant memory."""

    def __init__(self) -> None:
        self._lines = self._tokens = self._tokens_squared = 0
        self._nll = self._nll_squared = self._products = 0.0

    def add(self, nll: float, tokens: int) -> None:
        self._lines += tokens > 0
        self._tokens += tokens
        self._tokens_squared += tokens**2
        self._nll += nll
        self._nll_squared += nll**2
        self._products += nll * tokens

    def bounds(self) -> tuple[float | None, float | None, float | None]:
        """Returns the mean and the delta method's 95% interval. These need a token, and two lines."""
        mean = self._nll / self._tokens if self._tokens else None
        if mean is None or self._lines < 2:
            return mean, None, None
        residuals = self._nll_squared - 2 * mean * self._products + mean**2 * self._tokens_squared
        error = math.sqrt(max(residuals, 0) * self._lines / (self._lines - 1)) / self._tokens
        from scipy import special  # It is slow to import, and filling a gap does not need it.

        half = float(special.stdtrit(self._lines - 1, 0.975)) * error
        return mean, max(mean - half, 0.0), mean + half


def summarize_scores(scores: Iterable[LineScore]) -> dict[str, int | float | None]:
    """Adds up the lines' counts, and gives the `coverage` and the mean NLL of scored tokens and of events.

    `total_nll`, `total_low` and `total_high` are of the mean over all tokens.
    `low` and `high` are a 95% interval that takes the lines as independent. What is undefined is None.
    """
    totals: Counter[str] = Counter(dict.fromkeys(("lines", *_COUNTS), 0))
    of_all, of_tokens, of_events = _MeanByLine(), _MeanByLine(), _MeanByLine()
    for score in scores:
        totals.update({name: score[name] for name in _COUNTS}, lines=1)  # type: ignore[literal-required]
        of_all.add(score["total_nll"], score["tokens"])
        of_tokens.add(score["nll"], score["scored"])
        of_events.add(score["events_nll"], score["events"])
    return {
        **totals,
        "coverage": totals["scored"] / totals["tokens"] if totals["tokens"] else None,
        **dict(zip(("total_nll", "total_low", "total_high"), of_all.bounds(), strict=True)),
        **dict(zip(("nll", "low", "high"), of_tokens.bounds(), strict=True)),
        **dict(zip(("events_nll", "events_low", "events_high"), of_events.bounds(), strict=True)),
    }
