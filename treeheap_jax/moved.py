"""Keeps the import path of a module that has moved. Both paths give the same module object."""

import importlib
import importlib.util
import sys
from collections.abc import Mapping
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class _OldPaths:
    """An import finder and loader. Python asks it only for names that no file provides."""

    def __init__(self, new_paths: Mapping[str, str]) -> None:
        self._new_paths = new_paths

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in self._new_paths else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(self._new_paths[module.__name__])


def keep_old_paths(package: str, moves: Mapping[str, str]) -> None:
    """`moves` maps a module's former name within `package` to its present path, which may be relative."""
    paths = {f"{package}.{old}": importlib.util.resolve_name(new, package) for old, new in moves.items()}
    sys.meta_path.append(_OldPaths(paths))
