"""A translator with its weights: it scores pairs, and translates sources."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ..devices.sharding import map_rows
from ..evaluation.measures import Scores
from ..sentence.lines import Lines, join_scores, padded_rows
from ..sentence.trained import SYMBOLS_AT_ONCE, SYMBOLS_PER_CALL, TrainedNetwork
from .beam import Best, beam_search
from .networks import PairNetwork
from .pairs import Pairs, padded_sources

_SHORTEST = 16
_SEARCHED_PER_CALL = 1_280  # Source symbols, times the beam.
_GROWTH, _SLACK = 2, 16  # A translation has at most this many times its source's symbols, and this many more.


@dataclass(frozen=True, eq=False)
class TrainedTranslator:
    """A line's compiled shape depends on that line alone, so its results do not depend on its batch."""

    module: PairNetwork
    variables: Any = field(repr=False)
    writable: Bool[np.ndarray, " symbols"] = field(repr=False)  # What stands in training's targets.

    @property
    def parameters(self) -> int:
        return self._decoder.parameters

    @property
    def _decoder(self) -> TrainedNetwork:
        return TrainedNetwork(self.module, self.variables, self.module.symbols, unknown=0)

    def scores(self, pairs: Pairs, level: Int[np.ndarray, " pairs"] | None = None) -> Scores:
        """For each target position that is scored. A tree may read one `level` of each source alone."""
        part = np.cumsum(pairs.target.lengths) // SYMBOLS_AT_ONCE
        scores = []
        for rows in (np.flatnonzero(part == number) for number in np.unique(part)):
            own = pairs.take(rows)
            states = self._states(own, None if level is None else level[rows])
            scores.append(self._decoder.score_states(states, own.target.gold))
        return join_scores(scores)

    def log_posteriors(self, pairs: Pairs) -> Float[np.ndarray, "scored symbols"]:
        return self._decoder.log_posteriors_of_states(self._states(pairs, None))

    def translate(self, sources: Lines, beam: int, length_penalty: float | int) -> list[list[int]]:
        """The ranks of each source's translation."""
        shared = jax.device_put((self.variables, self.writable, np.float32(length_penalty)))
        found: list[list[int]] = [[] for _ in sources.lengths]
        for length, rows in _by_length(sources.lengths):
            chunk = max(_SEARCHED_PER_CALL // (length * beam), 1)
            rows = rows[
                np.argsort(sources.lengths[rows], kind="stable")
            ]  # A call lasts as long as its longest.
            for own in np.split(rows, range(chunk, len(rows), chunk)):
                padded = padded_sources(sources.take(own[padded_rows(len(own), chunk)]), chunk, length)
                best = jax.device_get(_search(self.module, beam, *shared, *padded))
                for row, symbols, used in zip(own, best.symbols, best.lengths, strict=False):
                    found[row] = symbols[:used].tolist()
        return found

    def _states(self, pairs: Pairs, level: np.ndarray | None) -> Float[np.ndarray, "scored dim"]:
        states = np.zeros((len(pairs.target.symbols), self.module.dim), np.float32)
        for length, rows in _by_length(pairs.widths):
            chunk = max(SYMBOLS_PER_CALL // length, 1)
            filled = rows[padded_rows(len(rows), chunk)]
            inputs = pairs.take(filled).padded(len(filled), length)
            levels = [] if level is None else [level[filled].astype(np.int32)]
            found = map_rows(_on_pair(self.module), self.variables, (inputs, levels), chunk, loops=1)
            present = inputs[-1][: len(rows), 1:]
            states[np.isin(pairs.target.line, rows)] = found[: len(rows), 1:][present]
        return states[pairs.target.scored]


def _by_length(widths: Int[np.ndarray, " lines"]) -> Iterator[tuple[int, np.ndarray]]:
    """Each power of two, and the lines that are padded to it."""
    lengths = np.maximum(1 << np.ceil(np.log2(widths)).astype(int), _SHORTEST)
    return ((length, np.flatnonzero(lengths == length)) for length in np.unique(lengths).tolist())


@cache
def _on_pair(module: PairNetwork) -> Any:
    """The function for `map_rows`. It is cached, because a new function would be compiled anew."""

    def states(variables: Any, pair: Any) -> Array:
        (source, source_present, target, present), levels = jax.tree.map(lambda x: x[None], pair)
        bound = module.bind(variables)
        return bound.decode(bound.encode(source, source_present, *levels), target, present)[0]

    return states


@partial(jax.jit, static_argnames=("module", "beam"))
def _search(
    module: PairNetwork,
    beam: int,
    variables: Any,
    writable: Bool[Array, " symbols"],
    length_penalty: Float[Array, ""],
    tokens: Int[Array, "sources length"],
    present: Bool[Array, "sources length"],
) -> Best:
    source = module.bind(variables).encode(tokens, present)

    def step(memory: Any, latest: Array) -> tuple[Any, Array]:
        bound = module.bind(variables)
        memory, states = bound.step(memory, latest, source)
        return memory, jnp.where(writable[None], jax.nn.log_softmax(bound.logits(states)), -jnp.inf)

    length = _GROWTH * tokens.shape[1] + _SLACK + 1
    memory = module.bind(variables).empty_memory(len(tokens) * beam, length)
    limits = _GROWTH * present.sum(1, dtype=jnp.int32) + _SLACK
    return beam_search(step, memory, module.symbols - 1, limits, length, beam, length_penalty)
