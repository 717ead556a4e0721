"""Fits the baselines that a codec is compared with: `low_rank`, `smoothed`, and READ with free roots."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float
from scipy import optimize

from ..arithmetic import dot
from ..probability.posterior import ALPHA
from .base import COARSE_WEIGHT, Codec, Frame, pair_nll, smooth

PENALTIES = (1.0, 4.0, 16.0, 64.0)

_LOW_RANK_STEPS = 300
_LOG_STRENGTHS = (np.log(1e-2), np.log(1e8))


class LowRank(NamedTuple):
    """Holds the logits log p_global + U·V of the `low_rank` baseline. Each target has a free row of U."""

    logits: Float[Array, "targets contexts"]
    penalty: float
    parameters: int


@partial(jax.jit, static_argnames="dim")
def fit_low_rank(
    fit: Float[Array, "targets contexts"],
    dim: int,
    penalty: float | Float[Array, ""],
    alpha: float | Float[Array, ""] = ALPHA,
) -> Float[Array, "targets contexts"]:
    """Returns the logits log background + UV that minimise the pairs' NLL + penalty·(‖U‖² + ‖V‖²)/2."""
    offset = jnp.log(smooth(fit.sum(0), alpha))[None]
    optimizer = optax.adam(optax.cosine_decay_schedule(0.1, _LOW_RANK_STEPS), b2=0.99, eps=1e-12)

    def loss(factors: tuple[Array, Array]) -> Array:
        size = optax.tree.norm(factors, squared=True)
        return pair_nll(offset + dot(*factors), fit) + penalty / 2 * size / fit.sum()

    def step(_: Array, carry: tuple) -> tuple:
        updates, moments = optimizer.update(jax.grad(loss)(carry[0]), carry[1])
        return optax.apply_updates(carry[0], updates), moments

    noise = 0.1 * jax.random.normal(jax.random.key(0), (sum(fit.shape), dim), fit.dtype)
    start = noise[: len(fit)], noise[len(fit) :].T
    return offset + dot(*jax.lax.fori_loop(0, _LOW_RANK_STEPS, step, (start, optimizer.init(start)))[0])


def choose_low_rank(
    fit: Float[np.ndarray, "targets contexts"],
    dev: Float[np.ndarray, "targets contexts"],
    dim: int,
    penalties: Sequence[float] = PENALTIES,
    alpha: float = ALPHA,
) -> LowRank:
    """Fits `low_rank` with each penalty, and returns the fit with the lowest dev NLL."""
    fits = (
        LowRank(fit_low_rank(fit, dim, penalty, alpha), penalty, dim * sum(fit.shape))
        for penalty in penalties
    )
    return min(fits, key=lambda fitted: float(pair_nll(fitted.logits, dev)))


def choose_smoothing(
    fit: Float[np.ndarray, "targets contexts"],
    dev: Float[np.ndarray, "targets contexts"],
    alpha: float = ALPHA,
) -> tuple[Float[np.ndarray, "targets contexts"], float]:
    """Returns log (n(t, c) + s·p_global(c)) / (n(t) + s), and the strength s that is best on dev."""
    counts, background = fit.astype(np.float64), np.asarray(smooth(fit.sum(0), alpha), np.float64)

    def log_p(strength: float) -> np.ndarray:
        return np.log((counts + strength * background) / (counts.sum(1, keepdims=True) + strength))

    best = optimize.minimize_scalar(lambda x: -(dev * log_p(np.exp(x))).sum(), bounds=_LOG_STRENGTHS)
    strength = float(np.exp(best.x))
    return log_p(strength).astype(np.float32), strength


class FreeRoots(Codec):
    """Replaces an arm's FOLD by a learned root for each target, which shows the best that its READ can do.

    Each input is a one-hot row that names a target.
    """

    inner: Codec | None = None
    coarse_weight: float = COARSE_WEIGHT

    @nn.compact
    def fold(self, p: Float[Array, "rows targets"], frame: Frame) -> Float[Array, "rows dim"]:
        roots = self.param("roots", nn.initializers.normal(0.1), (p.shape[1], self.dim), jnp.float32)
        return dot(p, roots)

    def read_levels(self, roots: Float[Array, "targets dim"], frame: Frame) -> list[Array]:
        assert self.inner is not None
        return self.inner.read_levels(roots, frame)

    def __call__(self, p: Float[Array, "rows targets"], frame: Frame) -> Float[Array, "rows contexts"]:
        return self.read(self.fold(p, frame), frame)


def free_roots(codec: Codec) -> FreeRoots:
    """Returns a codec with the same READ, and a learned root for each target in place of FOLD."""
    return FreeRoots(codec.dim, codec.contexts, codec.multiscale, codec, codec.coarse_weight)
