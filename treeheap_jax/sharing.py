"""Lets the trials of a sweep share what they have in common. Outside `sharing`, nothing is kept."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

Value = TypeVar("Value")

_kept: ContextVar[dict[str, list[tuple[Any, Any]]] | None] = ContextVar("kept", default=None)


@contextmanager
def sharing() -> Iterator[None]:
    token = _kept.set(defaultdict(list))
    try:
        yield
    finally:
        _kept.reset(token)


def is_sharing() -> bool:
    return _kept.get() is not None


def shared(kind: str, key: Any, make: Callable[[], Value], keep: int = 1) -> Value:
    """Returns what `make` gives, or gave for an equal `key` among the last `keep`. Do not change it."""
    kept = _kept.get()
    if kept is None:
        return make()
    entries = kept[kind]
    for earlier, value in entries:
        if earlier == key:
            return value
    if len(entries) >= keep:
        del entries[0]  # First, so that two large tables are never held at once.
    entries.append((key, make()))
    return entries[-1][1]
