"""Lets another thread, such as one that watches for signals, stop a run without losing work."""

import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_requested = threading.Event()
_lock = threading.Lock()
_postponing = 0
_temporary_folders: set[Path] = set()


class Stopped(BaseException):
    """The run ended because a stop was requested. What it had done is saved."""


def request() -> bool:
    """Asks the run to stop. True means that it has something to save first, and then raises `Stopped`."""
    with _lock:
        _requested.set()
        return _postponing > 0


def requested() -> bool:
    return _requested.is_set()


@contextmanager
def postponed() -> Iterator[None]:
    """Holds back a stop that is requested within this block until its end."""
    global _postponing
    with _lock:
        _raise_if_requested()
        _postponing += 1
    try:
        yield
    finally:
        with _lock:
            _postponing -= 1
    _raise_if_requested()


def _raise_if_requested() -> None:
    if _requested.is_set():
        _requested.clear()
        raise Stopped


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """Makes a folder that is removed at the end of the block, or by `remove_temporary_folders`."""
    folder = Path(tempfile.mkdtemp(prefix="treeheap-"))
    _temporary_folders.add(folder)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        _temporary_folders.discard(folder)


def remove_temporary_folders() -> None:
    """Cleans up for a process that is about to end without leaving its blocks."""
    for folder in list(_temporary_folders):
        shutil.rmtree(folder, ignore_errors=True)
