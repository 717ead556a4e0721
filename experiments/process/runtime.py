"""Sets up a command's own process: devices, the compile cache, logging and progress bars."""

import logging
import sys
import threading
from collections.abc import Callable, Iterable
from typing import Any

from tqdm import tqdm

from treeheap_jax import progress
from treeheap_jax.devices import configure_devices

from . import compile_cache


def configure_jax(cache_dir: str | None) -> None:
    """Call it before JAX computes anything. What the user set in the environment wins."""
    configure_devices()
    if cache_dir:
        compile_cache.use(cache_dir)


def configure_terminal(reword: Callable[[str], str]) -> None:
    """`reword` makes a logged message fit for the terminal."""

    class Formatter(logging.Formatter):
        def format(self, record: logging.LogRecord) -> str:
            return ("warning: " if record.levelno >= logging.WARNING else "") + reword(record.getMessage())

    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    handler = logging.StreamHandler()
    handler.setFormatter(Formatter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    for name in ("absl", "asyncio"):  # Orbax logs a failure once for each of its tasks, and then raises it.
        logging.getLogger(name).setLevel(logging.CRITICAL)
    sys.unraisablehook = _unless_a_late_write
    for name in ("treeheap_jax", "treeheap_experiments"):
        logging.getLogger(name).setLevel(logging.INFO)
    # From Python 3.14 on, tqdm's own lock is a named semaphore, which would leak when a signal ends the run.
    tqdm.set_lock(threading.RLock())
    progress.display.set(_bar)


def _unless_a_late_write(unraisable: Any) -> None:
    """When one write of a checkpoint has failed, the others report to an event loop that Orbax has closed."""
    if str(unraisable.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(unraisable)


def _bar(items: Iterable[Any], label: str) -> Iterable[Any]:
    return tqdm(items, label, leave=False, delay=0.5, disable=None)
