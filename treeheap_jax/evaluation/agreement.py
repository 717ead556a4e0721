"""Measures how well a grouping of items agrees with their labels."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Int, Shaped


class Agreement(NamedTuple):
    purity: float  # The share of items that have their group's commonest label.
    v_measure: float  # The mutual information over the mean of the two entropies.
    adjusted_mutual_information: float  # The same, on a scale that has chance at 0.
    adjusted_rand: float  # The agreement on which pairs belong together, on such a scale.


def agreement(groups: Shaped[np.ndarray, " items"], labels: Shaped[np.ndarray, " items"]) -> Agreement:
    """Compares two partitions of the same items. Equal ones get 1 in every measure."""
    from scipy import stats  # It is slow to import.

    table = stats.contingency.crosstab(groups, labels).count
    items, rows, columns, cells = table.sum(), table.sum(1), table.sum(0), table[table > 0]
    if len(cells) == len(rows) == len(columns):
        return Agreement(1.0, 1.0, 1.0, 1.0)
    entropy = (stats.entropy(rows) + stats.entropy(columns)) / 2
    information = 2 * entropy - stats.entropy(cells)
    by_chance = 0.0  # The mean information of all tables with these margins.
    for row, times in zip(*np.unique(rows, return_counts=True), strict=True):
        cell, column = np.meshgrid(np.arange(1, row + 1), columns)
        terms = cell / items * np.log(items * cell / (row * column))
        by_chance += times * (terms * stats.hypergeom.pmf(cell, items, row, column)).sum()
    expected_pairs = _pairs(rows) * _pairs(columns) / _pairs(np.array([items]))
    return Agreement(
        float(table.max(1).sum() / items),
        float(information / entropy),
        float((information - by_chance) / (entropy - by_chance)),
        float((_pairs(cells) - expected_pairs) / ((_pairs(rows) + _pairs(columns)) / 2 - expected_pairs)),
    )


def _pairs(sizes: Int[np.ndarray, " groups"]) -> float:
    return float((sizes * (sizes - 1.0)).sum() / 2)
