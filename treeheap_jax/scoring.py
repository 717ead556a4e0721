"""Scores many events under one table of conditionals, sharing the work between equal events."""

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from .errors import InputError
from .measures import Scores, score
from .posterior import log_joint
from .sharding import chunk_rows, map_rows

_GOLDS_PER_GROUP = 8


def score_events(
    log_prior: Float[Array | np.ndarray, " targets"],
    log_conditionals: Float[Array | np.ndarray, "bins targets"],
    bins: Int[np.ndarray, "events seen"],
    gold: Int[np.ndarray, " events"],
) -> Scores:
    """`measures.score` of each event's posterior, in bounded memory.

    Events with the same multiset of bins share a posterior, and with the same gold also a rank.
    """
    size, targets = log_conditionals.shape
    if bins.min() < 0 or bins.max() >= size or gold.min() < 0 or gold.max() >= targets:
        raise InputError(f"Bins must lie in 0..{size - 1} and gold targets in 0..{targets - 1}.")
    bins = np.sort(bins, axis=1)
    multiset = np.zeros(len(gold), np.int64)
    for column in bins.T:
        multiset = np.unique(multiset * size + column, return_inverse=True)[1]
    _, example, case_of_event = np.unique(multiset * targets + gold, return_index=True, return_inverse=True)

    # Distinct cases are now sorted by multiset. Each group takes up to `width` of one multiset's golds.
    cases = np.bincount(multiset[example])
    width = _GOLDS_PER_GROUP if cases.mean() >= 2 else 1
    place = np.arange(len(example)) - np.repeat(np.cumsum(cases) - cases, cases)
    group, slot = np.cumsum(place % width == 0) - 1, place % width
    golds = np.zeros((group[-1] + 1, width), np.int32)
    golds[group, slot] = gold[example]
    rows = (bins[example[slot == 0]].astype(np.int32), golds)
    scores = map_rows(_score_group, (log_prior, log_conditionals), rows, chunk_rows(targets))
    return jax.tree.map(lambda field: field[group, slot][case_of_event], scores)


def _score_group(tables: tuple[Array, Array], group: tuple[Array, Array]) -> Scores:
    bins, golds = group
    return score(log_joint(*tables, bins), golds)
