"""A translator with its weights: it scores pairs, and translates sources."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ..devices.sharding import map_rows
from ..sentence.lines import Lines, padded_rows
from ..sentence.trained import SYMBOLS_PER_CALL, Arrays, TrainedModule, by_length
from ..storage.checkpoints import PROBE_INPUT, flatten, under
from .beam import Best, beam_search
from .networks import TRANSLATORS, PairNetwork
from .pairs import Pairs, padded_sources

_SEARCHED_PER_CALL = 1_280  # Source symbols, times the beam.
_GROWTH, _SLACK = 2, 16  # A translation has at most this many times its source's symbols, and this many more.


@dataclass(frozen=True, eq=False)
class TrainedTranslator(TrainedModule):
    """Scores and translates each line in a shape that depends on that line alone, and not on its batch."""

    module: PairNetwork
    writable: Bool[np.ndarray, " symbols"] = field(repr=False)  # Those that occur in training's targets.

    registry = TRANSLATORS

    @classmethod
    def from_checkpoint(cls, arrays: Arrays, about: Mapping[str, Any]) -> "TrainedTranslator":
        module, variables = cls._restored(arrays, about)
        assert isinstance(module, PairNetwork)
        return cls(module, variables, module.symbols, arrays["writable"])

    def to_arrays(self) -> Arrays:
        return flatten(self.variables, "weights") | {"writable": self.writable}

    def probe(self, arrays: Arrays) -> np.ndarray:
        return self.log_posteriors(Pairs.from_arrays(under(PROBE_INPUT, arrays)))

    def states(
        self, pairs: Pairs, level: Int[np.ndarray, " pairs"] | None = None
    ) -> Float[np.ndarray, "scored dim"]:
        """Returns the state of each scored target position. A tree may read one `level` of each source."""
        states = np.zeros((len(pairs.target.symbols), self.module.dim), np.float32)
        for length, rows in by_length(pairs.widths):
            chunk = max(SYMBOLS_PER_CALL // length, 1)
            filled = rows[padded_rows(len(rows), chunk)]
            inputs = pairs.take(filled).padded(len(filled), length)
            levels = [] if level is None else [level[filled].astype(np.int32)]
            found = map_rows(_on_pair(self.module), self.variables, (inputs, levels), chunk, loops=1)
            present = inputs[-1][: len(rows), 1:]
            states[np.isin(pairs.target.line, rows)] = found[: len(rows), 1:][present]
        return states[pairs.target.scored]

    def translate(self, sources: Lines, beam: int, length_penalty: float | int) -> list[list[int]]:
        """Returns the ranks of each source's translation."""
        shared = jax.device_put((self.variables, self.writable, np.float32(length_penalty)))
        found: list[list[int]] = [[] for _ in sources.lengths]
        for length, rows in by_length(sources.lengths):
            chunk = max(_SEARCHED_PER_CALL // (length * beam), 1)
            # A call lasts as long as its longest line, so lines of like length go together.
            rows = rows[np.argsort(sources.lengths[rows], kind="stable")]
            for group in np.split(rows, range(chunk, len(rows), chunk)):
                padded = padded_sources(sources.take(group[padded_rows(len(group), chunk)]), chunk, length)
                best = jax.device_get(_search(self.module, beam, *shared, *padded))
                for row, symbols, used in zip(group, best.symbols, best.lengths, strict=False):
                    found[row] = symbols[:used].tolist()
        return found


@cache
def _on_pair(module: PairNetwork) -> Any:
    """Returns the function from one pair to its states. A new function would be compiled anew."""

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
