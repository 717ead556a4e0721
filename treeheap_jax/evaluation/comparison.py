"""Paired intervals for the difference between two readers' measures on the same events."""

from collections.abc import Iterator, Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from .bootstrap import sharded_bootstrap
from .measures import ECE_BINS, Scores, confidence_bin

MEASURES = ("nll", "entropy", "top1", "ece")

_STATISTICS = 3 + 2 * ECE_BINS
_MOST_VALUES = 1 << 24


def improvements(
    key: PRNGKeyArray,
    scores: Scores,
    against: Scores,
    lines: Int[np.ndarray, " events"],
    resamples: int = 1000,
) -> dict[str, dict[str, float]]:
    """By measure, how much better `scores` is, with a 95% interval from resampling whole lines.

    Better means a higher top-1, and a lower value of the others. ECE is computed anew in each resample.
    """
    return next(improvements_of_pairs(key, [(scores, against)], lines, resamples))


def improvements_of_pairs(
    key: PRNGKeyArray,
    pairs: Sequence[tuple[Scores, Scores]],
    lines: Int[np.ndarray, " events"],
    resamples: int,
) -> Iterator[dict[str, dict[str, float]]]:
    """`improvements` of each pair. Their resamples are the same, so several pairs draw them once."""
    at_once = max(1, min(len(pairs), _MOST_VALUES // (max(len(lines), resamples) * _STATISTICS)))
    for start in range(0, len(pairs), at_once):
        some = pairs[start : start + at_once]
        values = np.zeros((len(lines), at_once, _STATISTICS), np.result_type(some[0][0].nll, np.float32))
        for number, pair in enumerate(some):
            values[:, number] = _values(*pair)
        interval = sharded_bootstrap(key, values.reshape(len(lines), -1), lines, resamples, combine=_measures)
        for number in range(len(some)):
            yield {measure: interval.at(number * len(MEASURES) + i) for i, measure in enumerate(MEASURES)}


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
    own, other = jnp.abs(by_pair[:, 3:]).reshape(-1, 2, ECE_BINS).sum(2).T
    return jnp.column_stack([by_pair[:, :3], other - own]).ravel()
