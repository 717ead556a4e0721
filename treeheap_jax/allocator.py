"""Tells glibc's `malloc` when to keep freed memory, and when to give it back.

On a CPU, XLA asks for a training step's memory as one block in every call. glibc would map a large block
afresh, and the page faults take a third of a sentence model's step. Other C libraries are left alone, and so
is glibc if the user has set a `MALLOC_*` variable.
"""

import ctypes
import gc
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -3, -4, -8  # From malloc.h.
_NEVER = -1
# Where glibc's own settings end up once large blocks have been freed.
_USUAL = {_TRIM_THRESHOLD: 64 << 20, _MMAP_THRESHOLD: 32 << 20, _MMAP_MAX: 65_536}


def use_one_heap() -> None:
    """Call it before any thread starts. A thread's heap of its own could keep no block above 64 MB."""
    if libc := _glibc():
        libc.mallopt(_ARENA_MAX, 1)


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """What is freed within the block goes back to the system only at its end."""
    if not (libc := _glibc()):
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
    """Between large steps. What is freed in the middle of a heap would otherwise stay with the process."""
    gc.collect(0)  # JAX lets go of the host arrays behind its own only at a collection.
    if libc := _glibc():
        libc.malloc_trim(0)


def _glibc() -> ctypes.CDLL | None:
    tuned = any(name.startswith("MALLOC_") for name in os.environ)
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" and not tuned else None
