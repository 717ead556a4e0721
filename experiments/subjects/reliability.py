"""Tabulates and draws whether a model is right as often as it expects."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from treeheap_jax.evaluation import measures

COLUMNS = ("bin", "events", "confidence", "top1")
_FEWEST_SHOWN = 20  # Events in a bin of a reliability diagram.
AXES = "probability of the first choice", "share that is right"
CAPTION = (
    "Guesses are sorted into ranges by the probability of their first choice, and each point shows how often "
    "that choice was right. On the dotted diagonal a model is right as often as it expects, and below it the "
    f"model is overconfident. Ranges with fewer than {_FEWEST_SHOWN} guesses are left out."
)


def rows(scores: measures.Scores) -> Iterator[tuple[int, int, Any, Any]]:
    """Yields a row of `COLUMNS` for each bin of confidence that has events."""
    for number, (events, confidence, hits) in enumerate(np.asarray(measures.reliability(scores)).T):
        if events:
            yield number, int(events), confidence / events, hits / events


def shown(table: pd.DataFrame, split: str) -> pd.DataFrame:
    """Returns the split's bins that have enough events to be drawn."""
    return table[(table.split == split) & (table.events >= _FEWEST_SHOWN)]


def diagonal(axes: Axes) -> None:
    axes.plot([0, 1], [0, 1], color="grey", linestyle=":", label="as often right as expected")
