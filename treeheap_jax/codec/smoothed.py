"""The `smoothed` baseline: each target's counts, smoothed toward the background as far as suits dev."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import optimize

from ..probability.posterior import ALPHA
from .data import smooth

_LOG_STRENGTHS = (np.log(1e-2), np.log(1e8))


class Smoothed(NamedTuple):
    logits: Float[np.ndarray, "targets contexts"]
    strength: float  # The pseudo-counts that each target gets from the background.


def choose_smoothing(
    fit: Float[np.ndarray, "targets contexts"],
    dev: Float[np.ndarray, "targets contexts"],
    alpha: float = ALPHA,
) -> Smoothed:
    """p(c | t) = (n(t, c) + s·p_global(c)) / (n(t) + s), with the strength s that has the lowest dev NLL."""
    counts, background = fit.astype(np.float64), np.asarray(smooth(fit.sum(0), alpha), np.float64)

    def log_p(strength: float) -> np.ndarray:
        return np.log((counts + strength * background) / (counts.sum(1, keepdims=True) + strength))

    best = optimize.minimize_scalar(lambda x: -(dev * log_p(np.exp(x))).sum(), bounds=_LOG_STRENGTHS)
    strength = float(np.exp(best.x))
    return Smoothed(log_p(strength).astype(np.float32), strength)
