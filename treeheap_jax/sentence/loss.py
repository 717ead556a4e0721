"""The training loss of every sentence network: the NLL of each position, under a sampled softmax."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray
from scipy import optimize

from ..devices.lookups import take
from ..training import Loss
from .base import SentenceNetwork
from .layers import einsum

CANDIDATES = 1_024
HIDDEN_SHARE = 0.02  # Of the inputs, which are replaced by the unknown token. Gaps are read as that too.

_CERTAIN = 1 << 14  # A chance of 1, in whole numbers.
_FLATTENING = 0.75


class Candidates(NamedTuple):
    """How a step draws the symbols that stand for all in its softmax.

    The symbols' chances lie end to end on a line, and a comb with teeth 1 apart falls on it at random.
    """

    chances: Int[Array | np.ndarray, " symbols"]
    teeth: Int[Array | np.ndarray, " candidates"]

    @classmethod
    def for_counts(cls, counts: Int[np.ndarray, " symbols"], candidates: int) -> "Candidates":
        """The commonest symbols are certain. If there are no more than `candidates`, the softmax is exact."""
        weights, wanted = (counts + 1.0) ** _FLATTENING, min(candidates, len(counts))
        scale = optimize.brentq(lambda scale: np.minimum(scale * weights, 1).sum() - wanted + 0.25, 0, 1)
        shares = np.minimum(scale * weights, 1) if wanted < len(counts) else np.ones(wanted)
        chances = np.maximum(np.floor(shares * _CERTAIN), 1).astype(np.int32)
        return cls(chances, np.arange(0, max(chances.sum(), wanted * _CERTAIN), _CERTAIN, dtype=np.int32))

    def draw(self, key: PRNGKeyArray) -> tuple[Int[Array, " candidates"], Float[Array, " candidates"]]:
        """Distinct symbols, each with the log of one over its chance."""
        ends, points = jnp.cumsum(self.chances), self.teeth + jax.random.randint(key, (), 0, _CERTAIN)
        drawn = jnp.minimum(jnp.searchsorted(ends, points, "right"), len(ends) - 1)
        return drawn, jnp.where(
            points < ends[-1], jnp.log(_CERTAIN / jnp.asarray(self.chances)[drawn]), -jnp.inf
        )


class Shared(NamedTuple):
    candidates: Candidates
    unknown: Int[Array | np.ndarray, ""]


def sampled_nll(
    key: PRNGKeyArray,
    params: Any,
    states: Float[Array, "positions dim"],
    gold: Int[Array, " positions"],
    candidates: Candidates,
) -> Float[Array, " positions"]:
    """The NLL under an unbiased estimate of the softmax's sum. The gold term is always in it."""
    embedding, bias = params["embedding"], params["bias"]
    drawn, log_weights = candidates.draw(key)
    own = (states * take(embedding, gold)).sum(-1) + take(bias, gold)
    others = einsum("pd,cd->pc", states, take(embedding, drawn)) + (take(bias, drawn) + log_weights)[None]
    others = jnp.where(drawn[None] == gold[:, None], -jnp.inf, others)
    top = jax.lax.stop_gradient(jnp.maximum(own, others.max(-1)))
    return jnp.log(jnp.exp(own - top) + jnp.exp(others - top[:, None]).sum(-1)) + top - own


def line_loss(
    network: SentenceNetwork, variables: Any, batch: Any, shared: Shared, key: PRNGKeyArray
) -> Loss:
    tokens, present = (field.reshape(-1, field.shape[-1]) for field in batch)
    hiding, dropping, drawing = jax.random.split(key, 3)
    is_token = present & (tokens != network.symbols - 1)
    hidden = is_token & jax.random.bernoulli(hiding, HIDDEN_SHARE, tokens.shape)
    inputs = jnp.where(hidden, shared.unknown, tokens)
    states: Any = network.apply(variables, inputs, present, method="states", rngs={"dropout": dropping})
    counted = (is_token if network.task == "gap" else present.at[:, 0].set(False)).ravel()
    nll = sampled_nll(
        drawing, variables["params"], states.reshape(-1, network.dim), tokens.ravel(), shared.candidates
    )
    return Loss(jnp.where(counted, nll, 0).sum(), counted.sum().astype(nll.dtype))
