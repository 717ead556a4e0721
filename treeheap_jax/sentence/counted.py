"""The sentence models that count n-grams: those of the next token, and a network joined with `chain`."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, cast

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .. import readers
from ..data.events import Events
from ..evaluation.measures import Scores
from ..readers.base import MOST_ROWS, ONE_BY_ONE, Reader
from ..readers.chain import Chain
from ..readers.kneser_ney import following, unigrams
from ..readers.ngrams import Ngrams
from ..readers.trie import trie_of, with_line_ends
from ..storage.checkpoints import PROBE_INPUT, nest, under
from .catalogue import network_in
from .lines import Lines, join_scores, padded_rows
from .trained import Arrays, Decoder, TrainedNetwork

ORDER = 5

_SYMBOLS_AT_ONCE = 1 << 16


class _CountedModel:
    """Scores lines through a reader."""

    is_counted = True
    _reader: Reader

    def _prepared(self, lines: Lines, at_least: int = 0) -> tuple[Events, Any]:
        """Returns `at_least` so many events, the last one repeated, and any inputs that the reader needs."""
        raise NotImplementedError

    def scores(self, lines: Lines) -> Scores:
        parts = lines.in_parts(_SYMBOLS_AT_ONCE)
        return join_scores([self._reader.score(*self._prepared(part)) for part in parts])

    def nlls(self, lines: Lines) -> Float[np.ndarray, " scored"]:
        return np.asarray(self.scores(lines).nll)

    def log_posteriors(self, lines: Lines) -> Float[np.ndarray, "scored targets"]:
        return self._reader.log_posteriors(*self._prepared(lines, MOST_ROWS))[: len(lines.gold)]

    def probe(self, arrays: Arrays) -> np.ndarray:
        return self.log_posteriors(Lines.from_arrays(under(PROBE_INPUT, arrays)))


class _FromTheLeft(Reader):
    """Interpolates the orders for all tokens and the end mark. Its prior is the lowest order."""

    elementwise = True

    def prepare(self, events: Events) -> tuple[Any, Any]:
        words = trie_of(self, "words")
        before = with_line_ends(events.window, words.symbols - 1)[:, : events.reach]
        return np.exp(self.arrays["log_prior"]), following(words, before)

    @staticmethod
    def logits(params: Any, p: Float[Array, " targets"], inputs: Any) -> Float[Array, " targets"]:
        for discounted, backoff in zip(*inputs, strict=True):
            p = discounted + jnp.where(backoff > 0, backoff, 1) * p
        return jnp.log(p)


class _NextModel(_CountedModel):
    """Predicts the next token from the `window` tokens before it."""

    task = "next"
    network = None
    window: int

    @property
    def targets(self) -> int:
        return len(self._reader.arrays["log_prior"])

    @property
    def parameters(self) -> int:
        return fitted_numbers(self._reader)

    def describe(self, labels: Mapping[str, Any]) -> dict[str, Any]:
        return {"architecture": {}}

    def decoder(self, lines: int, length: int) -> Decoder:
        """Returns a decoder like a network's. The first symbol that it takes is the mark before the line."""
        taken: list[np.ndarray] = []

        def take(symbols: np.ndarray) -> np.ndarray:
            taken.append(symbols)
            history = np.stack(taken, 1)[:, 1:][:, -self.window :]
            so_far = Lines.of(history.ravel(), np.full(lines, history.shape[1]), self.targets - 1)
            return self.log_posteriors(so_far._replace(scored=~so_far.is_token))

        return take

    def _prepared(self, lines: Lines, at_least: int = 0) -> tuple[Events, Any]:
        return _events(lines, self.window, None, at_least), None


class NextNgrams(_NextModel):
    """The textbook Kneser-Ney model of the next token, with modified discounts and nothing fitted."""

    window = ORDER - 1

    def __init__(self, arrays: dict[str, np.ndarray]) -> None:
        self._reader = _FromTheLeft("kneser_ney", arrays, {}).keeping_derived()

    @classmethod
    def from_counts(cls, words: Ngrams) -> "NextNgrams":
        return cls(nest("words", words.trie.arrays()) | {"log_prior": np.log(unigrams(words.trie))})

    @classmethod
    def from_checkpoint(cls, arrays: Arrays, about: Mapping[str, Any]) -> "NextNgrams":
        return cls(under("ngrams", arrays))

    def to_arrays(self) -> Arrays:
        return nest("ngrams", self._reader.arrays)


class NextChain(_NextModel):
    """The reader `chain` in its form from left to right."""

    def __init__(self, reader: Chain) -> None:
        self.reader = self._reader = reader
        self.window = reader.window

    @classmethod
    def from_checkpoint(cls, arrays: Arrays, about: Mapping[str, Any]) -> "NextChain":
        return cls(_stored_chain(arrays))

    def to_arrays(self) -> Arrays:
        return nest("chain", self.reader.to_arrays())

    def fitted(self, dev: Lines) -> "NextChain":
        return NextChain(readers.fit(self.reader, *self._prepared(dev)))

    def log_posteriors(self, lines: Lines) -> Float[np.ndarray, "scored targets"]:
        if len(lines.gold) > ONE_BY_ONE:
            return super().log_posteriors(lines)
        return self.reader.log_posteriors_one_by_one(self._prepared(lines)[0])


_START = {"tree": 0.5, "chain": 0.5, "prior": 0.0}  # The power `tree` is the network's, whichever that is.


class _Product(Reader):
    """Adds up the weighted logits. Its inputs need whole lines, so `NetworkChain` prepares them."""

    @staticmethod
    def logits(powers: Any, tables: Any, inputs: Any) -> Float[Array, " targets"]:
        (output, chain_params, chain_tables), (state, chain_inputs) = tables, inputs
        return (
            powers["tree"] * output.logits(state)
            + powers["chain"] * Chain.logits(chain_params, chain_tables, chain_inputs)
            + powers["prior"] * chain_tables.log_prior
        )


@dataclass(frozen=True, eq=False)
class NetworkChain(_CountedModel):
    """Multiplies a network's posterior, `chain`'s and the prior, each to a power that is fitted on dev."""

    network: TrainedNetwork
    chain: Chain
    sees_unknown: bool  # `chain` was counted with the unknown token in place.
    powers: dict[str, Any] = dataclasses.field(default_factory=_START.copy)

    @classmethod
    def from_checkpoint(cls, arrays: Arrays, about: Mapping[str, Any]) -> "NetworkChain":
        network = TrainedNetwork.from_checkpoint(arrays, {**about, "model": network_in(about["model"])})
        return cls(network, _stored_chain(arrays), bool(arrays["sees_unknown"]), under("powers", arrays))

    def to_arrays(self) -> Arrays:
        parts = self.network.to_arrays() | nest("chain", self.chain.to_arrays())
        return parts | nest("powers", self.powers) | {"sees_unknown": np.array(self.sees_unknown)}

    def describe(self, labels: Mapping[str, Any]) -> dict[str, Any]:
        return self.network.describe({**labels, "model": network_in(labels["model"])})

    @property
    def task(self) -> str:
        return self.network.task

    @property
    def targets(self) -> int:
        return self.network.targets

    @property
    def parameters(self) -> int:
        return self.network.parameters + fitted_numbers(self.chain) + len(self.powers)

    def fitted_powers(self, dev: Lines) -> dict[str, Any]:
        return readers.fit(self._reader, *self._prepared(dev)).params

    def decoder(self, lines: int, length: int) -> Decoder:
        of_network, of_chain = (part.decoder(lines, length) for part in (self.network, NextChain(self.chain)))
        powers, prior = self.powers, self.powers["prior"] * self.chain.arrays["log_prior"]
        return lambda symbols: (
            powers["tree"] * of_network(symbols) + powers["chain"] * of_chain(symbols) + prior
        )

    @property
    def _reader(self) -> _Product:  # type: ignore[override]
        return _Product("the product with chain", {"log_prior": self.chain.arrays["log_prior"]}, self.powers)

    def _prepared(self, lines: Lines, at_least: int = 0) -> tuple[Events, Any]:
        left_out = None if self.sees_unknown else self.network.unknown
        events = _events(lines, self.chain.window, left_out, at_least)
        tables, inputs = self.chain.inputs(events)
        states = self.network.states(lines)[padded_rows(len(lines.gold), at_least)]
        return events, ((self.network.output, self.chain.params, tables), (states, inputs))


def _events(lines: Lines, window: int, left_out: int | None, at_least: int) -> Events:
    """Returns `at_least` so many events, the last one repeated. A gap's gold token means nothing."""
    events = lines.events(0, window, left_out).take(padded_rows(len(lines.gold), at_least))
    return events._replace(gold=events.gold.clip(min=0))


def _stored_chain(arrays: Arrays) -> Chain:
    return cast(Chain, Reader.from_checkpoint(under("chain", arrays), {"reader": "chain"}))


def fitted_numbers(reader: Reader) -> int:
    """Counts the parameters of a reader that are fitted on dev."""
    return sum(array.size for array in reader.free_params.values())


# Each has a `task`, `targets`, `parameters` and maybe a `network`, and scores `Lines`.
SentenceModel = TrainedNetwork | NextNgrams | NextChain | NetworkChain
