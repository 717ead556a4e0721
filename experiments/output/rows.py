"""Selects and averages the rows of a stored table."""

import math
from collections.abc import Sequence
from typing import Any

from treeheap_jax.storage.results import Row


def select(rows: Sequence[Row], **wanted: Any) -> list[Row]:
    return [row for row in rows if all(row[key] == value for key, value in wanted.items())]


def distinct(rows: Sequence[Row], key: str) -> list[Any]:
    return list(dict.fromkeys(row[key] for row in rows))


def mean_of(rows: Sequence[Row], key: str, **wanted: Any) -> float:
    """Averages a column over the matching rows. Gives NaN if none matches, or if a value is null."""
    values = [row[key] for row in select(rows, **wanted)]
    return math.fsum(values) / len(values) if values and None not in values else math.nan
