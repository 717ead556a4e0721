"""Settings of the whole process: devices, the compile cache, logging and progress bars."""

import logging
import os
import platform
import sys
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from absl import flags
from tqdm import tqdm

from treeheap_jax import progress

from . import terminal

_MOST_CPU_DEVICES = 8
_WIDE_VECTORS = "--xla_cpu_prefer_vector_width"


def configure(config: flags.FlagValues) -> None:
    configure_jax(config.cache_dir if "cache_dir" in config else None)
    _configure_terminal()


def configure_jax(cache_dir: str | None) -> None:
    """Call it before JAX computes anything. What the user set in the environment wins."""
    import jax

    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    xla_flags = os.environ.get("XLA_FLAGS", "")
    if platform.machine() == "x86_64" and _WIDE_VECTORS not in xla_flags:
        os.environ["XLA_FLAGS"] = f"{xla_flags} {_WIDE_VECTORS}=512".strip()
    if "JAX_NUM_CPU_DEVICES" not in os.environ and "host_platform_device_count" not in xla_flags:
        # The programs here are many small operations, which XLA does not spread over cores by itself.
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        jax.config.update("jax_num_cpu_devices", min(cores, _MOST_CPU_DEVICES))
    if cache_dir and "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        # Compiled code suits one machine, and a home folder may serve many.
        folder = Path(cache_dir).expanduser() / "compiled" / platform.node()
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.02)
        # JAX compiles again when an entry is damaged or cannot be written.
        warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")


def _configure_terminal() -> None:
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    handler = logging.StreamHandler()
    handler.setFormatter(_Printable())
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    logging.getLogger("absl").setLevel(logging.ERROR)
    logging.getLogger(__package__).setLevel(logging.INFO)
    progress.display.set(_bar)


class _Printable(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return ("warning: " if record.levelno >= logging.WARNING else "") + terminal.printable(
            record.getMessage()
        )


def _bar(items: Iterable[Any], label: str) -> Iterable[Any]:
    return tqdm(items, label, leave=False, delay=0.5, disable=None)
