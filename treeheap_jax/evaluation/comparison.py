"""Paired intervals for the difference between two readers' measures on the same events."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray

from .bootstrap import sharded_bootstrap
from .measures import ECE_BINS, Scores, confidence_bin

MEASURES = ("nll", "entropy", "top1", "ece")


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
    hits = [np.asarray(side.in_top(1)) for side in (scores, against)]
    gaps = [
        np.eye(ECE_BINS, dtype=np.float32)[confidence_bin(side.confidence)] * (side.confidence - hit)[:, None]
        for side, hit in zip((scores, against), hits, strict=True)
    ]
    values = np.column_stack(
        [against.nll - scores.nll, against.entropy - scores.entropy, hits[0] - hits[1], *gaps]
    )
    interval = sharded_bootstrap(key, values, lines, resamples, combine=_measures)
    return {measure: interval.at(i) for i, measure in enumerate(MEASURES)}


def _measures(means: Array) -> Array:
    own, other = jnp.abs(means[3:]).reshape(2, ECE_BINS).sum(1)
    return jnp.append(means[:3], other - own)
