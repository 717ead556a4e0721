"""The sentence models that count n-grams: `kneser_ney` for the next token, and `tree_chain` for gaps."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .. import readers
from ..data.events import Events
from ..evaluation.measures import Scores
from ..readers.base import MOST_ROWS, Reader
from ..readers.chain import Chain
from ..readers.kneser_ney import following, unigrams
from ..readers.ngrams import Ngrams
from ..readers.trie import trie_of, with_line_ends
from ..storage.checkpoints import PROBE_INPUT, nest, under
from .lines import Lines, join_scores, padded_rows
from .trained import SYMBOLS_AT_ONCE, Arrays, TrainedNetwork, logits_of

ORDER = 5

_SYMBOLS_AT_ONCE = 1 << 16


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


class NextNgrams:
    """The textbook Kneser-Ney model of the next token, with modified discounts and nothing fitted."""

    task = "next"
    parameters = 0
    network = None
    is_counted = True

    def __init__(self, arrays: dict[str, np.ndarray]) -> None:
        self.arrays, self.targets = arrays, len(arrays["log_prior"])
        self._reader = _FromTheLeft("kneser_ney", arrays, {}).keeping_derived()

    @classmethod
    def from_counts(cls, words: Ngrams) -> "NextNgrams":
        return cls(nest("words", words.trie.arrays()) | {"log_prior": np.log(unigrams(words.trie))})

    @classmethod
    def from_checkpoint(cls, arrays: Arrays, about: Mapping[str, Any]) -> "NextNgrams":
        return cls(under("ngrams", arrays))

    def to_arrays(self) -> Arrays:
        return nest("ngrams", self.arrays)

    def describe(self, labels: Mapping[str, Any]) -> dict[str, Any]:
        return {"architecture": {}}

    def probe(self, arrays: Arrays) -> np.ndarray:
        return self.log_posteriors(Lines.from_arrays(under(PROBE_INPUT, arrays)))

    def scores(self, lines: Lines) -> Scores:
        return join_scores(
            [self._reader.score(self._events(part)) for part in lines.in_parts(_SYMBOLS_AT_ONCE)]
        )

    def log_posteriors(self, lines: Lines) -> Float[np.ndarray, "scored targets"]:
        events = self._events(lines)
        return self._reader.log_posteriors(events.take(padded_rows(len(events.gold), MOST_ROWS)))[
            : len(events.gold)
        ]

    def decoder(self, lines: int, length: int) -> Callable[[np.ndarray], np.ndarray]:
        """Returns a decoder like a network's. The first symbol that it takes is the mark before the line."""
        taken: list[np.ndarray] = []

        def take(symbols: np.ndarray) -> np.ndarray:
            taken.append(symbols)
            history = np.stack(taken, 1)[:, 1:][:, 1 - ORDER :]
            so_far = Lines.of(history.ravel(), np.full(lines, history.shape[1]), self.targets - 1)
            return self.log_posteriors(so_far._replace(scored=~so_far.is_token))

        return take

    def _events(self, lines: Lines) -> Events:
        return lines.events(context_vocab=0, window=ORDER - 1)


_START = {"tree": 0.5, "chain": 0.5, "prior": 0.0}


class _Product(Reader):
    """Adds up the weighted logits. Its inputs need whole lines, so `TreeChain` prepares them."""

    @staticmethod
    def logits(powers: Any, tables: Any, inputs: Any) -> Float[Array, " targets"]:
        (output, chain_params, chain_tables), (state, chain_inputs) = tables, inputs
        return (
            powers["tree"] * logits_of(output, state)
            + powers["chain"] * Chain.logits(chain_params, chain_tables, chain_inputs)
            + powers["prior"] * chain_tables.log_prior
        )


@dataclass(frozen=True, eq=False)
class TreeChain:
    """Multiplies the tree's posterior, `chain`'s and the prior, each to a power that is fitted on dev."""

    network: TrainedNetwork
    chain: Reader
    sees_unknown: bool  # `chain` was counted with unknown words in place, and without unknown characters.
    powers: dict[str, Any] = dataclasses.field(default_factory=_START.copy)

    task = "gap"
    is_counted = True

    @classmethod
    def from_checkpoint(cls, arrays: Arrays, about: Mapping[str, Any]) -> "TreeChain":
        network = TrainedNetwork.from_checkpoint(arrays, {**about, "model": "tree"})
        chain = Reader.from_checkpoint(under("chain", arrays), {"reader": "chain"})
        return cls(network, chain, bool(arrays["sees_unknown"]), under("powers", arrays))

    def to_arrays(self) -> Arrays:
        parts = self.network.to_arrays() | nest("chain", self.chain.to_arrays())
        return parts | nest("powers", self.powers) | {"sees_unknown": np.array(self.sees_unknown)}

    def describe(self, labels: Mapping[str, Any]) -> dict[str, Any]:
        return self.network.describe({**labels, "model": "tree"})

    def probe(self, arrays: Arrays) -> np.ndarray:
        return self.log_posteriors(Lines.from_arrays(under(PROBE_INPUT, arrays)))

    @property
    def targets(self) -> int:
        return self.network.targets

    @property
    def parameters(self) -> int:
        return (
            self.network.parameters
            + sum(array.size for array in self.chain.free_params.values())
            + len(self.powers)
        )

    def fitted(self, dev: Lines) -> "TreeChain":
        return dataclasses.replace(self, powers=readers.fit(self._reader, *self._prepared(dev)).params)

    def scores(self, lines: Lines) -> Scores:
        return join_scores(
            [self._reader.score(*self._prepared(part)) for part in lines.in_parts(SYMBOLS_AT_ONCE)]
        )

    def log_posteriors(self, lines: Lines) -> Float[np.ndarray, "scored targets"]:
        return self._reader.log_posteriors(*self._prepared(lines, MOST_ROWS))[: lines.scored.sum()]

    @property
    def _reader(self) -> _Product:
        return _Product("tree_chain", {"log_prior": self.chain.arrays["log_prior"]}, self.powers)

    def _prepared(self, lines: Lines, at_least: int = 0) -> tuple[Events, Any]:
        rows = padded_rows(int(lines.scored.sum()), at_least)
        window = self.chain.params["far"].shape[1] // 2
        left_out = None if self.sees_unknown else self.network.unknown
        events = lines.events(0, window, left_out).take(rows)
        events = events._replace(gold=events.gold.clip(min=0))
        tables, inputs = self.chain.inputs(events)
        return events, (
            (self.network.output, self.chain.params, tables),
            (self.network.states(lines)[rows], inputs),
        )


# Each has a `task`, `targets`, `parameters` and maybe a `network`, and scores `Lines`.
SentenceModel = TrainedNetwork | NextNgrams | TreeChain
