"""What an answer holds, and the steps that the experiments' answers share."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from treeheap_jax.evaluation.paired import student_interval
from treeheap_jax.storage.results import Row

from ...output.wording import Lead, as_float

Item = TypeVar("Item")


@dataclass(frozen=True, kw_only=True)
class Answer:
    """Names stand between backticks in its sentences."""

    question: str
    verdict: str = ""  # A word or two, if the question takes a yes or a no.
    finding: str  # With the verdict, all that a summary of several runs says about this one.
    details: Sequence[str] = ()
    split: str = "dev"  # The one that the sentences are about.
    main: Sequence[Row] = ()  # A short table, with the headline model first.
    headline: Mapping[str, Row] = field(default_factory=dict)  # By table, values that pick out its rows.
    model: str | None = None  # The headline model and its NLL on dev, for a table of several runs.
    dev_nll: float = math.nan


def verdict(*leads: Lead) -> str:
    """Whether all these leads are real. Without an interval, a lead only suggests an answer."""
    if not all(math.isfinite(lead.mean) for lead in leads):
        return "This run cannot tell."
    if any(lead.high < 0 or lead.low == lead.high == 0 for lead in leads):
        return "No."
    if any(lead.mean <= 0 and not lead.has_interval for lead in leads):
        return "It seems not."
    if any(lead.includes_zero for lead in leads):
        return "Not clearly."
    return "Yes." if all(lead.has_interval for lead in leads) else "It seems so."


def lowest(items: Iterable[Item], value: Callable[[Item], float | None]) -> Item:
    """An item whose value is undefined, as after training has diverged, comes last."""
    return min(items, key=lambda item: np.nan_to_num(as_float(value(item)), nan=math.inf))


def over_seeds(values: Iterable[float | None]) -> Lead:
    """The mean of one value for each seed, with an interval if there are several."""
    return Lead(*student_interval(np.array([as_float(value) for value in values])))


def lead_columns(lead: Lead | None) -> Row:
    return dict(zip(("lead", "low", "high"), lead or (None, None, None), strict=True))
