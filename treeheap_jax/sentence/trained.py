"""A network with its weights: it scores lines of any length, decodes, and is stored."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from typing import Any, ClassVar

import jax
import numpy as np
from flax import traverse_util
from jaxtyping import Array, Float

from ..data.events import HIDDEN
from ..devices.sharding import map_rows
from ..evaluation.measures import Scores, score
from ..registry import Registry
from ..storage.architecture import architecture, with_architecture
from ..storage.checkpoints import PROBE_INPUT, flatten, under
from .base import SentenceNetwork
from .catalogue import NETWORKS, NetworkDefinition
from .cells import CELLS
from .frontier import level_sizes
from .lines import Lines, join_scores, padded_rows
from .output_layers import Output, PathOutput, output_of
from .tree import has_levels

SYMBOLS_AT_ONCE = 1 << 17  # On the host, which holds their states.
SYMBOLS_PER_CALL = 1_024  # On each device. A longer line goes alone, padded to a power of two.

_PATH_LOOPS = 16  # A chunk of paths is less work than a call, so a call takes so many.
_SHORTEST = 16
_NARROW = 32  # Up to this `dim`, padding costs less than compiling.
_NARROW_LENGTHS = np.array([64, 256, 1_024])
_EVERY_LEVEL = 64

Arrays = dict[str, np.ndarray]
Decoder = Callable[[np.ndarray], np.ndarray]  # Takes a symbol of each line, and gives the next one's logits.
Method = str | Callable[..., Any]  # As Flax's `apply` takes it.


@dataclass(frozen=True, eq=False)
class TrainedModule:
    """What a trained sentence network and a trained translator share. A subclass gives `states`."""

    module: SentenceNetwork
    variables: Any = field(repr=False)
    targets: int  # The symbols of its posteriors: the commonest tokens for `gap`, and otherwise all.

    is_counted: ClassVar[bool] = False
    REGISTRY: ClassVar[Registry[NetworkDefinition]] = NETWORKS
    TEXT: ClassVar[Any] = Lines  # What it scores.
    POSITIONS_PER_CALL: ClassVar[int] = 64

    @property
    def task(self) -> str:
        return self.module.task

    @property
    def parameters(self) -> int:
        return sum(leaf.size for leaf in jax.tree.leaves(self.variables["params"]))

    @cached_property
    def output(self) -> Output:
        return output_of(self.variables).among(self.targets)

    def states(self, text: Any) -> Float[np.ndarray, "scored dim"]:
        raise NotImplementedError

    def padded_lengths(self, widths: Any) -> Any:
        """Returns the length at which a line of each width is scored. Other lines do not change it."""
        lengths = scoring_lengths(widths)
        if self.module.dim > _NARROW:
            return lengths
        return np.maximum(lengths, _NARROW_LENGTHS[np.searchsorted(_NARROW_LENGTHS[:-1], widths)])

    def states_by(self, method: Method, text: Any, *more: Any) -> Float[np.ndarray, "scored dim"]:
        """Returns the states that a method of the module gives to the scored positions.

        It gets the padded text and then each of `more`: the tokens of other `Lines`, or a number a line.
        """
        target, lengths = text.target, self.padded_lengths(text.widths)
        states = np.zeros((len(target.symbols), self.module.dim), np.float32)
        for length in np.unique(lengths).tolist():
            rows, chunk = np.flatnonzero(lengths == length), max(SYMBOLS_PER_CALL // length, 1)
            lines = max(len(rows), chunk)
            *inputs, present = text.take(rows).padded(lines, length)
            others = [
                other.take(rows).padded(lines, length)[0]
                if isinstance(other, Lines)
                else np.resize(np.broadcast_to(other, len(lengths))[rows], lines).astype(np.int32)
                for other in more
            ]
            on_line = _on_line(self.module, method)
            found = map_rows(on_line, self.variables, (*inputs, present, *others), chunk, loops=1)
            states[np.isin(target.line, rows)] = found[:, 1:][present[:, 1:]]
        return states[target.scored]

    def scores(self, text: Any, states: Float[np.ndarray, "scored dim"] | None = None) -> Scores:
        """Scores each marked position of some `Lines` or `Pairs`, from other `states` if those are given."""
        if states is None:
            parts = text.in_parts(SYMBOLS_AT_ONCE)
            return join_scores([self.scores(part, self.states(part)) for part in parts])
        return self._by_position(_score, states, text.target.gold)

    def nlls(
        self, text: Any, states: Float[np.ndarray, "scored dim"] | None = None
    ) -> Float[np.ndarray, " scored"]:
        """Returns the NLLs of `scores` alone, for which a path output need not look at other targets."""
        if states is None:
            return np.concatenate(
                [self.nlls(part, self.states(part)) for part in text.in_parts(SYMBOLS_AT_ONCE)]
            )
        loops = _PATH_LOOPS if isinstance(self.output, PathOutput) else 1
        return self._by_position(_nll, states, text.target.gold, loops=loops)

    def mean_nll(self, text: Any, states: Float[np.ndarray, "scored dim"] | None = None) -> float:
        return float(np.mean(self.nlls(text, states), dtype=np.float64))

    def log_posteriors(
        self, text: Any, states: Float[np.ndarray, "scored dim"] | None = None
    ) -> Float[np.ndarray, "scored targets"]:
        return self._by_position(_log_posterior, self.states(text) if states is None else states)

    def _by_position(self, function: Callable[..., Any], *rows: np.ndarray, loops: int = 1) -> Any:
        scored = len(rows[0])
        padded = tuple(field[padded_rows(scored, loops * self.POSITIONS_PER_CALL)] for field in rows)
        found = map_rows(function, self.output, padded, self.POSITIONS_PER_CALL, loops)
        return jax.tree.map(lambda x: x[:scored], found)

    def probe(self, arrays: Arrays) -> np.ndarray:
        return self.log_posteriors(self.TEXT.from_arrays(under(PROBE_INPUT, arrays)))

    def describe(self, labels: Mapping[str, Any]) -> dict[str, Any]:
        """Returns what a checkpoint needs beside its labels to build the module again."""
        module = self.REGISTRY.module_of(labels["model"])
        cell = {"cell_module": CELLS.module_of(labels["cell"])} if "cell" in labels else {}
        return {"module": module, "architecture": architecture(self.module)} | cell

    @classmethod
    def _restored(cls, arrays: Arrays, about: Mapping[str, Any]) -> tuple[SentenceNetwork, Any]:
        """Returns a checkpoint's module and variables. Its network and cell must be registered."""
        fields = dict(about["architecture"])
        network = cls.REGISTRY.require_stored(about["model"], about.get("module")).network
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

    def with_gaps_unknown(self, lines: Lines) -> Lines:
        return lines._replace(symbols=np.where(lines.symbols == HIDDEN, self.unknown, lines.symbols))

    def states(self, lines: Lines) -> Float[np.ndarray, "scored dim"]:
        """Returns the state of each scored position."""
        lines = self.with_gaps_unknown(lines)
        return (
            self.ablated_states(lines, lines) if has_levels(self.module) else self.states_by("states", lines)
        )

    def ablated_states(
        self, lines: Lines, folded: Lines, finest: int = 0, coarsest: int = _EVERY_LEVEL
    ) -> Float[np.ndarray, "scored dim"]:
        """Returns a tree's states if its upper levels come from `folded`, and only some levels are read."""
        return self.states_by("ablated_states", lines, folded, finest, coarsest)

    def pyramid(
        self, line: Lines
    ) -> Iterator[tuple[Float[np.ndarray, "nodes dim"], Float[np.ndarray, " nodes"]]]:
        """Yields a tree's vectors and masses over one line and its two end marks, from the leaves up."""
        (width,), (length,) = line.widths.tolist(), self.padded_lengths(line.widths).tolist()
        levels = jax.device_get(_pyramid(self.module, self.variables, *line.padded(1, length)))
        for level, size in zip(levels, level_sizes(width), strict=False):  # Padding changes no node.
            yield level.h[0, :size], level.mass[0, :size]

    def decoder(self, lines: int, length: int) -> Decoder:
        """Returns a function that takes one more symbol of each line, and gives the logits of the next."""
        variables = jax.device_put(self.variables)
        memory = self.module.apply(variables, lines, length, method="empty_memory")

        def take(symbols: np.ndarray) -> np.ndarray:
            nonlocal memory
            memory, logits = _step(self.module, variables, memory, symbols)
            return np.asarray(logits)

        return take


def scoring_lengths(widths: Any) -> Any:
    """Returns the powers of two to which lines of so many symbols are padded when they are scored."""
    return np.maximum(2 ** np.ceil(np.log2(widths)).astype(int), _SHORTEST)


@cache
def _on_line(module: SentenceNetwork, method: Method) -> Callable[..., Any]:
    """Returns the function from one line to its states. A new function would be compiled anew."""

    def states(variables: Any, line: Any) -> Array:
        found: Any = module.apply(variables, *(field[None] for field in line), method=method)
        return found[0]

    return states


@partial(jax.jit, static_argnames="module")
def _pyramid(module: SentenceNetwork, variables: Any, tokens: Array, present: Array) -> Any:
    return module.apply(variables, tokens, present, method="pyramid")


@partial(jax.jit, static_argnames="module", donate_argnames="memory")
def _step(module: SentenceNetwork, variables: Any, memory: Any, symbols: Array) -> tuple[Any, Array]:
    bound = module.bind(variables)
    memory, states = bound.step(memory, symbols)
    return memory, bound.logits(states)


def _score(output: Output, position: tuple[Array, Array]) -> Scores:
    return score(output.logits(position[0]), position[1])


def _nll(output: Output, position: tuple[Array, Array]) -> Array:
    return output.nll(*position)


def _log_posterior(output: Output, position: tuple[Array]) -> Array:
    return jax.nn.log_softmax(output.logits(position[0]))
