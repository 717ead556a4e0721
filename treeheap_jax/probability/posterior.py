"""Computes the posterior of a masked token from the bins of its contexts. Every function is pure."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ..arithmetic import dot, nan_if_any_outside, takes_integers
from ..errors import InputError

ALPHA = 0.05
SMOOTHINGS = ("leaf", "scale")


@takes_integers("counts")
@jax.jit
def log_prior(counts: Float[Array, "targets bins"]) -> Float[Array, " targets"]:
    """Returns the targets' log prior, where π(t) ∝ max(Σ_b n(t, b), 1)."""
    totals = jnp.maximum(counts.sum(-1), 1)
    return jnp.log(totals / totals.sum())


@takes_integers("counts")
@partial(jax.jit, static_argnames="size")
def bin_counts(
    counts: Float[Array, "targets contexts"], bins: Int[Array, " contexts"], size: int
) -> Float[Array, "targets {size}"]:
    """Adds up the counts of the contexts in each bin, differentiably. A bin outside 0..size-1 gives NaN.

    For exact sums of integers, use `data.counts.pool_counts`.
    """
    return dot(counts, jax.nn.one_hot(bins, size, dtype=counts.dtype)) + nan_if_any_outside(bins, size)


@takes_integers("leaves")
@partial(jax.jit, static_argnames="size")
def coarsen(leaves: Float[Array, "*batch leaves"], size: int) -> Float[Array, "*batch {size}"]:
    """Adds up neighbouring leaves into `size` bins of equal width."""
    if leaves.shape[-1] % size:
        raise InputError(f"{leaves.shape[-1]} leaves do not divide into {size} bins.")
    return leaves.reshape(*leaves.shape[:-1], size, -1).sum(-1)


@takes_integers("leaf_counts")
@partial(jax.jit, static_argnames=("size", "smoothing"))
def log_conditionals(
    leaf_counts: Float[Array, "targets leaves"],
    size: int | None = None,
    alpha: float | Float[Array, ""] = ALPHA,
    smoothing: str = "leaf",
) -> Float[Array, "bins targets"]:
    """Returns log p_K(b | t) = log (n_K(t, b) + α_K) / (Σ_j n_K(t, j) + K·α_K), with a row for each bin.

    K is `size`, or the number of leaves. With `leaf` smoothing α_K = α·leaves/K, so that a parent is
    the sum of its leaves. With `scale` it is α at every K.
    """
    if smoothing not in SMOOTHINGS:
        raise InputError(f"Smoothing must be one of {', '.join(SMOOTHINGS)}, not {smoothing!r}.")
    leaves = leaf_counts.shape[-1]
    size = size or leaves
    smoothed = coarsen(leaf_counts, size) + alpha * (leaves / size if smoothing == "leaf" else 1)
    return jnp.log(smoothed / smoothed.sum(-1, keepdims=True)).T


@takes_integers("leaf_counts")
def all_scales(
    leaf_counts: Float[Array | np.ndarray, "targets leaves"],
    smoothing: str = "leaf",
    alpha: float | Float[Array, ""] = ALPHA,
) -> list[Array]:
    """Returns the table of `log_conditionals` for K = 1, 2, 4, … bins, up to the number of leaves."""
    depths = range(leaf_counts.shape[1].bit_length())
    return [log_conditionals(leaf_counts, 2**depth, alpha, smoothing) for depth in depths]


@jax.jit
def log_joint(
    log_prior: Float[Array, " targets"],
    log_conditionals: Float[Array, "bins targets"],
    bins: Int[Array, " seen"],
) -> Float[Array, " targets"]:
    """Returns log π(t) + Σ_r log p(b_r | t) for one event. A bin outside the table gives NaN."""
    total = log_prior
    for row in bins:
        total += log_conditionals[row]
    return total + nan_if_any_outside(bins, len(log_conditionals))


@jax.jit
def log_posterior(
    log_prior: Float[Array, " targets"],
    log_conditionals: Float[Array, "bins targets"],
    bins: Int[Array, " seen"],
) -> Float[Array, " targets"]:
    """Returns log q(t | b_1..m) for one event whose contexts fell in `bins`. Use `vmap` for many events.

    >>> table = log_conditionals(jnp.array([[3.0, 1.0], [1.0, 3.0]]), alpha=0.0)
    >>> log_q = log_posterior(jnp.log(jnp.full(2, 0.5)), table, jnp.array([0, 0]))
    >>> round(float(jnp.exp(log_q[0])), 3)
    0.9
    """
    return jax.nn.log_softmax(log_joint(log_prior, log_conditionals, bins))
