"""`tree_chain`: the tree's posterior times `chain`'s and the prior, each to a power fitted on dev."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Array, Float

from .. import readers
from ..data.events import Events
from ..evaluation.measures import Scores
from ..readers import Reader
from ..readers.base import MOST_ROWS
from ..readers.chain import Chain
from .lines import Lines, join_scores, padded_rows
from .trained import SYMBOLS_AT_ONCE, TrainedNetwork, logits_of

_START = {"tree": 0.5, "chain": 0.5, "prior": 0.0}


class _Product(Reader):
    """Its inputs need whole lines, so `TreeChain` prepares them."""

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
    network: TrainedNetwork
    chain: Reader
    sees_unknown: bool  # `chain` was counted with unknown words in place, and without unknown characters.
    powers: dict[str, Any] = dataclasses.field(default_factory=_START.copy)

    task = "gap"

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
