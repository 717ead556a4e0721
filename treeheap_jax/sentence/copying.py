"""Copying: what followed the same tokens earlier in a window refines a network's posterior.

It is Dirichlet smoothing from coarse to fine. Starting from the network's p, each order k in turn gives

    p(w) ← (c_k(w) + α_k · p(w)) / (n_k + α_k),

where the last k tokens occurred n_k times before, and w followed c_k(w) of them. The network sets each α_k.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from .layers import einsum

ORDERS = np.array([0, 1, 2, 3, 5, 8, 12], np.int32)
# At first log α_k is this much, plus this share of log(1 + n_k).
FIRST_LOG_ALPHA, FIRST_POWER = 3.0, 0.7
COUNT_GAIN, BIAS_GAIN = 2.0, 4.0  # Adam moves each weight about equally far, and these have far to go.


class Ngrams(NamedTuple):
    """Describes the k tokens before each place, for k from 0. There is one more place than tokens."""

    first: Int[Array, "orders places"]  # The first place that has the same k tokens before it.
    earlier: Int[Array, "orders places"]  # How many earlier places have them.


class Mixture(NamedTuple):
    """Gives each position p(w) = exp(of_network) · p_network(w) + Σ_k exp(of_counts_k) · c_k(w)."""

    of_network: Float[Array, "*positions"]
    of_counts: Float[Array, "*positions orders"]


def gates_shape(dim: int) -> tuple[int, int]:
    """Returns the shape of the weights that make each log α of a state, two features of each n_k, and 1."""
    return dim + 2 * len(ORDERS) + 1, len(ORDERS)


def ngrams(tokens: Int[Array, " length"]) -> Ngrams:
    """Matches a window's n-grams by sorting, in O(n log n). Those that start before the window match none."""
    places = jnp.arange(len(tokens) + 1, dtype=jnp.int32)
    last_token = jnp.pad(tokens, (1, 0), constant_values=-1)

    def one_longer(first: Array, _: None) -> tuple[Array, Ngrams]:
        rest, token, order = jax.lax.sort((jnp.pad(first[:-1], (1, 0)), last_token, places), num_keys=3)
        is_new = jnp.pad((jnp.diff(rest) != 0) | (jnp.diff(token) != 0), (1, 0))
        group = jax.lax.cummax(jnp.where(is_new, places, 0))
        found = Ngrams(*(places.at[order].set(field) for field in (order[group], places - group)))
        return found.first, found

    empty = Ngrams(jnp.zeros_like(places), places)
    longer = jax.lax.scan(one_longer, empty.first, length=int(ORDERS[-1]) + 1)[1]
    return Ngrams(*(jnp.concatenate([a[None], b]) for a, b in zip(empty, longer, strict=True)))


def mixture(
    gates: Float[Array, "features orders"], states: Float[Array, "length dim"], found: Ngrams
) -> Mixture:
    """Returns the weights that the smoothing gives the network and each order's counts."""
    totals = found.earlier[ORDERS, :-1].T.astype(states.dtype)
    sizes, ones = jnp.log1p(totals), jnp.ones_like(totals[:, :1])
    features = jnp.concatenate([states, COUNT_GAIN * sizes, COUNT_GAIN * (totals > 0), BIAS_GAIN * ones], 1)
    log_alpha = einsum("pf,fk->pk", features, gates) + FIRST_POWER * sizes + FIRST_LOG_ALPHA
    log_sum = jnp.logaddexp(_log(totals), log_alpha)
    passed_on = log_alpha - log_sum  # The log of the share that an order leaves to the coarser ones.
    from_here = jnp.cumsum(passed_on[:, ::-1], 1)[:, ::-1]
    return Mixture(from_here[:, 0], from_here - passed_on - log_sum)


def copied_nll(nll: Float[Array, " length"], weights: Mixture, found: Ngrams) -> Float[Array, " length"]:
    """Returns the NLL of each token of a window, from that under the network alone."""
    # A token followed k tokens as often as those k + 1 tokens have occurred.
    counts = found.earlier[ORDERS + 1, 1:].T.astype(nll.dtype)
    terms = (weights.of_network - nll)[:, None], weights.of_counts + _log(counts)
    return -jax.nn.logsumexp(jnp.concatenate(terms, 1), 1)


def copied_posterior(
    log_p: Float[Array, " symbols"],
    weights: Mixture,
    found: Ngrams,
    tokens: Int[Array, " length"],
    position: Int[Array, ""],
) -> Float[Array, " symbols"]:
    """Returns one position's log posterior, from that of the network alone."""
    first = found.first[ORDERS]
    # Matches are nested, so the number of orders that match says which do.
    matching = ((first[:, :-1] == first[:, position, None]) & (jnp.arange(len(tokens)) < position)[None]).sum(
        0
    )
    token = found.first[1, 1:] - 1  # Each token is known by its first position.
    times = jnp.zeros((len(tokens), len(ORDERS) + 1), jnp.int32).at[token, matching].add(1)
    copied = einsum("tk,k->t", times[:, 1:].astype(log_p.dtype), jnp.cumsum(jnp.exp(weights.of_counts)))
    kept = log_p + weights.of_network
    return kept.at[tokens].max(jnp.logaddexp(kept[tokens], jnp.log(copied)))


def _log(counts: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Returns logs in which that of 0 is finite, so that gradients are."""
    return jnp.where(counts > 0, jnp.log(jnp.maximum(counts, 1)), -1e30)
