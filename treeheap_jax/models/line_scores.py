"""The scores of a text's tokens, the record that `score` makes of each line, and their summary."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, NotRequired, TypedDict, cast

import numpy as np
from jaxtyping import Bool, Float, Int

_COUNTS = ("tokens", "scored", "rare", "unknown", "cut", "events")
# By the prefix of a mean's keys, the key of the tokens that it covers.
_MEANS = {"total_": "tokens", "": "scored", "events_": "events"}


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
    # A document has these two as well.
    bytes: NotRequired[int]
    bits_per_byte: NotRequired[float]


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

    @classmethod
    def joined(cls, parts: Sequence["TokenScores"]) -> "TokenScores":
        empty = [np.zeros(0, kind) for kind in (int, int, float, float, bool, bool, bool, bool)]
        return cls(*map(np.concatenate, zip(empty, *parts, strict=True)))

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


def summarize_scores(scores: Iterable[LineScore]) -> dict[str, int | float | None]:
    """Adds up the lines' counts, and gives the `coverage` and the mean NLL of scored tokens and of events.

    `total_nll`, `total_low` and `total_high` are of the mean over all tokens.
    `low` and `high` are a 95% interval that takes the lines as independent. What is undefined is None.
    """
    totals: Counter[str] = Counter(dict.fromkeys(("lines", *_COUNTS), 0))
    moments = np.zeros((len(_MEANS), 3, 3))  # Sums of products, so that memory does not grow with the lines.
    for score in cast("Iterable[dict[str, Any]]", scores):
        totals.update({name: score[name] for name in _COUNTS}, lines=1)
        sums = np.array([(score[f"{prefix}nll"], score[n], score[n] > 0) for prefix, n in _MEANS.items()])
        moments += sums[:, :, None] * sums[:, None]
    summary = {**totals, "coverage": totals["scored"] / totals["tokens"] if totals["tokens"] else None}
    for prefix, of_mean in zip(_MEANS, moments, strict=True):
        summary |= zip((f"{prefix}nll", f"{prefix}low", f"{prefix}high"), _mean(of_mean), strict=True)
    return summary


def _mean(moments: Float[np.ndarray, "3 3"]) -> tuple[float | None, float | None, float | None]:
    """Returns a token's mean NLL and the delta method's 95% interval. These need a token, and two lines.

    `moments` sums the outer product of (NLL, tokens, 1) over the lines that have a token.
    """
    from scipy import special  # It is slow to import, and filling a gap does not need it.

    nll, tokens, lines = moments[2].tolist()
    if lines < 2:
        return nll / tokens if tokens else None, None, None
    residual = np.array([1, -(mean := nll / tokens), 0])
    error = math.sqrt(max(residual @ moments @ residual, 0) * lines / (lines - 1)) / tokens
    half = float(special.stdtrit(lines - 1, 0.975)) * error
    return mean, max(mean - half, 0.0), mean + half
