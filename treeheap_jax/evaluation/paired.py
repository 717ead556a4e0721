"""Compares two models on the same events, with 95% intervals over the lines or over the seeds."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray
from scipy import special

from .bootstrap import Bounds, Units, bootstrap, sharded_bootstrap
from .measures import ECE_BINS, Scores, confidence_bin

MEASURES = ("nll", "entropy", "top1", "ece")

_STATISTICS = 3 + 2 * ECE_BINS
_MOST_VALUES = 1 << 24


class Comparison(dict[str, Any]):
    """How much better a model is than a rival, with a 95% interval. A positive `mean` is better.

    It is a row of a table: the labels that say what was compared, then `mean`, `low` and `high`.
    Each column is also an attribute.

    >>> row = Comparison.of((0.2, 0.1, 0.3), model="tree", against="lstm")
    >>> row.low, list(row)
    (0.1, ['model', 'against', 'mean', 'low', 'high'])
    """

    @classmethod
    def of(cls, bounds: Bounds, over_seeds: tuple[float, float] | None = None, **labels: Any) -> "Comparison":
        """Makes a row. `over_seeds` adds a second interval, as `seeds_low` and `seeds_high`."""
        row = cls(labels, mean=bounds[0], low=bounds[1], high=bounds[2])
        if over_seeds is not None:
            row["seeds_low"], row["seeds_high"] = over_seeds
        return row

    def __getattr__(self, column: str) -> Any:
        if column not in self:
            raise AttributeError(f"This comparison has no {column!r}. It has {', '.join(self)}.")
        return self[column]


def by_line(
    key: PRNGKeyArray,
    differences: Float[np.ndarray, " events"],
    weights: Float[np.ndarray, " events"],
    lines: Int[np.ndarray, " events"],
    resamples: int,
) -> Bounds:
    """Returns the weighted mean, with an interval from resampling whole lines. One line gives NaN ends."""
    mean, line = float(np.average(differences, weights=weights)), np.unique(lines, return_inverse=True)[1]
    if not line.any():
        return mean, math.nan, math.nan
    sums, sizes = (np.bincount(line, values) for values in (weights * (differences - mean), weights))
    units = Units(*(np.asarray(field, np.float32) for field in ([0], sums[:, None], sizes)))  # type: ignore[arg-type]
    ((_, low, high),) = bootstrap(key, jax.device_put(units), resamples).bounds()
    return mean, mean + low, mean + high


def over_seeds(first: Mapping[int | None, float], second: Mapping[int | None, float]) -> Bounds:
    """Returns the mean of `first` minus that of `second`, from a value for each seed.

    Equal seeds are paired. Other seeds get Welch's interval. A side with one seed is taken to vary as
    much as the other, and one that has no seed, like a reader, as fixed.
    """
    if first.keys() == second.keys():
        return student_interval(np.array([first[seed] - second[seed] for seed in first]))
    ours, theirs = (np.array(list(side.values())) for side in (first, second))
    if min(len(ours), len(theirs)) == 1:
        mean, _, high = student_interval(ours - theirs)
        widening = 1 if None in {*first, *second} else math.sqrt(1 + max(len(ours), len(theirs)))
        return mean, mean - widening * (high - mean), mean + widening * (high - mean)
    mean = float(ours.mean() - theirs.mean())
    variances = np.array([side.var(ddof=1) / len(side) for side in (ours, theirs)])
    if not variances.any():
        return mean, mean, mean
    freedom = variances.sum() ** 2 / (variances**2 / [len(ours) - 1, len(theirs) - 1]).sum()
    half = float(special.stdtrit(freedom, 0.975) * math.sqrt(variances.sum()))
    return mean, mean - half, mean + half


def student_interval(differences: Float[np.ndarray, " seeds"]) -> Bounds:
    """Returns Student's interval, as a bootstrap of a few seeds is too narrow. One seed gives NaN ends."""
    mean, seeds = float(differences.mean()), len(differences)
    if seeds == 1:
        return mean, math.nan, math.nan
    half = float(special.stdtrit(seeds - 1, 0.975) * differences.std(ddof=1) / math.sqrt(seeds))
    return mean, mean - half, mean + half


def improvements(
    key: PRNGKeyArray, pairs: Sequence[Sequence[Scores]], lines: Int[np.ndarray, " events"], resamples: int
) -> Iterator[dict[str, Bounds]]:
    """Yields by measure how much better each pair's first is, with an interval from resampling whole lines.

    Better means a higher top-1, and a lower value of the others. ECE is computed anew in each resample.
    Several pairs share one draw of the resamples.
    """
    at_once = max(1, min(len(pairs), _MOST_VALUES // (max(len(lines), resamples) * _STATISTICS)))
    for start in range(0, len(pairs), at_once):
        some = pairs[start : start + at_once]
        values = np.zeros((len(lines), at_once, _STATISTICS), np.result_type(some[0][0].nll, np.float32))
        for number, pair in enumerate(some):
            values[:, number] = _values(*pair)
        interval = sharded_bootstrap(key, values.reshape(len(lines), -1), lines, resamples, combine=_measures)
        bounds = iter(interval.bounds())
        yield from ({measure: next(bounds) for measure in MEASURES} for _ in some)


def _values(scores: Scores, against: Scores) -> Float[np.ndarray, "events statistics"]:
    hits = [np.asarray(side.in_top(1)) for side in (scores, against)]
    gaps = [
        np.eye(ECE_BINS, dtype=np.float32)[confidence_bin(side.confidence)] * (side.confidence - hit)[:, None]
        for side, hit in zip((scores, against), hits, strict=True)
    ]
    return np.column_stack(
        [against.nll - scores.nll, against.entropy - scores.entropy, hits[0] - hits[1], *gaps]
    )


def _measures(means: Array) -> Array:
    by_pair = means.reshape(-1, _STATISTICS)
    ece, rival_ece = jnp.abs(by_pair[:, 3:]).reshape(-1, 2, ECE_BINS).sum(2).T
    return jnp.column_stack([by_pair[:, :3], rival_ece - ece]).ravel()
