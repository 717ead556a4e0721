"""Runs host work on spare cores. NumPy and SciPy let other threads run while they compute."""

import contextvars
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from queue import SimpleQueue
from typing import Any, TypeVar

from . import progress

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_THREADS = 4  # Each holds temporary arrays.


def in_parallel(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    with ThreadPoolExecutor(min(_MOST_THREADS, os.cpu_count() or 1)) as pool:
        return list(pool.map(function, items))


@contextmanager
def made_ahead(items: Iterable[Item]) -> Iterator[Iterator[Item]]:
    """Gives the same items and the same error, which another thread makes while earlier ones are used.

    When the block is left, that thread stops at its next step of `progress.track`.
    """
    made: SimpleQueue[Any] = SimpleQueue()
    abandoned = threading.Event()

    def until_abandoned(steps: Iterable[Any], label: str = "") -> Iterator[Any]:
        for step in steps:
            if abandoned.is_set():
                raise CancelledError
            yield step

    def make() -> None:
        progress.display.set(until_abandoned)  # Its bars would draw over the caller's.
        for item in until_abandoned(items):
            made.put(item)

    def taken() -> Iterator[Item]:
        while (item := made.get()) is not making:
            yield item
        making.result()

    with ThreadPoolExecutor(1) as pool:
        making = pool.submit(contextvars.copy_context().run, make)
        making.add_done_callback(made.put)  # The finished task marks the end.
        try:
            yield taken()
        finally:
            abandoned.set()
