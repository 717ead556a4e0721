"""What every reader offers: a posterior over the targets for each event."""

import dataclasses
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, ClassVar, TypeVar

import jax
import numpy as np
from jaxtyping import Array, Float

from ..events import Events
from ..measures import Scores, score
from ..sharding import chunk_rows, map_rows

MOST_ROWS = 128

Arrays = dict[str, np.ndarray]
Logits = Callable[[Any, Any, Any], Array]
_Same = TypeVar("_Same", bound="Reader")


@dataclasses.dataclass(frozen=True, eq=False)
class Reader:
    """`arrays` come from the training lines. `params` are the few numbers that are fitted on dev."""

    name: str
    arrays: Arrays
    params: Arrays

    reads_window: ClassVar[bool] = False  # Or else an event's contexts.

    def prepare(self, events: Events) -> tuple[Any, Any]:
        """On the host: the tables that all events share, and a pytree with one row for each event."""
        raise NotImplementedError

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
        return self.map(_log_posterior, prepared or self.prepare(events), events.gold)

    def score(self, events: Events, prepared: Any = None) -> Scores:
        return self.map(score, prepared or self.prepare(events), events.gold)

    def map(
        self, measure: Callable[..., Any], prepared: Any, gold: np.ndarray, gradient: bool = False
    ) -> Any:
        """`measure(logits, gold)` for each event, or its gradient by the parameters."""
        tables, inputs = prepared
        numbers = sum(leaf[:1].size for leaf in jax.tree.leaves(inputs)) + 4 * len(self.arrays["log_prior"])
        function = _on_event(type(self).logits, measure, gradient)
        chunk = 1 << (min(16 * chunk_rows(numbers), MOST_ROWS).bit_length() - 1)
        return map_rows(function, (self.params, tables), (inputs, gold), chunk, loops=1)


def _log_posterior(logits: Array, gold: Array) -> Array:
    return jax.nn.log_softmax(logits)


@cache
def _on_event(logits: Logits, measure: Callable[..., Any], gradient: bool) -> Callable[..., Any]:
    def value(params: Any, tables: Any, row: Any) -> Any:
        return measure(logits(params, tables, row[0]), row[1])

    return lambda shared, row: (jax.grad(value) if gradient else value)(shared[0], shared[1], row)


def nest(prefix: str, arrays: Mapping[str, np.ndarray]) -> Arrays:
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def under(prefix: str, arrays: Mapping[str, np.ndarray]) -> Arrays:
    """The inverse of `nest`."""
    return {
        name.removeprefix(f"{prefix}."): array
        for name, array in arrays.items()
        if name.startswith(f"{prefix}.")
    }
