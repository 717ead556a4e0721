"""A translator with its weights: it scores pairs, and translates sources."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ..sentence.lines import Lines, padded_rows
from ..sentence.trained import Arrays, TrainedModule, scoring_lengths
from ..storage.checkpoints import flatten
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

    REGISTRY, TEXT = TRANSLATORS, Pairs

    @classmethod
    def from_checkpoint(cls, arrays: Arrays, about: Mapping[str, Any]) -> "TrainedTranslator":
        module, variables = cls._restored(arrays, about)
        assert isinstance(module, PairNetwork)
        return cls(module, variables, module.symbols, arrays["writable"])

    def to_arrays(self) -> Arrays:
        return flatten(self.variables, "weights") | {"writable": self.writable}

    def states(self, pairs: Pairs | Lines, *level: np.ndarray) -> Float[np.ndarray, "scored dim"]:
        """Returns the state of each scored target position. A tree may read one `level` of each source.

        Bare lines are targets whose sources are empty.
        """
        if isinstance(pairs, Lines):
            pairs = Pairs(Lines.of(np.zeros(0, int), 0 * pairs.lengths, self.targets - 1), pairs)
        return self.states_by(_decoded, pairs, *level)

    def translate(self, sources: Lines, beam: int, length_penalty: float | int) -> list[list[int]]:
        """Returns the ranks of each source's translation."""
        shared = jax.device_put((self.variables, self.writable, np.float32(length_penalty)))
        found: list[list[int]] = [[] for _ in sources.lengths]
        # A call lasts as long as its longest line, so lines of like length go together.
        order, lengths = np.argsort(sources.lengths, kind="stable"), scoring_lengths(sources.lengths)
        for length in np.unique(lengths).tolist():
            rows, chunk = order[lengths[order] == length], max(_SEARCHED_PER_CALL // (length * beam), 1)
            for group in np.split(rows, range(chunk, len(rows), chunk)):
                padded = padded_sources(sources.take(group[padded_rows(len(group), chunk)]), chunk, length)
                best = jax.device_get(_search(self.module, beam, *shared, *padded))
                for row, symbols, used in zip(group, best.symbols, best.lengths, strict=False):
                    found[row] = symbols[:used].tolist()
        return found


def _decoded(
    network: PairNetwork, source: Array, source_present: Array, tokens: Array, present: Array, *level: Array
) -> Array:
    return network.decode(network.encode(source, source_present, *level), tokens, present)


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
