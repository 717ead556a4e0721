"""JAX's cache of compiled programs, and the repair of its damaged entries."""

import glob
import os
import platform
import re
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import jax
from jax.experimental.compilation_cache import compilation_cache

_UNREADABLE = "Error reading persistent compilation cache entry for '(.*?)': "


def use(cache_dir: str) -> None:
    """A folder that the user set in the environment wins."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        # Compiled code suits one machine, and a home folder may serve many.
        folder = Path(cache_dir).expanduser() / "compiled" / platform.node()
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.02)
        compilation_cache.reset_cache()  # A plugin may have compiled something already.


def repair_damaged_entries() -> None:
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
    """The warning names only the function, so its entries for other shapes go too."""
    for entry in Path(jax.config.values["jax_compilation_cache_dir"]).glob(f"{glob.escape(program)}-*-cache"):
        with suppress(OSError):
            entry.unlink()
