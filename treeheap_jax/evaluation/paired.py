"""95% intervals for the difference between two models: over the lines that scored them, and over seeds."""

import math
from collections.abc import Mapping

import jax
import numpy as np
from jaxtyping import Float, Int, PRNGKeyArray
from scipy import stats

from .bootstrap import Interval, Units, bootstrap

Bounds = tuple[float, float, float]  # The mean, and the interval's ends.


def by_line(
    key: PRNGKeyArray,
    differences: Float[np.ndarray, " events"],
    weights: Float[np.ndarray, " events"],
    lines: Int[np.ndarray, " events"],
    resamples: int,
) -> Bounds:
    """The weighted mean, with a percentile interval from resampling whole lines. One line gives NaN ends."""
    mean, line = float(np.average(differences, weights=weights)), np.unique(lines, return_inverse=True)[1]
    if not line.any():
        return mean, math.nan, math.nan
    sums, sizes = (np.bincount(line, values) for values in (weights * (differences - mean), weights))
    units = Units(*(np.asarray(field, np.float32) for field in ([0], sums[:, None], sizes)))  # type: ignore[arg-type]
    around: Interval = bootstrap(key, jax.device_put(units), resamples)
    return mean, mean + float(around.low[0]), mean + float(around.high[0])


def over_seeds(own: Mapping[int | None, float], other: Mapping[int | None, float]) -> Bounds:
    """The mean of `own` minus that of `other`, from a value for each seed.

    Equal seeds are paired. Other seeds get Welch's interval. A side with one seed is taken to vary as
    much as the other, and one that has no seed, like a reader, as fixed.
    """
    if own.keys() == other.keys():
        return student_interval(np.array([own[seed] - other[seed] for seed in own]))
    ours, theirs = (np.array(list(side.values())) for side in (own, other))
    if min(len(ours), len(theirs)) == 1:
        mean, _, high = student_interval(ours - theirs)
        widening = 1 if None in {*own, *other} else math.sqrt(1 + max(len(ours), len(theirs)))
        return mean, mean - widening * (high - mean), mean + widening * (high - mean)
    mean = float(ours.mean() - theirs.mean())
    variances = np.array([side.var(ddof=1) / len(side) for side in (ours, theirs)])
    if not variances.any():
        return mean, mean, mean
    freedom = variances.sum() ** 2 / (variances**2 / [len(ours) - 1, len(theirs) - 1]).sum()
    half = float(stats.t.ppf(0.975, freedom) * math.sqrt(variances.sum()))
    return mean, mean - half, mean + half


def student_interval(differences: Float[np.ndarray, " seeds"]) -> Bounds:
    """Student's t, since a bootstrap of a few seeds would be too narrow. One seed gives NaN ends."""
    mean, seeds = float(differences.mean()), len(differences)
    if seeds == 1:
        return mean, math.nan, math.nan
    half = float(stats.t.ppf(0.975, seeds - 1) * differences.std(ddof=1) / math.sqrt(seeds))
    return mean, mean - half, mean + half
