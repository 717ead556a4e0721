"""Manages this process's memory: its limit, the blocks that `malloc` keeps, and the programs that JAX keeps.

On a CPU, XLA asks for a training step's memory as one block in every call. glibc would map a large block
afresh, and the page faults take a third of a sentence model's step. Other C libraries are left alone, and so
is glibc if the user has set a `MALLOC_*` variable.

Nothing here changes a setting or drops a program until a command, or `configure_devices`, has allowed it.
"""

import ctypes
import gc
import logging
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -3, -4, -8  # From malloc.h.
_NEVER = -1
# Where glibc's settings end up by themselves, once large blocks have been freed.
_USUAL = {_TRIM_THRESHOLD: 64 << 20, _MMAP_THRESHOLD: 32 << 20, _MMAP_MAX: 65_536}
_MAPPINGS, _LIMIT = Path("/proc/self/maps"), Path("/proc/sys/vm/max_map_count")
_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")

_may_drop_programs = _may_keep_memory = False
_log = logging.getLogger(__name__)


def allow_tuning() -> None:
    """Lets the library drop JAX's programs and, if the user chose one heap, keep memory while it trains."""
    global _may_drop_programs
    _may_drop_programs = True
    if "glibc.malloc.arena_max=1" in os.environ.get("GLIBC_TUNABLES", "").split(":"):
        use_one_heap()


def use_one_heap() -> None:
    """Lets training keep its memory. Call it before any thread starts, whose heap could keep only 64 MB."""
    global _may_keep_memory
    _may_keep_memory = True
    if libc := _glibc():
        libc.mallopt(_ARENA_MAX, 1)


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """Gives what is freed within the block back to the system only at its end, after `use_one_heap`."""
    if not (_may_keep_memory and (libc := _glibc())):
        yield
        return
    libc.mallopt(_MMAP_MAX, 0)
    libc.mallopt(_TRIM_THRESHOLD, _NEVER)
    try:
        yield
    finally:
        for setting, value in _USUAL.items():
            libc.mallopt(setting, value)
        libc.malloc_trim(0)


def give_back_freed_memory() -> None:
    """Returns freed blocks to the system. Those in the middle of a heap would stay with the process."""
    gc.collect(0)  # JAX lets go of the host arrays behind its arrays only at a collection.
    if libc := _glibc():
        libc.malloc_trim(0)


def _glibc() -> ctypes.CDLL | None:
    tuned = any(name.startswith("MALLOC_") for name in os.environ)
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" and not tuned else None


def drop_programs_if_many(share: float = 0.5) -> None:
    """Empties JAX's caches if the process holds more than `share` of the memory mappings that Linux allows.

    Each kernel compiled for a CPU takes a few mappings, and a run with new shapes takes thousands. JAX keeps
    them all, and crashes at the limit, which is 65,530 by default. Before `allow_tuning` this only warns.
    """
    if not _LIMIT.exists() or _MAPPINGS.read_bytes().count(b"\n") <= share * int(_LIMIT.read_text()):
        return
    if _may_drop_programs:
        import jax  # A command imports this module before anything slow.

        jax.clear_caches()
    else:
        _log.warning(
            "JAX holds so many compiled programs that it may crash at Linux's limit on memory mappings. "
            "Call jax.clear_caches() between runs, or treeheap_jax.devices.configure_devices() at the start."
        )


def host_memory() -> int:
    """Returns the machine's memory in bytes, or the lower limit of a container or of a cluster's job."""
    limits = [psutil.virtual_memory().total]
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else []:
        _, controllers, group = line.split(":", 2)
        path, name = Path(group.lstrip("/")), "memory.limit_in_bytes" if controllers else "memory.max"
        for folder in (path, *path.parents):
            with suppress(OSError, ValueError):  # It has no limit.
                limits.append(int((_GROUPS / controllers / folder / name).read_text()))
    return min(limits)
