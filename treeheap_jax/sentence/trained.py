"""A network with its weights: it scores lines of any length, decodes, and is stored."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, ClassVar

import jax
import numpy as np
from flax import traverse_util
from jaxtyping import Array, Float, Int

from ..data.events import HIDDEN
from ..devices.sharding import map_rows
from ..evaluation.measures import Scores, score
from ..registry import Registry
from ..storage.architecture import architecture, with_architecture
from ..storage.checkpoints import PROBE_INPUT, flatten, under
from .base import SentenceNetwork
from .catalogue import NETWORKS, NetworkDefinition
from .fold import CELLS
from .layers import einsum
from .lines import Lines, join_scores, padded_rows

SYMBOLS_AT_ONCE = 1 << 17  # On the host, which holds their states.
SYMBOLS_PER_CALL = 1_024  # On each device. A longer line goes alone, padded to a power of two.

_SHORTEST = 16
_POSITIONS_PER_CALL = 64

Arrays = dict[str, np.ndarray]
Output = tuple[Float[Array | np.ndarray, "targets dim"], Float[Array | np.ndarray, " targets"]]


@dataclass(frozen=True, eq=False)
class TrainedModule:
    """What a trained sentence network and a trained translator share. A subclass gives `states`."""

    module: SentenceNetwork
    variables: Any = field(repr=False)
    targets: int  # The symbols of its posteriors: the commonest tokens for `gap`, and otherwise all.

    is_counted: ClassVar[bool] = False
    registry: ClassVar[Registry[NetworkDefinition]] = NETWORKS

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

    def states(self, text: Any) -> Float[np.ndarray, "scored dim"]:
        raise NotImplementedError

    def scores(self, text: Any) -> Scores:
        """Scores each marked position of some `Lines` or `Pairs`."""
        parts = text.in_parts(SYMBOLS_AT_ONCE)
        return join_scores([self.score_states(self.states(part), part.gold) for part in parts])

    def mean_nll(self, text: Any, states: Float[np.ndarray, "scored dim"] | None = None) -> float:
        """Returns the mean NLL of the scored positions, from other `states` if those are given."""
        scores = self.scores(text) if states is None else self.score_states(states, text.gold)
        return float(np.mean(scores.nll, dtype=np.float64))

    def log_posteriors(self, text: Any) -> Float[np.ndarray, "scored targets"]:
        return self.log_posteriors_of_states(self.states(text))

    def score_states(
        self, states: Float[np.ndarray, "scored dim"], gold: Int[np.ndarray, " scored"]
    ) -> Scores:
        return _by_position(_score, self.output, (states, gold))

    def log_posteriors_of_states(
        self, states: Float[np.ndarray, "scored dim"]
    ) -> Float[np.ndarray, "scored targets"]:
        return _by_position(_log_posterior, self.output, (states,))

    def describe(self, labels: Mapping[str, Any]) -> dict[str, Any]:
        """Returns what a checkpoint needs beside its labels to build the module again."""
        about = {
            "module": self.registry.module_of(labels["model"]),
            "architecture": architecture(self.module),
        }
        return about | ({"cell_module": CELLS.module_of(labels["cell"])} if "cell" in labels else {})

    @classmethod
    def _restored(cls, arrays: Arrays, about: Mapping[str, Any]) -> tuple[SentenceNetwork, Any]:
        """Returns a checkpoint's module and variables. Its network and cell must be registered."""
        fields = dict(about["architecture"])
        network = cls.registry.require_stored(about["model"], about.get("module")).network
        if "cell" in about:
            fields["cell"] = CELLS.require_stored(about["cell"], about["cell_module"])
        module = with_architecture(network(fields["symbols"]), fields)
        return module, traverse_util.unflatten_dict(under("weights", arrays), sep=".")


@dataclass(frozen=True, eq=False)
class TrainedNetwork(TrainedModule):
    unknown: int  # The rank of the unknown token, as which it reads a gap.

    @property
    def network(self) -> "TrainedNetwork":
        return self

    @classmethod
    def from_checkpoint(cls, arrays: Arrays, about: Mapping[str, Any]) -> "TrainedNetwork":
        return cls(*cls._restored(arrays, about), int(arrays["targets"]), int(arrays["unknown"]))

    def to_arrays(self) -> Arrays:
        numbers = {"targets": np.array(self.targets), "unknown": np.array(self.unknown)}
        return flatten(self.variables, "weights") | numbers

    def probe(self, arrays: Arrays) -> np.ndarray:
        return self.log_posteriors(Lines.from_arrays(under(PROBE_INPUT, arrays)))

    def states(
        self,
        lines: Lines,
        method: str | Callable[..., Any] = "states",
        beside: Sequence[Lines] = (),
        options: Sequence[int] = (),
    ) -> Float[np.ndarray, "scored dim"]:
        """Returns the state of each scored position.

        `method` gets the module, the tokens, `present`, the tokens of each of `beside`, and the `options`.
        """
        known = [
            text._replace(symbols=np.where(text.symbols == HIDDEN, self.unknown, text.symbols))
            for text in (lines, *beside)
        ]
        states = np.zeros((len(lines.symbols), self.module.dim), np.float32)
        shared, line = (self.variables, np.array(options, np.int32)), lines.line
        for length, rows in by_length(lines.lengths + 1):
            chunk = max(SYMBOLS_PER_CALL // length, 1)
            (tokens, present), *others = (
                text.take(rows).padded(max(len(rows), chunk), length) for text in known
            )
            inputs = tokens, present, *(other for other, _ in others)
            found = map_rows(_on_line(self.module, method), shared, inputs, chunk, loops=1)
            states[np.isin(line, rows)] = found[:, 1:][present[:, 1:]]
        return states[lines.scored]

    def decoder(self, lines: int, length: int) -> Callable[[np.ndarray], np.ndarray]:
        """Returns a function that takes one more symbol of each line, and gives the logits of the next."""
        variables = jax.device_put(self.variables)
        memory = self.module.apply(variables, lines, length, method="empty_memory")

        def take(symbols: np.ndarray) -> np.ndarray:
            nonlocal memory
            memory, logits = _step(self.module, variables, memory, symbols)
            return np.asarray(logits)

        return take


def scoring_length(width: int) -> int:
    """Returns the power of two to which a line of so many symbols is padded when it is scored."""
    return max(1 << (width - 1).bit_length(), _SHORTEST)


def by_length(widths: Int[np.ndarray, " lines"]) -> Iterator[tuple[int, np.ndarray]]:
    """Yields each padded length, with the rows of the lines that are padded to it."""
    lengths = np.array([scoring_length(width) for width in widths.tolist()], int)
    return ((length, np.flatnonzero(lengths == length)) for length in np.unique(lengths).tolist())


@cache
def _on_line(module: SentenceNetwork, method: str | Callable[..., Any]) -> Callable[..., Any]:
    """Returns the function from one line to its states. A new function would be compiled anew."""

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
