"""A network with its weights, for use on lines of any length."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from ..data.events import HIDDEN
from ..devices.sharding import map_rows
from ..evaluation.measures import Scores, score
from .base import SentenceNetwork
from .layers import einsum
from .lines import Lines, join_scores, padded_rows

SYMBOLS_AT_ONCE = 1 << 17  # On the host, which holds their states.
SYMBOLS_PER_CALL = 1_024  # On each device. A longer line goes alone, padded to a power of two.

_SHORTEST = 16
_POSITIONS_PER_CALL = 64

Output = tuple[Float[Array | np.ndarray, "targets dim"], Float[Array | np.ndarray, " targets"]]


@dataclass(frozen=True, eq=False)
class TrainedNetwork:
    module: SentenceNetwork
    variables: Any = field(repr=False)
    targets: int  # The symbols of its posteriors: the commonest tokens for `gap`, and all for `next`.
    unknown: int  # The rank of the unknown token, as which it reads a gap.

    @property
    def task(self) -> str:
        return self.module.task

    @property
    def parameters(self) -> int:
        return sum(leaf.size for leaf in jax.tree.leaves(self.variables))

    @property
    def output(self) -> Output:
        params = self.variables["params"]
        return params["embedding"][: self.targets], params["bias"][: self.targets]

    def scores(self, lines: Lines) -> Scores:
        """For each position that is scored."""
        return join_scores(
            [self.score_states(self.states(part), part.gold) for part in lines.in_parts(SYMBOLS_AT_ONCE)]
        )

    def log_posteriors(self, lines: Lines) -> Float[np.ndarray, "scored targets"]:
        return self.log_posteriors_of_states(self.states(lines))

    def score_states(
        self, states: Float[np.ndarray, "scored dim"], gold: Int[np.ndarray, " scored"]
    ) -> Scores:
        return _by_position(_score, self.output, (states, gold))

    def log_posteriors_of_states(
        self, states: Float[np.ndarray, "scored dim"]
    ) -> Float[np.ndarray, "scored targets"]:
        return _by_position(_log_posterior, self.output, (states,))

    def states(
        self,
        lines: Lines,
        method: str | Callable[..., Any] = "states",
        beside: Sequence[Lines] = (),
        options: Sequence[int] = (),
    ) -> Float[np.ndarray, "scored dim"]:
        """The state of each position that is scored.

        `method` gets the module, the tokens, `present`, the tokens of each of `beside`, and the `options`.
        """
        known = [
            own._replace(symbols=np.where(own.symbols == HIDDEN, self.unknown, own.symbols))
            for own in (lines, *beside)
        ]
        states = np.zeros((len(lines.symbols), self.module.dim), np.float32)
        lengths = np.maximum(1 << np.ceil(np.log2(lines.lengths + 1)).astype(int), _SHORTEST)
        shared, line = (self.variables, np.array(options, np.int32)), lines.line
        for length in np.unique(lengths).tolist():
            rows, chunk = np.flatnonzero(lengths == length), max(SYMBOLS_PER_CALL // length, 1)
            (tokens, present), *others = (
                own.take(rows).padded(max(len(rows), chunk), length) for own in known
            )
            inputs = tokens, present, *(other for other, _ in others)
            found = map_rows(_on_line(self.module, method), shared, inputs, chunk, loops=1)
            states[lengths[line] == length] = found[:, 1:][present[:, 1:]]
        return states[lines.scored]

    def decoder(self, lines: int, length: int) -> Callable[[np.ndarray], np.ndarray]:
        """A function that takes in one more symbol of each line, and gives the logits of the next."""
        variables = jax.device_put(self.variables)
        memory = self.module.apply(variables, lines, length, method="empty_memory")

        def take(symbols: np.ndarray) -> np.ndarray:
            nonlocal memory
            memory, logits = _step(self.module, variables, memory, symbols)
            return np.asarray(logits)

        return take


@cache
def _on_line(module: SentenceNetwork, method: str | Callable[..., Any]) -> Callable[..., Any]:
    """The function for `map_rows`. It is cached, because a new function would be compiled anew."""

    def states(shared: Any, line: Any) -> Array:
        found: Any = module.apply(shared[0], *(field[None] for field in line), *shared[1], method=method)
        return found[0]

    return states


@partial(jax.jit, static_argnames="module", donate_argnames="memory")
def _step(module: SentenceNetwork, variables: Any, memory: Any, symbols: Array) -> tuple[Any, Array]:
    bound = module.bind(variables)
    memory, states = bound.step(memory, symbols)
    return memory, bound.logits(states)


def logits_of(output: Output, state: Float[Array, " dim"]) -> Float[Array, " targets"]:
    embedding, bias = output
    return einsum("d,td->t", state, embedding) + bias


def _score(output: Output, position: tuple[Array, Array]) -> Scores:
    return score(logits_of(output, position[0]), position[1])


def _log_posterior(output: Output, position: tuple[Array]) -> Array:
    return jax.nn.log_softmax(logits_of(output, position[0]))


def _by_position(function: Callable[..., Any], output: Output, rows: tuple[np.ndarray, ...]) -> Any:
    scored = len(rows[0])
    padded = tuple(field[padded_rows(scored, _POSITIONS_PER_CALL)] for field in rows)
    return jax.tree.map(
        lambda x: x[:scored], map_rows(function, output, padded, _POSITIONS_PER_CALL, loops=1)
    )
