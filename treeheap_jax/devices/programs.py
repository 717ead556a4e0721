"""Keeps a long-lived process from holding more compiled programs than Linux allows."""

from pathlib import Path

import jax

_MAPPINGS, _LIMIT = Path("/proc/self/maps"), Path("/proc/sys/vm/max_map_count")


def drop_programs_if_many(share: float = 0.5) -> None:
    """Empties JAX's caches in memory if the process holds more than `share` of its memory mappings.

    Each kernel compiled for a CPU takes a few mappings, and a run with new shapes takes thousands. JAX keeps
    them all, and crashes at the limit, which is 65,530 by default.
    """
    if _LIMIT.exists() and _MAPPINGS.read_bytes().count(b"\n") > share * int(_LIMIT.read_text()):
        jax.clear_caches()
