"""Words measured numbers as parts of sentences, which stay true whichever way a result falls."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple


def as_float(value: float | None) -> float:
    """Returns NaN for None, which results.json holds in place of a number that is not finite."""
    return math.nan if value is None else value


def number(value: float | None, decimals: int = 3) -> str:
    """Formats a value. If it would round to zero, it keeps one digit, so that its sign can be seen."""
    if value is None or not math.isfinite(value):
        return "undefined"
    return f"{value:.1g}" if 0 < abs(value) < 10**-decimals else f"{value + 0.0:.{decimals}f}"


def percent(share: float | None, decimals: int = 0) -> str:
    return "undefined" if share is None or not math.isfinite(share) else f"{share:.{decimals}%}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: Iterable[str]) -> str:
    *first, last = items
    return f"{', '.join(first)} and {last}" if first else last


def claim_needs(least: float = 0.0, interval: bool = True, better: str = "lower") -> str:
    """Words what a claim asks of a lead: its direction, its size, and whether an interval must back it."""
    size = f"at least {least} " if least else ""
    return f"The claim needs it {size}{better}{', with an interval that excludes zero' * interval}."


class Lead(NamedTuple):
    """How much better one model is than another, with a 95% interval if there is one. Positive is better."""

    mean: float
    low: float = math.nan
    high: float = math.nan

    @classmethod
    def of(cls, row: Mapping[str, Any], mean: str = "mean", low: str = "low", high: str = "high") -> "Lead":
        return cls(as_float(row[mean]), as_float(row.get(low)), as_float(row.get(high)))

    @property
    def has_interval(self) -> bool:
        return math.isfinite(self.low) and math.isfinite(self.high)

    @property
    def includes_zero(self) -> bool:
        return self.low <= 0 <= self.high

    def reversed(self) -> "Lead":
        """Returns the other model's lead."""
        return Lead(-self.mean, -self.high, -self.low)

    def figures(self, decimals: int = 3) -> str:
        mean, low, high = (number(value, decimals) for value in self)
        return f"{mean} [{low}, {high}]" if self.has_interval else mean

    def than(self, other: str, better: str = "lower", decimals: int = 3) -> str:
        """Words what follows "its NLL is". `better` says whether "lower" or "higher" is good.

        >>> Lead(-0.03, -0.05, -0.01).than("the prior's")
        "0.030 [0.010, 0.050] higher than the prior's"
        """
        worse = "higher" if better == "lower" else "lower"
        if not math.isfinite(self.mean):
            return f"not known to be {better} or {worse} than {other}, since one of the two is undefined"
        if self.mean == 0 and not (self.has_interval and self.low < self.high):
            return f"the same as {other}"
        size, direction = (self, better) if self.mean >= 0 else (self.reversed(), worse)
        doubt = " (the interval includes zero)" if self.includes_zero else ""
        return f"{size.figures(decimals)} {direction} than {other}{doubt}"
