"""The `low_rank` baseline: logits = log p_global + U·V, with a free row of U for each target."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from ..arithmetic import dot, takes_integers
from ..probability.posterior import ALPHA
from .base import pair_nll
from .data import smooth

PENALTIES = (1.0, 4.0, 16.0, 64.0)

_STEPS = 300


class LowRank(NamedTuple):
    logits: Float[Array, "targets contexts"]
    penalty: float
    parameters: int


@takes_integers("fit")
@partial(jax.jit, static_argnames="dim")
def fit_low_rank(
    fit: Float[Array, "targets contexts"],
    dim: int,
    penalty: float | Float[Array, ""],
    alpha: float | Float[Array, ""] = ALPHA,
) -> Float[Array, "targets contexts"]:
    """The logits that minimise the summed NLL of the pairs plus penalty·(‖U‖² + ‖V‖²)/2."""
    offset = jnp.log(smooth(fit.sum(0), alpha))[None]
    optimizer = optax.adam(optax.cosine_decay_schedule(0.1, _STEPS), b2=0.99, eps=1e-12)

    def logits(factors: tuple[Array, Array]) -> Array:
        return offset + dot(*factors)

    def loss(factors: tuple[Array, Array]) -> Array:
        return (
            pair_nll(logits(factors), fit) + penalty / 2 * optax.tree.norm(factors, squared=True) / fit.sum()
        )

    def step(_: Array, carry: tuple) -> tuple:
        updates, moments = optimizer.update(jax.grad(loss)(carry[0]), carry[1])
        return optax.apply_updates(carry[0], updates), moments

    noise = 0.1 * jax.random.normal(jax.random.key(0), (sum(fit.shape), dim), fit.dtype)
    start = noise[: len(fit)], noise[len(fit) :].T
    return logits(jax.lax.fori_loop(0, _STEPS, step, (start, optimizer.init(start)))[0])


def choose_low_rank(
    fit: Float[np.ndarray, "targets contexts"],
    dev: Float[np.ndarray, "targets contexts"],
    dim: int,
    penalties: Sequence[float] = PENALTIES,
    alpha: float = ALPHA,
) -> LowRank:
    """The fit whose penalty is best on the dev counts."""
    fits = (
        LowRank(fit_low_rank(fit, dim, penalty, alpha), penalty, dim * sum(fit.shape))
        for penalty in penalties
    )
    return min(fits, key=lambda fitted: float(pair_nll(fitted.logits, dev)))
