"""What a codec sees: fit, dev and test counts, smoothed distributions, and leaf features."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ..arithmetic import safe_log, safe_sqrt, takes_integers
from ..probability.posterior import ALPHA

SPLIT_SEED = 20260924
FIT_SHARE = 0.8


class CodecData(NamedTuple):
    fit: Float[np.ndarray, "targets contexts"]
    dev: Float[np.ndarray, "targets contexts"]
    test: Float[np.ndarray, "targets contexts"]


class Frame(NamedTuple):
    """All that the targets share: the background, and the scale of the four leaf features."""

    background: Float[Array, " contexts"]
    mean: Float[Array, "4"]
    deviation: Float[Array, "4"]


def split_counts(
    training: Int[np.ndarray, "targets contexts"],
    heldout: Int[np.ndarray, "targets contexts"],
    seed: int | list[int] = SPLIT_SEED,
    fit_share: float = FIT_SHARE,
) -> CodecData:
    """Thins the training counts binomially into fit and dev. The held-out counts are the test."""
    fit = np.random.default_rng(seed).binomial(training, fit_share)
    return CodecData(*(counts.astype(np.float32) for counts in (fit, training - fit, heldout)))


@takes_integers("counts")
@jax.jit
def smooth(
    counts: Float[Array, "*targets contexts"], alpha: float | Float[Array, ""] = ALPHA
) -> Float[Array, "*targets contexts"]:
    """p(c | t), with α added to every count."""
    return (counts + alpha) / (counts + alpha).sum(-1, keepdims=True)


@jax.jit
def raw_features(
    p: Float[Array, "targets contexts"], background: Float[Array, " contexts"]
) -> Float[Array, "4 targets contexts"]:
    """√p and log p, then the residuals log p − log p_global and sign(Δ)·√|Δ| with Δ = p − p_global."""
    delta = p - background[None]
    residual = safe_log(p) - safe_log(background)[None]
    return jnp.stack([safe_sqrt(p), safe_log(p), residual, jnp.sign(delta) * safe_sqrt(jnp.abs(delta))])


@takes_integers("fit")
@jax.jit
def make_frame(fit: Float[Array, "targets contexts"], alpha: float | Float[Array, ""] = ALPHA) -> Frame:
    """The background p_global of the fit counts, and each feature's mean and spread over the whole table."""
    background = smooth(fit.sum(0), alpha)
    features = raw_features(smooth(fit, alpha), background)
    return Frame(background, features.mean((1, 2)), jnp.maximum(features.std((1, 2)), 1e-6))
