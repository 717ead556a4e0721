"""Sets up a command's process: logging, progress bars and the cache of compiled programs."""

import glob
import logging
import os
import platform
import re
import sys
import threading
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import jax
from jax.experimental.compilation_cache import compilation_cache
from tqdm import tqdm

from treeheap_jax import progress

_UNREADABLE = "Error reading persistent compilation cache entry for '(.*?)': "


def configure_terminal(reword: Callable[[str], str]) -> None:
    """Sends logs and progress bars to standard error. `reword` makes a message fit for the terminal."""

    class Formatter(logging.Formatter):
        def format(self, record: logging.LogRecord) -> str:
            return ("warning: " if record.levelno >= logging.WARNING else "") + reword(record.getMessage())

    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    handler = logging.StreamHandler()
    handler.setFormatter(Formatter())
    if sys.stderr.isatty():
        handler.addFilter(lambda record: not hasattr(record, progress.IN_PLACE_OF_A_BAR))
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
    """Hides the writes that report to a closed event loop after one write of a checkpoint has failed."""
    if str(unraisable.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(unraisable)


def _bar(items: Iterable[Any], label: str) -> Iterable[Any]:
    return tqdm(items, label, leave=False, delay=0.5, disable=None)


def use_compile_cache(cache_dir: str) -> None:
    """Keeps compiled programs below `cache_dir`. A folder that the user set in the environment wins."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        # Compiled code suits one machine, and a home folder may serve many.
        folder = Path(cache_dir).expanduser() / "compiled" / platform.node()
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.02)
        compilation_cache.reset_cache()  # A plugin may have compiled something already.


def repair_compile_cache() -> None:
    """Removes an entry that JAX cannot read, so that JAX writes it anew. By itself it only warns."""
    show = warnings.showwarning

    def repair_or_show(message: Any, *where: Any, **options: Any) -> None:
        if unreadable := re.match(_UNREADABLE, str(message)):
            _remove_entries(unreadable[1])
        else:
            show(message, *where, **options)

    warnings.filterwarnings("always", _UNREADABLE)
    warnings.filterwarnings("ignore", "Error writing persistent compilation cache")
    warnings.showwarning = repair_or_show


def _remove_entries(program: str) -> None:
    """Removes a function's entries for all shapes, since the warning names only the function."""
    for entry in Path(jax.config.values["jax_compilation_cache_dir"]).glob(f"{glob.escape(program)}-*-cache"):
        with suppress(OSError):
            entry.unlink()
