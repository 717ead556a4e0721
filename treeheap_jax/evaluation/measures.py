"""Measures how good a posterior is, for each event and over a set of events."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from ..arithmetic import nan_if_outside

ECE_BINS = 15

_ROWS = 16  # Candidates are ranked in this many rows, which XLA vectorises on a CPU.


class Scores(NamedTuple):
    """Each field has a value per event. An event that could not be scored has NaN as its `nll`."""

    nll: Float[Array, "*events"]
    entropy: Float[Array, "*events"]
    confidence: Float[Array, "*events"]  # The probability of the top candidate.
    rank: Int[Array, "*events"]  # Of the gold target, from 1. Past the last target where `nll` is NaN.

    def in_top(self, k: int) -> Float[Array, "*events"]:
        """Returns 1 where the gold target is among the first k and 0 where it is not, or NaN."""
        return jnp.where(jnp.isnan(self.nll), self.nll, self.rank <= k)


class Summary(NamedTuple):
    nll: Float[Array, ""]
    entropy: Float[Array, ""]
    top1: Float[Array, ""]
    top5: Float[Array, ""]
    mrr: Float[Array, ""]
    ece: Float[Array, ""]


@jax.jit
def score(logits: Float[Array, " targets"], gold: Int[Array, "*golds"]) -> Scores:
    """Scores one posterior, given up to a constant, against one gold target or several.

    The rank counts the candidates that score higher, and the tied ones earlier in the vocabulary.
    A NaN among the logits, or a gold target outside them, gives NaN.
    """
    top = jax.lax.stop_gradient(logits.max())
    shifted = jnp.maximum(logits - top, -1e30)  # So that an impossible candidate adds 0·x, not 0·∞.
    weights = jnp.exp(shifted)
    total = weights.sum()
    entropy = jnp.log(total) - (weights * shifted).sum() / total

    nll = jnp.log(total) - (logits[gold] - top) + nan_if_outside(gold, len(logits))
    rows = jnp.pad(logits, (0, -len(logits) % _ROWS), constant_values=-jnp.inf).reshape(_ROWS, -1)
    ranks = jax.vmap(partial(_rank, _as_ordered_integers(rows)))(gold.reshape(-1)).reshape(gold.shape)
    ranks = jnp.where(jnp.isnan(nll), len(logits) + 1, ranks)
    confidence = jnp.exp(logits.max() - top) / total  # The numerator is 1, but it has a derivative.
    return Scores(nll, jnp.full_like(nll, entropy), jnp.full_like(nll, confidence), ranks)


def _as_ordered_integers(x: Float[Array, "*shape"]) -> Int[Array, "*shape"]:
    """Returns integers in the order of these floats, with 0 for both zeros."""
    bits = jax.lax.bitcast_convert_type(x, jnp.dtype(f"int{8 * x.dtype.itemsize}"))
    return jnp.where(bits < 0, -(bits & jnp.iinfo(bits.dtype).max), bits)


def _rank(rows: Int[Array, "rows columns"], gold: Int[Array, ""]) -> Int[Array, ""]:
    """Counts the candidates ahead of the gold one. In an earlier row a tie counts, so the bar is 1 lower."""
    gold_row, gold_column = jnp.divmod(gold.astype(jnp.int32), rows.shape[1])
    bar, columns = rows[gold_row, gold_column], jnp.arange(rows.shape[1], dtype=jnp.int32)
    ahead = ((rows[gold_row] == bar) & (columns < gold_column)).astype(jnp.int32)
    for number, row in enumerate(rows):  # Unrolled, this is one fused loop.
        ahead += row > bar - (number < gold_row)
    return 1 + ahead.sum(dtype=jnp.int32)


@partial(jax.jit, static_argnames="bins")
def confidence_bin(confidence: Float[Array, "*events"], bins: int = ECE_BINS) -> Int[Array, "*events"]:
    return jnp.clip(jnp.ceil(confidence * bins).astype(jnp.int32) - 1, 0, bins - 1)


@partial(jax.jit, static_argnames="bins")
def reliability(scores: Scores, bins: int = ECE_BINS) -> Float[Array, "3 {bins}"]:
    """Sums the events, their confidence and their hits in each equal-width bin (low, high] of confidence."""
    confidence = scores.confidence
    member = jax.nn.one_hot(confidence_bin(confidence, bins), bins, dtype=confidence.dtype, axis=0)
    values = jnp.stack([jnp.ones_like(confidence), confidence, scores.in_top(1)])
    return (values[:, None] * member[None]).sum(-1)


@jax.jit
def summarize(scores: Scores) -> Summary:
    """Returns the means over the events, and the expected calibration error of the top candidate."""
    events, confidence, hits = reliability(scores)
    return Summary(
        nll=scores.nll.mean(),
        entropy=scores.entropy.mean(),
        top1=scores.in_top(1).mean(),
        top5=scores.in_top(5).mean(),
        mrr=jnp.where(jnp.isnan(scores.nll), scores.nll, 1 / scores.rank.astype(scores.nll.dtype)).mean(),
        ece=jnp.abs(confidence - hits).sum() / events.sum(),
    )
