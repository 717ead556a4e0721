"""Pairs of lines as the translators take them, and training batches of them."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from ..devices.lookups import take
from ..errors import InputError
from ..sentence.batches import ROWS, ByLength, CorpusLines, padded_length
from ..sentence.lines import Lines
from ..sentence.loss import HIDDEN_SHARE, Candidates, sampled_nll
from ..training import Loss
from .networks import PairNetwork

MAX_SIDE_TOKENS = 1_024  # Reading a source costs the product of the two lengths.

_SHORTEST, _FINE_STEP, _FINE_UP_TO = 12, 4, 32

Padded = tuple[Int[np.ndarray, "lines length"], Bool[np.ndarray, "lines length"]]


class Pairs(NamedTuple):
    source: Lines
    target: Lines

    @classmethod
    def of(cls, corpus: CorpusLines, numbers: Int[np.ndarray, " pairs"]) -> "Pairs":
        """From a corpus in which each source is followed by its target."""
        return cls(corpus.take(2 * numbers), corpus.take(2 * numbers + 1))

    @property
    def widths(self) -> Int[np.ndarray, " pairs"]:
        """The places that the longer side takes, with its marks."""
        return np.maximum(self.source.lengths, self.target.lengths + 1)

    def take(self, rows: Int[np.ndarray, " rows"]) -> "Pairs":
        return Pairs(self.source.take(rows), self.target.take(rows))

    def padded(self, lines: int, length: int) -> tuple[np.ndarray, ...]:
        """The arguments of a `PairNetwork`."""
        return *padded_sources(self.source, lines, length), *self.target.padded(lines, length)


def padded_sources(sources: Lines, lines: int, length: int) -> Padded:
    tokens, present = sources.padded(lines, length + 1)
    return tokens[:, 1:], present[:, 1:]


def require_short_enough(lengths: Any) -> None:
    if (longest := np.max(lengths, initial=0)) > MAX_SIDE_TOKENS:
        raise InputError(
            f"A line has {longest:,} tokens, and a translator takes at most {MAX_SIDE_TOKENS:,}. "
            "Give it a sentence a line."
        )


class PairBatches(ByLength):
    """Both sides of a batch have one length, which keeps the compiled shapes few."""

    def __init__(
        self,
        corpus: CorpusLines,
        numbers: Int[np.ndarray, " pairs"],
        tokens_per_batch: int,
        trim: bool = True,
    ) -> None:
        widths = np.maximum(corpus.lengths[2 * numbers] + 1, corpus.lengths[2 * numbers + 1] + 2)
        super().__init__(widths, tokens_per_batch, _padded_width, trim)
        self._corpus, self._numbers = corpus, numbers

    def __call__(self, seed: int, step: int) -> Iterator[tuple[np.ndarray, ...]]:
        for rows, shape in self.steps(seed, step):
            padded = Pairs.of(self._corpus, self._numbers[rows]).padded(shape.lines, shape.length)
            yield tuple(field.reshape(ROWS, -1, shape.length) for field in padded)


def _padded_width(width: int) -> int:
    """12, 16, 20, …, 32, and then as for single lines."""
    return max(width + -width % _FINE_STEP, _SHORTEST) if width <= _FINE_UP_TO else padded_length(width)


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
