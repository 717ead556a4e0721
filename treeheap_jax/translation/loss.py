"""The training loss of every translator: each target's NLL under a sampled softmax, with label smoothing."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from ..devices.lookups import take
from ..sentence.loss import HIDDEN_SHARE, Candidates, sampled_nll
from ..training import Loss
from .base import PairNetwork


class Shared(NamedTuple):
    candidates: Candidates
    unknown: Any  # The rank of the unknown token.
    smoothing: Float[Array | np.ndarray, ""]


def pair_loss(network: PairNetwork, variables: Any, batch: Any, shared: Shared, key: PRNGKeyArray) -> Loss:
    source, source_present, target, present = (field.reshape(-1, field.shape[-1]) for field in batch)
    hiding_source, hiding_target, dropping, drawing = jax.random.split(key, 4)

    def with_hidden(key: PRNGKeyArray, tokens: Array) -> Array:
        hidden = jax.random.bernoulli(key, HIDDEN_SHARE, tokens.shape) & (tokens != network.symbols - 1)
        return jnp.where(hidden, shared.unknown, tokens)

    bound = network.bind(variables, rngs={"dropout": dropping})
    nodes = bound.encode(with_hidden(hiding_source, source), source_present)
    states = bound.decode(nodes, with_hidden(hiding_target, target), present)[:, 1:].reshape(-1, network.dim)
    params, gold, counted = variables["params"], target[:, 1:].ravel(), present[:, 1:].ravel()
    nll = sampled_nll(drawing, params, states, gold, shared.candidates)

    # The smoothed labels take the gold logit towards the mean logit, which needs no softmax.
    embedding, bias = params["embedding"], params["bias"]
    direction = take(embedding, gold) - embedding.mean(0)[None]
    above_the_mean = (states * direction).sum(-1) + take(bias, gold) - bias.mean()
    loss = nll + shared.smoothing * above_the_mean
    return Loss(jnp.where(counted, loss, 0).sum(), counted.sum().astype(loss.dtype))
