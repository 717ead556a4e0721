"""Lets long work report its progress and its time. The library itself shows nothing."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

Item = TypeVar("Item")

IN_PLACE_OF_A_BAR = "in_place_of_a_bar"  # Marks the log records that a terminal with a progress bar can drop.

display: ContextVar[Callable[[Iterable[Any], str], Iterable[Any]] | None] = ContextVar(
    "display", default=None
)

_seconds: ContextVar[dict[str, float] | None] = ContextVar("seconds", default=None)
_log = logging.getLogger(__name__)


def track(items: Iterable[Item], label: str) -> Iterable[Item]:
    """Passes `items` through the function set in `display`, such as `tqdm.tqdm`."""
    show = display.get()
    return items if show is None else show(items, label)


@contextmanager
def stage(name: str) -> Iterator[None]:
    """Logs how long a part of a run took, and adds it to the `stopwatch` around it."""
    start = time.perf_counter()
    yield
    elapsed = time.perf_counter() - start
    if (seconds := _seconds.get()) is not None:
        seconds[name] = seconds.get(name, 0) + elapsed
    _log.info("%s: %.1f s", name, elapsed)


@contextmanager
def stopwatch() -> Iterator[dict[str, float]]:
    """Collects the seconds of the stages within it, by name."""
    seconds: dict[str, float] = {}
    token = _seconds.set(seconds)
    try:
        yield seconds
    finally:
        _seconds.reset(token)
