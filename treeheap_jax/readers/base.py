"""What every reader offers: a posterior over the targets for each event."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, ClassVar, TypeVar

import jax
import numpy as np
from jaxtyping import Array, Float

from ..data.events import Events
from ..devices.choices import chunk_rows
from ..devices.sharding import map_rows
from ..errors import InputError
from ..evaluation.measures import Scores, score

MOST_ROWS = 128

Arrays = dict[str, np.ndarray]
Logits = Callable[[Any, Any, Any], Array]
Derived = TypeVar("Derived")
_Same = TypeVar("_Same", bound="Reader")


@dataclasses.dataclass(frozen=True, eq=False)
class Reader:
    """A posterior over the targets for each event. A subclass gives `prepare` and `logits`."""

    name: str
    arrays: Arrays  # What is counted on the training lines. It includes the targets' `log_prior`.
    params: dict[str, Any]  # The few numbers that are fitted on dev. They are held as arrays.
    max_contexts: int | None = dataclasses.field(default=None, kw_only=True)  # The m that it was fitted at.
    _derived: dict[str, Any] | None = dataclasses.field(default=None, init=False, repr=False)

    reads_window: ClassVar[bool] = False  # It reads an event's whole window, and not its contexts.

    def __post_init__(self) -> None:
        if not all(isinstance(value, np.ndarray) for value in self.params.values()):
            object.__setattr__(self, "params", {k: np.asarray(v, np.float32) for k, v in self.params.items()})

    def keeping_derived(self: _Same) -> _Same:
        """A copy for many queries. A run holds many readers, and would pay for this in memory."""
        copy = dataclasses.replace(self)
        object.__setattr__(copy, "_derived", {})
        return copy

    def derived(self, name: str, make: Callable[[], Derived]) -> Derived:
        """What `make` works out from the arrays. A loaded reader does that once."""
        kept = {} if self._derived is None else self._derived
        if name not in kept:
            kept[name] = make()
        return kept[name]

    def inputs(self, events: Events) -> tuple[Any, Any]:
        """`prepare`, with no more contexts than this reader was fitted with."""
        return self.prepare(self._nearest(events))

    def _nearest(self, events: Events) -> Events:
        return events if self.max_contexts is None else events.nearest(self.max_contexts)

    def prepare(self, events: Events) -> tuple[Any, Any]:
        """On the host: the tables that all events share, and a pytree with one row for each event."""
        raise NotImplementedError

    def prepare_one(self, event: Events) -> tuple[Any, Any]:
        """`prepare` for a single event, where a reader has a quicker way to the same numbers."""
        return self.prepare(event)

    @staticmethod
    def logits(params: Any, tables: Any, inputs: Any) -> Float[Array, " targets"]:
        """One event's posterior, up to a constant. It is pure."""
        raise NotImplementedError

    def bounds(self, name: str) -> tuple[float, float]:
        """Where a parameter may lie. Equal bounds hold it fixed."""
        return -np.inf, np.inf

    def scales(self, events: Events) -> dict[str, np.ndarray]:
        """`log_posteriors` when only the coarser scales of the tree are read, by label."""
        return {}

    @property
    def free_params(self) -> Arrays:
        return {name: value for name, value in self.params.items() if len(set(self.bounds(name))) > 1}

    def with_params(self: _Same, **params: Any) -> _Same:
        """A copy with some parameters set. One number fills a whole array."""
        filled = {name: np.full(self.params[name].shape, value, np.float32) for name, value in params.items()}
        return dataclasses.replace(self, params=self.params | filled)

    def log_posteriors(self, events: Events, prepared: Any = None) -> Float[np.ndarray, "events targets"]:
        return self.map(_log_posterior, prepared or self.inputs(events), events.gold)

    def log_posteriors_one_by_one(self, events: Events) -> Float[np.ndarray, "events targets"]:
        """`log_posteriors` up to rounding. It spares a few events the fixed cost of a batch."""
        singles = (self._nearest(events.take(np.array([row]))) for row in range(len(events.gold)))
        logits = type(self).logits
        return np.stack(
            [_log_posterior_of_one(logits, self.params, *self.prepare_one(one)) for one in singles]
        )

    def score(self, events: Events, prepared: Any = None) -> Scores:
        return self.map(score, prepared or self.inputs(events), events.gold)

    def map(
        self, measure: Callable[..., Any], prepared: Any, gold: np.ndarray, gradient: bool = False
    ) -> Any:
        """`measure(logits, gold)` for each event, or its gradient by the parameters."""
        tables, inputs = prepared
        if "log_prior" not in self.arrays:
            raise InputError(f"The arrays of the reader {self.name!r} must include the targets' log_prior.")
        per_event = sum(leaf[:1].size for leaf in jax.tree.leaves(inputs)) + 4 * len(self.arrays["log_prior"])
        most = min(16 * chunk_rows(per_event), MOST_ROWS)
        chunk = 1 << (most.bit_length() - 1)  # A power of two, so that few shapes are compiled.
        function = _on_event(type(self).logits, measure, gradient)
        return map_rows(function, (self.params, tables), (inputs, gold), chunk, loops=1)


def within(events: Events, window: int) -> Events:
    """The events as a reader of this window sees them. They must hold all of it."""
    if events.reach < window:
        raise InputError(f"This reader needs events with `window={window}`, and these have {events.reach}.")
    return events.within(window)


def add_weighted(total: Any, weights: Array, rows: Array | Sequence[Any]) -> Array:
    """total + Σ weight·row, written out so that it compiles to one pass over the targets."""
    for weight, row in zip(weights.ravel(), rows, strict=True):
        total += weight * row
    return total


def _log_posterior(logits: Array, gold: Array) -> Array:
    return jax.nn.log_softmax(logits)


def _log_posterior_of_one(logits: Logits, params: Any, tables: Any, inputs: Any) -> np.ndarray:
    row = jax.tree.map(lambda field: field[np.zeros(1, int)][0], inputs)
    return np.asarray(_compiled_for_one(logits)((params, tables), (row, 0)))


@cache
def _compiled_for_one(logits: Logits) -> Callable[..., Any]:
    return jax.jit(_on_event(logits, _log_posterior, False))


@cache
def _on_event(logits: Logits, measure: Callable[..., Any], gradient: bool) -> Callable[..., Any]:
    """The function for `map_rows`. It is cached, because a new function would be compiled anew."""

    def value(params: Any, tables: Any, inputs: Any, gold: Array) -> Any:
        return measure(logits(params, tables, inputs), gold)

    return lambda shared, row: (jax.grad(value) if gradient else value)(*shared, *row)
