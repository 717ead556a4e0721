"""The training loss of every sentence network: the NLL of each position, along its path or sampled."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray
from scipy import optimize

from ..devices.lookups import take
from ..training import Loss
from .base import SentenceNetwork
from .copying import copied_nll, mixture, ngrams
from .layers import einsum
from .output_layers import PathOutput, output_of

CANDIDATES = 1_024
HIDDEN_SHARE = 0.02  # Of the inputs, which are replaced by the unknown token. Gaps are read as that too.
HIDDEN_IN_DOCUMENTS = 0.002  # There it stands only for unknown text.

_CERTAIN = 1 << 14  # A chance of 1, in whole numbers.
_FLATTENING = 0.75


class Candidates(NamedTuple):
    """Draws the symbols that stand in for the whole vocabulary in a step's softmax.

    The symbols' chances lie end to end on a line, and a comb with teeth 1 apart falls on it at random.
    """

    chances: Int[Array | np.ndarray, " symbols"]
    teeth: Int[Array | np.ndarray, " candidates"]

    @classmethod
    def for_counts(cls, counts: Int[np.ndarray, " symbols"], candidates: int) -> "Candidates":
        """Favours frequent symbols, the commonest with certainty. With enough `candidates` all are drawn."""
        weights, wanted = (counts + 1.0) ** _FLATTENING, min(candidates, len(counts))
        scale = optimize.brentq(lambda scale: np.minimum(scale * weights, 1).sum() - wanted + 0.25, 0, 1)
        shares = np.minimum(scale * weights, 1) if wanted < len(counts) else np.ones(wanted)
        chances = np.maximum(np.floor(shares * _CERTAIN), 1).astype(np.int32)
        return cls(chances, np.arange(0, max(chances.sum(), wanted * _CERTAIN), _CERTAIN, dtype=np.int32))

    def draw(self, key: PRNGKeyArray) -> tuple[Int[Array, " candidates"], Float[Array, " candidates"]]:
        """Draws distinct symbols, each with the log of one over its chance."""
        ends, points = jnp.cumsum(self.chances), self.teeth + jax.random.randint(key, (), 0, _CERTAIN)
        drawn = jnp.minimum(jnp.searchsorted(ends, points, "right"), len(ends) - 1)
        return drawn, jnp.where(
            points < ends[-1], jnp.log(_CERTAIN / jnp.asarray(self.chances)[drawn]), -jnp.inf
        )


class Shared(NamedTuple):
    """What every call of a network's loss gets beside its batch."""

    candidates: Candidates
    unknown: Int[Array | np.ndarray, ""]  # The rank of the unknown token.
    smoothing: Float[Array | np.ndarray, ""] | None = None  # The share of a label spread over all symbols.


def hide_some(
    key: PRNGKeyArray, tokens: Array, network: SentenceNetwork, shared: Shared, share: float = HIDDEN_SHARE
) -> Array:
    """Replaces a random share of the tokens with the unknown one. End marks stay."""
    hidden = jax.random.bernoulli(key, share, tokens.shape) & (tokens != network.symbols - 1)
    return jnp.where(hidden, shared.unknown, tokens)


def sampled_nll(
    key: PRNGKeyArray,
    params: Any,
    states: Float[Array, "positions dim"],
    gold: Int[Array, " positions"],
    candidates: Candidates,
) -> Float[Array, " positions"]:
    """Returns the NLL under an unbiased estimate of the softmax's sum. The gold term is always in it."""
    embedding, bias = params["embedding"], params["bias"]
    drawn, log_weights = candidates.draw(key)
    of_gold = (states * take(embedding, gold)).sum(-1) + take(bias, gold)
    # With the candidates as columns, a CPU computes their gradient twice as fast.
    columns = jax.lax.optimization_barrier(take(embedding, drawn).T)
    others = einsum("pd,dc->pc", states, columns) + (take(bias, drawn) + log_weights)[None]
    others = jnp.where(drawn[None] == gold[:, None], -jnp.inf, others)
    top = jax.lax.stop_gradient(jnp.maximum(of_gold, others.max(-1)))
    return jnp.log(jnp.exp(of_gold - top) + jnp.exp(others - top[:, None]).sum(-1)) + top - of_gold


def training_nll(
    key: PRNGKeyArray,
    variables: Any,
    states: Float[Array, "lines length dim"],
    tokens: Int[Array, "lines length"],
    candidates: Candidates,
) -> Float[Array, "lines length"]:
    """Returns each position's NLL: exactly for a path output, and under a sampled softmax for a flat one."""
    output, flat, gold = output_of(variables), states.reshape(-1, states.shape[-1]), tokens.ravel()
    if isinstance(output, PathOutput):
        return output.nlls(flat, gold).reshape(tokens.shape)
    return sampled_nll(key, variables["params"], flat, gold, candidates).reshape(tokens.shape)


def above_the_mean(
    key: PRNGKeyArray,
    params: Any,
    states: Float[Array, "lines length dim"],
    tokens: Int[Array, "lines length"],
    candidates: Candidates,
) -> Float[Array, "lines length"]:
    """Estimates, without bias, how far each gold logit lies above the mean one. Label smoothing adds this.

    It takes the softmax's candidates, and not all symbols. Otherwise it would raise a rare symbol's logit at
    every step, which the softmax lowers only when it draws that symbol, and Adam would let it run away.
    """
    embedding, bias = params["embedding"], params["bias"]
    drawn, log_weights = candidates.draw(key)
    shares = jnp.exp(log_weights) / len(bias)
    mean_vector, mean_bias = einsum("c,cd->d", shares, take(embedding, drawn)), shares @ take(bias, drawn)
    direction = shares.sum() * take(embedding, tokens) - mean_vector[None, None]
    return (states * direction).sum(-1) + shares.sum() * take(bias, tokens) - mean_bias


def token_loss(
    key: PRNGKeyArray,
    variables: Any,
    states: Float[Array, "lines length dim"],
    tokens: Int[Array, "lines length"],
    counted: Bool[Array, "lines length"],
    shared: Shared,
) -> Loss:
    """Adds up the cross entropies of the counted positions."""
    loss = training_nll(key, variables, states, tokens, shared.candidates)
    if shared.smoothing is not None:
        loss += shared.smoothing * above_the_mean(key, variables["params"], states, tokens, shared.candidates)
    return Loss(jnp.where(counted, loss, 0).sum(), counted.sum().astype(loss.dtype))


def line_loss(
    network: SentenceNetwork, variables: Any, batch: Any, shared: Shared, key: PRNGKeyArray
) -> Loss:
    """Returns the loss of a batch of lines: of their tokens, and for `next` of their last end marks too."""
    tokens, present = (field.reshape(-1, field.shape[-1]) for field in batch)
    hiding, dropping, drawing = jax.random.split(key, 3)
    inputs = hide_some(hiding, tokens, network, shared)
    states: Any = network.apply(variables, inputs, present, method="states", rngs={"dropout": dropping})
    counted = (
        present & (tokens != network.symbols - 1) if network.task == "gap" else present.at[:, 0].set(False)
    )
    return token_loss(drawing, variables, states, tokens, counted, shared)


def window_loss(
    network: SentenceNetwork, variables: Any, batch: Any, shared: Shared, key: PRNGKeyArray
) -> Loss:
    """Returns the loss of a batch of documents' windows: of each token but a window's first."""
    tokens, present = (field.reshape(-1, field.shape[-1]) for field in batch)
    (hiding, dropping, drawing), params = jax.random.split(key, 3), variables["params"]
    inputs = hide_some(hiding, tokens, network, shared, HIDDEN_IN_DOCUMENTS)
    states: Any = network.apply(
        variables, inputs, present, method="window_states", rngs={"dropout": dropping}
    )
    nll = training_nll(drawing, variables, states, tokens, shared.candidates)

    def with_copying(nll: Array, states: Array, tokens: Array) -> Array:
        found = ngrams(tokens)
        return copied_nll(nll, mixture(params["copy_gates"], states, found), found)

    if network.copying:
        nll = jax.vmap(with_copying)(nll, states, tokens)
    counted = present.at[:, 0].set(False)
    return Loss(jnp.where(counted, nll, 0).sum(), counted.sum().astype(nll.dtype))
