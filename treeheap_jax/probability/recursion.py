"""Refines a posterior by one scale or one context, without starting again. Every function is pure."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from ..arithmetic import nan_if_outside
from .posterior import log_joint, log_posterior

_LOG_ZERO = -1e30  # In place of −∞, so that a difference or a product with 0 is never NaN.


class Steps(NamedTuple):
    """Holds what each refinement changed, starting with the step from one bin to two."""

    gain: Float[Array, "*events depth"]  # The rise in the gold target's log probability.
    entropy_drop: Float[Array, "*events depth"]
    kl: Float[Array, "*events depth"]  # KL(coarse ‖ fine).
    closure_error: Float[Array, "*events depth"]  # The largest difference from the direct log posterior.


def closure_tolerance(dtype: str, depth: int) -> float:
    """Returns how far a refined log posterior may lie from the direct one. Deeper trees round more often."""
    return {"float32": 2e-5, "float64": 1e-10}[dtype] * max(1, depth / 4)


@jax.jit
def add_context(
    log_q: Float[Array, " targets"], log_conditionals: Float[Array, "bins targets"], bin: Int[Array, ""]
) -> Float[Array, " targets"]:
    """Returns the log posterior after one more context fell in `bin`."""
    return log_posterior(log_q, log_conditionals, bin[None])


@jax.jit
def scale_evidence(
    coarse: Float[Array, "bins targets"], fine: Float[Array, "2*bins targets"], fine_bins: Int[Array, " seen"]
) -> Float[Array, " targets"]:
    """Returns what halving the bins adds to the logits: Σ_r log p_2K(b_r | t) / p_K(parent of b_r | t).

    `coarse` and `fine` are the log conditionals for K and 2K bins.
    """
    splits = jnp.maximum(fine, _LOG_ZERO) - jnp.repeat(jnp.maximum(coarse, _LOG_ZERO), 2, axis=0)
    return log_joint(jnp.zeros_like(fine[0]), splits, fine_bins)


@jax.jit
def refine(
    log_q: Float[Array, " targets"],
    coarse: Float[Array, "bins targets"],
    fine: Float[Array, "2*bins targets"],
    fine_bins: Int[Array, " seen"],
) -> Float[Array, " targets"]:
    """Turns the log posterior for K bins into that for 2K bins: it adds `scale_evidence` and normalises."""
    return jax.nn.log_softmax(log_q + scale_evidence(coarse, fine, fine_bins))


@jax.jit
def trace(
    log_prior: Float[Array, " targets"],
    tables: Sequence[Array],
    leaves: Int[Array, " seen"],
    gold: Int[Array, ""],
) -> Steps:
    """Refines one event through `tables`, the log conditionals at K = 1, 2, 4, …, and measures each step."""
    log_q, steps = jnp.maximum(log_prior, _LOG_ZERO), []
    for depth in range(1, len(tables)):
        bins, before = leaves >> (len(tables) - 1 - depth), log_q
        log_q = jnp.maximum(refine(before, tables[depth - 1], tables[depth], bins), _LOG_ZERO)
        direct = jnp.maximum(log_posterior(log_prior, tables[depth], bins), _LOG_ZERO)
        drop = (jnp.exp(log_q) * log_q).sum() - (jnp.exp(before) * before).sum()
        kl = (jnp.exp(before) * (before - log_q)).sum()
        gain = log_q[gold] - before[gold] + nan_if_outside(gold, len(log_q))
        steps.append((gain, drop, kl, jnp.abs(log_q - direct).max()))
    return Steps(*map(jnp.stack, zip(*steps, strict=True)))
