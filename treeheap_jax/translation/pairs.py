"""Pairs of lines as the translators take them, their training batches, and the loss of a batch."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Int, PRNGKeyArray

from ..errors import InputError
from ..sentence.batches import CorpusLines, LineBatches
from ..sentence.lines import Lines
from ..sentence.loss import Shared, hide_some, token_loss
from ..storage.checkpoints import nest, under
from ..training import Loss
from .networks import PairNetwork

MAX_SIDE_TOKENS = 1_024  # Reading a source costs the product of the two lengths.


class Pairs(NamedTuple):
    source: Lines
    target: Lines

    @classmethod
    def of(cls, corpus: CorpusLines, numbers: Int[np.ndarray, " pairs"]) -> "Pairs":
        """Takes these pairs from a corpus in which each source is followed by its target."""
        return cls(corpus.take(2 * numbers), corpus.take(2 * numbers + 1))

    @property
    def widths(self) -> Int[np.ndarray, " pairs"]:
        """Returns the places that the longer side takes, with its marks."""
        return np.maximum(self.source.lengths, self.target.widths)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Pairs":
        return cls(*(Lines.from_arrays(under(side, arrays)) for side in cls._fields))

    def to_arrays(self) -> dict[str, np.ndarray]:
        return nest("source", self.source.to_arrays()) | nest("target", self.target.to_arrays())

    def in_parts(self, symbols: int) -> Iterator["Pairs"]:
        """Yields the pairs in order, with about this many target symbols at a time."""
        part = np.cumsum(self.target.lengths) // symbols
        return (self.take(np.flatnonzero(part == number)) for number in np.unique(part))

    def take(self, rows: Int[np.ndarray, " rows"]) -> "Pairs":
        return Pairs(self.source.take(rows), self.target.take(rows))

    def padded(self, lines: int, length: int) -> tuple[np.ndarray, ...]:
        """Returns the arguments of a `PairNetwork`."""
        return *padded_sources(self.source, lines, length), *self.target.padded(lines, length)


def padded_sources(sources: Lines, lines: int, length: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns an encoder's `tokens` and `present`. A source has no mark before it."""
    tokens, present = sources.padded(lines, length + 1)
    return tokens[:, 1:], present[:, 1:]


def require_short_enough(lengths: Any) -> None:
    if (longest := np.max(lengths, initial=0)) > MAX_SIDE_TOKENS:
        raise InputError(
            f"A line has {longest:,} tokens, and a translator takes at most {MAX_SIDE_TOKENS:,}. "
            "Give it a sentence a line."
        )


class PairBatches(LineBatches):
    """Batches of pairs. Both sides are padded to one length, which keeps the compiled shapes few."""

    def widths(self, lengths: np.ndarray) -> np.ndarray:
        return np.maximum(lengths[::2] + 1, lengths[1::2] + 2)

    def take(self, numbers: np.ndarray) -> Pairs:
        return Pairs.of(self.corpus, numbers)


def pair_loss(network: PairNetwork, variables: Any, batch: Any, shared: Shared, key: PRNGKeyArray) -> Loss:
    """Returns the loss of a batch of pairs: of their targets' tokens and last end marks."""
    source, source_present, target, present = (field.reshape(-1, field.shape[-1]) for field in batch)
    hiding_source, hiding_target, dropping, drawing = jax.random.split(key, 4)
    bound = network.bind(variables, rngs={"dropout": dropping})
    nodes = bound.encode(hide_some(hiding_source, source, network, shared), source_present)
    states = bound.decode(nodes, hide_some(hiding_target, target, network, shared), present)
    return token_loss(drawing, variables, states[:, 1:], target[:, 1:], present[:, 1:], shared)
