"""For scripts that read the rows of a results.json without pandas, as `treeheap_experiments.results`."""

import math
from collections.abc import Sequence
from typing import Any

from treeheap_jax.storage.results import Row, read_results

__all__ = ["distinct", "mean_of", "read_results", "select"]


def select(rows: Sequence[Row], **wanted: Any) -> list[Row]:
    return [row for row in rows if all(row[key] == value for key, value in wanted.items())]


def distinct(rows: Sequence[Row], key: str) -> list[Any]:
    return list(dict.fromkeys(row[key] for row in rows))


def mean_of(rows: Sequence[Row], key: str, **wanted: Any) -> float:
    """The mean of a column over the matching rows, or NaN if there is none or a value is null."""
    values = [row[key] for row in select(rows, **wanted)]
    return math.fsum(values) / len(values) if values and None not in values else math.nan
