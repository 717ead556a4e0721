"""A table of definitions by name, to which users' own modules may add."""

import re
import sys
import traceback
from collections.abc import Iterator, Mapping
from typing import TypeVar

from . import sources
from .errors import InputError

Definition = TypeVar("Definition")


class Registry(Mapping[str, Definition]):
    """Holds the definitions of one kind, such as networks or readers, in the order of their adding."""

    def __init__(self, what: str) -> None:
        self._what = what
        self._entries: dict[str, tuple[Definition, str]] = {}

    def add(self, name: str, definition: Definition) -> None:
        """Adds a definition. Only the module that added a name may replace it, as a rerun notebook does."""
        if not re.fullmatch("[A-Za-z][A-Za-z0-9_]*", name):  # It becomes a flag's value and a folder's name.
            raise InputError(f"The {self._what} name {name!r} must be a letter, then letters, digits or _.")
        module = _running_module()
        sources.remember_source(module)
        if name in self and self.module_of(name) != module:
            raise InputError(
                f"{self.module_of(name)} has registered the {self._what} {name!r}. Choose another name."
            )
        self._entries[name] = definition, module

    def module_of(self, name: str) -> str:
        return self._entries[name][1]

    def require(self, name: str) -> Definition:
        if name not in self:
            raise InputError(f"There is no {self._what} {name!r}. Choose from {', '.join(self)}.")
        return self[name]

    def require_stored(self, name: str, module: str | None) -> Definition:
        """Returns the definition that a checkpoint names. Its `module` is named, but never imported."""
        if name in self:
            return self[name]
        if module is None or module.startswith(f"{__package__}."):
            raise InputError(f"This version knows no {self._what} {name!r}. Upgrade treeheap_jax.")
        raise InputError(
            f"The {self._what} {name!r} was registered by the module {module!r}, which is not loaded. "
            "If you trust it, import it first, or name it in `plugins`."
        )

    def __getitem__(self, name: str) -> Definition:
        return self._entries[name][0]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)


def _running_module() -> str:
    """Names the module whose top-level code is running: one being imported, a script or a notebook."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code.co_name == "<module>":
            return frame.f_globals.get("__name__", "__main__")
    return "__main__"
