"""A hook through which long loops report progress. The library itself shows nothing."""

from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any, TypeVar

Item = TypeVar("Item")

display: ContextVar[Callable[[Iterable[Any], str], Iterable[Any]] | None] = ContextVar(
    "display", default=None
)


def track(items: Iterable[Item], label: str) -> Iterable[Item]:
    """Passes `items` through the function set in `display`, such as `tqdm.tqdm`."""
    show = display.get()
    return items if show is None else show(items, label)
