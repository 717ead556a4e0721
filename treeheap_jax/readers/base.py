"""Defines the class that every reader extends. A reader gives each event a posterior over the targets."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import jax
import numpy as np
from jaxtyping import Array, Float

from ..data.events import HIDDEN, OUTSIDE, Events
from ..data.events import offsets as offsets_within
from ..devices.choices import chunk_rows, tuning
from ..devices.sharding import map_rows
from ..errors import InputError
from ..evaluation.measures import Scores, score
from ..registry import Registry
from ..storage import checkpoints
from ..storage.architecture import architecture, with_architecture
from ..storage.checkpoints import PROBE_INPUT, nest, under
from .lookup import place, with_dense_rows

if TYPE_CHECKING:
    from .definitions import ReaderDefinition

READERS: "Registry[ReaderDefinition]" = Registry("reader")

MOST_ROWS = 128  # The most events that are computed at once.
ONE_BY_ONE = 32  # Up to this many events, taking one at a time is faster than a batch.

Arrays = dict[str, np.ndarray]
Logits = Callable[[Any, Any, Any], Array]
Derived = TypeVar("Derived")
_Same = TypeVar("_Same", bound="Reader")


@dataclasses.dataclass(frozen=True, eq=False)
class Reader:
    """Predicts an event's masked token from its neighbours. A subclass defines `prepare` and `logits`."""

    name: str
    arrays: Arrays  # What is counted on the training lines. It includes the targets' `log_prior`.
    params: dict[str, Any]  # The few numbers that are fitted on dev. They are held as arrays.
    max_contexts: int | None = dataclasses.field(default=None, kw_only=True)  # As many as in its fit.
    _derived: dict[str, Any] | None = dataclasses.field(default=None, init=False, repr=False)

    reads_window: ClassVar[bool] = False  # It reads an event's whole window, and not its contexts.
    elementwise: ClassVar[bool] = False  # Its `logits` has no matrix product that events could share.
    is_counted: ClassVar[bool] = True  # A checkpoint of it holds counted tables, and not weights.

    def __post_init__(self) -> None:
        if not all(isinstance(value, np.ndarray) for value in self.params.values()):
            object.__setattr__(self, "params", {k: np.asarray(v, np.float32) for k, v in self.params.items()})

    def keeping_derived(self: _Same, kept: dict[str, Any] | None = None) -> _Same:
        """Returns a copy that caches what `derived` computes, which speeds up many queries but takes memory.

        Readers that derive the same things may share the cache `kept`.
        """
        copy = dataclasses.replace(self)
        object.__setattr__(copy, "_derived", {} if kept is None else kept)
        return copy

    def derived(self, name: str, make: Callable[[], Derived]) -> Derived:
        """Returns `make()`, which computes something from the arrays. A loaded reader caches it by `name`."""
        kept = {} if self._derived is None else self._derived
        if name not in kept:
            kept[name] = make()
        return kept[name]

    def inputs(self, events: Events) -> tuple[Any, Any]:
        """Calls `prepare`, after dropping any contexts beyond `max_contexts`."""
        return self.prepare(events if self.max_contexts is None else events.nearest(self.max_contexts))

    def prepare(self, events: Events) -> tuple[Any, Any]:
        """Returns, on the host, the tables that all events share and a pytree with a row for each event."""
        raise NotImplementedError

    @staticmethod
    def logits(params: Any, tables: Any, inputs: Any) -> Float[Array, " targets"]:
        """Returns one event's log posterior, up to a constant. It must be a pure JAX function."""
        raise NotImplementedError

    def bounds(self, name: str) -> tuple[float, float]:
        """Returns the lowest and highest value of a parameter. Equal bounds hold it fixed."""
        return -np.inf, np.inf

    def scales(self, events: Events) -> dict[str, np.ndarray]:
        """Returns the log posteriors at each coarser scale of the tree, under labels such as `4 bins`."""
        return {}

    @property
    def free_params(self) -> Arrays:
        return {name: value for name, value in self.params.items() if len(set(self.bounds(name))) > 1}

    def with_params(self: _Same, **params: Any) -> _Same:
        """Returns a copy with some parameters set. A single number fills a parameter's whole array."""
        filled = {name: np.full(self.params[name].shape, value, np.float32) for name, value in params.items()}
        return dataclasses.replace(self, params=self.params | filled)

    def log_posteriors(self, events: Events, prepared: Any = None) -> Float[np.ndarray, "events targets"]:
        """Returns each event's log posterior. `prepared` is `inputs(events)`, if the caller has it."""
        return self.map(_log_posterior, prepared or self.inputs(events), events.gold)

    def log_posteriors_one_by_one(
        self, events: Events, params: Arrays | None = None
    ) -> Float[np.ndarray, "events targets"]:
        """Returns `log_posteriors` up to rounding, and for a few events without the fixed cost of a batch.

        `params` stand in for the reader's, if they are given.
        """
        reader, rows = self.keeping_derived(self._derived), np.arange(len(events.gold))[:, None]
        of_event = partial(_log_posterior_of_one, type(self).logits, params or self.params)
        return np.stack([of_event(*reader.inputs(events.take(row))) for row in rows])

    def score(self, events: Events, prepared: Any = None) -> Scores:
        """Returns each event's NLL, entropy, confidence and rank."""
        return self.map(score, prepared or self.inputs(events), events.gold)

    def map(
        self, measure: Callable[..., Any], prepared: Any, gold: np.ndarray, gradient: bool = False
    ) -> Any:
        """Returns `measure(logits, gold)` for each event, or its gradient with respect to the parameters."""
        if "log_prior" not in self.arrays:
            raise InputError(f"The arrays of the reader {self.name!r} must include the targets' log_prior.")
        placed = place(prepared)
        most = min(16 * chunk_rows(placed.numbers_per_event + 4 * len(self.arrays["log_prior"])), MOST_ROWS)
        chunk, loops = 1 << (most.bit_length() - 1), 1  # A power of two, so that few shapes are compiled.
        if self.elementwise and tuning().one_row_at_a_time:
            chunk, loops = 1, max(1, 4 * MOST_ROWS // jax.local_device_count())
        function = _on_event(type(self).logits, measure, gradient)
        return map_rows(function, (self.params, placed.shared), (placed.by_event, gold), chunk, loops)

    @classmethod
    def from_checkpoint(cls, arrays: Arrays, about: Mapping[str, Any]) -> "Reader":
        """Rebuilds a stored reader, as the class that is registered under its name."""
        name = about["reader"]
        definition = READERS.require_stored(name, about.get("module"))
        reader = definition.make(name, under("arrays", arrays), under("params", arrays))
        # Release 0.1.0 stored no architecture, but it labelled each reader with its number of contexts.
        fields = about.get("architecture", {"max_contexts": about.get("contexts")})
        return with_architecture(reader, fields).keeping_derived()

    def to_arrays(self) -> Arrays:
        """Returns the arrays that a checkpoint stores."""
        return nest("arrays", self.arrays) | nest("params", self.params)

    def describe(self, labels: Mapping[str, Any]) -> dict[str, Any]:
        """Returns what `from_checkpoint` needs beside the arrays and the labels."""
        return {"module": READERS.module_of(labels["reader"]), "architecture": architecture(self)}

    def probe(self, arrays: Arrays) -> Float[np.ndarray, "events targets"]:
        """Returns the log posteriors of the few events that are stored with the reader."""
        return self.log_posteriors_one_by_one(Events(**under(PROBE_INPUT, arrays)))


def load_reader(path: str | Path) -> Reader:
    """Loads a checkpoint of a `calibration` workdir. The reader uses as many contexts as in its fit."""
    arrays, about, _ = checkpoints.load(path)
    if about.get("kind") != "reader":
        raise InputError(f"{path} is not a reader's checkpoint.")
    return Reader.from_checkpoint(arrays, about)


def within(events: Events, window: int) -> Events:
    """Narrows the events to `window` places on each side, and refuses events that have fewer."""
    if events.reach < window:
        raise InputError(f"This reader needs events with `window={window}`, and these have {events.reach}.")
    return events.within(window)


def add_weighted(total: Any, weights: Array, rows: Array | Sequence[Any]) -> Array:
    """Returns total + Σ weight·row. The sum is unrolled, so that it compiles to one pass over the targets."""
    for weight, row in zip(weights.ravel(), rows, strict=True):
        total += weight * row
    return total


def _log_posterior(logits: Array, gold: Array) -> Array:
    return jax.nn.log_softmax(logits)


@partial(jax.jit, static_argnums=0)
def _log_posterior_of_one(logits: Logits, params: Any, tables: Any, inputs: Any) -> Array:
    return jax.nn.log_softmax(logits(params, tables, jax.tree.map(lambda field: field[0], inputs)))


@cache
def _on_event(logits: Logits, measure: Callable[..., Any], gradient: bool) -> Callable[..., Any]:
    """Returns the function that `map_rows` applies to an event. It is cached, so that it compiles once."""

    def on_event(shared: Any, row: Any) -> Any:
        (params, (tables, pool)), (by_event, gold) = shared, row
        inputs = with_dense_rows(pool, *by_event)

        def value(params: Any) -> Any:
            return measure(logits(params, tables, inputs), gold)

        return jax.grad(value)(params) if gradient else value(params)

    return on_event


def neighbours(reader: Reader, event: Events) -> list[int]:
    """Returns the offsets of the neighbours that a reader uses for one event, nearest first."""
    places, most = offsets_within(event.reach), reader.max_contexts
    if reader.reads_window:
        return [offset for offset in places[:most] if event.window[0, event.reach + offset] >= 0]
    return [places[slot] for slot in event.slots[event.contexts != OUTSIDE][:most]]


def by_neighbour(reader: Reader, event: Events, offsets: list[int]) -> np.ndarray:
    """Returns one event's log posteriors given the neighbours at its first 1, 2, … `offsets`.

    The last row is the reader's answer. With no offsets, that is the only row.
    """
    stages, places = event.take(np.zeros(max(len(offsets), 1), int)), offsets_within(event.reach)
    for stage, last in enumerate(offsets[:-1]):
        stages.window[stage, event.reach + np.array(places[places.index(last) + 1 :])] = HIDDEN
        stages.contexts[stage, stage + 1 :] = OUTSIDE
    return reader.log_posteriors_one_by_one(stages)
