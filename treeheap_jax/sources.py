"""Hashes the code that a user registers, so that an edited plugin never gets an earlier one's models."""

import argparse
import ast
import dataclasses
import functools
import hashlib
import importlib.util
import inspect
import json
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import CodeType, MethodType, ModuleType, SimpleNamespace
from typing import Any

_OURS = "treeheap_jax", "treeheap_experiments"
_INSTALLED = [Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")]
_NAMESPACES = argparse.Namespace, SimpleNamespace
_REMEMBERED = "__treeheap_source_sha256__"  # Kept in the module, so that it is forgotten with the module.


def remember_source(module: str) -> None:
    """Notes a module's source as it is now. A registry calls this while the module is being imported."""
    if module in sys.modules and (digest := _files_sha256(module)):
        vars(sys.modules[module])[_REMEMBERED] = digest


def has_registered(module: str) -> bool:
    return hasattr(sys.modules[module], _REMEMBERED)


def source_sha256(module: str) -> str:
    """Returns a hash of a module's source and of the user's modules that it imports. For ours it is empty."""
    return getattr(sys.modules.get(module), _REMEMBERED, None) or _files_sha256(module)


def definition_sha256(registry: Any, name: str) -> str:
    """Returns a hash of the code behind a name in a `Registry`. For a built-in name it is empty.

    A script or a notebook also holds the runs, so there only what the definition refers to counts.
    """
    if (module := registry.module_of(name)) != "__main__":
        return source_sha256(module)
    return _sha256(json.dumps(_described(registry[name], {})))


def _files_sha256(module: str) -> str:
    if module == "__main__" or module.partition(".")[0] in _OURS:
        return ""
    sources, waiting = {}, [module]
    while waiting:
        file = _users_file(name := waiting.pop(), package=module.partition(".")[0])
        if file and name not in sources:
            sources[name] = file.read_bytes()
            package = name if file.stem == "__init__" else name.rpartition(".")[0]
            with suppress(SyntaxError):  # A file that is imported only within a function may be a draft.
                waiting += _imports(sources[name], package)
    return _sha256(repr(sorted(sources.values())))


def _imports(source: bytes, package: str | None) -> Iterator[str]:
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (base, *(f"{base}.{alias.name}" for alias in node.names))


def _users_file(module: str, package: str = "") -> Path | None:
    """Returns a module's Python file if that is in this `package`, or in none that is installed."""
    file, top = Path(getattr(_spec(module), "origin", None) or ""), module.partition(".")[0]
    is_users = top not in _OURS and (top == package or not any(map(file.is_relative_to, _INSTALLED)))
    return file if is_users and file.suffix == ".py" and file.is_file() else None


def _spec(module: str) -> ModuleSpec | None:
    """Finds a module without importing it, since a function may import it only when it is called."""
    if module in sys.modules:
        return getattr(sys.modules[module], "__spec__", None)
    package, _, name = module.rpartition(".")
    folders = getattr(_spec(package), "submodule_search_locations", None) if package else sys.path
    return PathFinder.find_spec(name, folders) if folders else None


def _described(value: Any, seen: dict[int, Any]) -> Any:
    """Returns a value as JSON, with the code of the functions and classes that `__main__` defines."""
    if value is None or isinstance(value, int | float | str | bytes):
        return repr(value)
    if isinstance(value, frozenset | set):
        return sorted(json.dumps(_described(item, seen)) for item in value)
    if isinstance(value, tuple):
        return [_described(item, seen) for item in value]
    if id(value) in seen:
        return None
    seen[id(value)] = value
    return _described(_parts(value), seen)


def _parts(value: Any) -> tuple[Any, ...]:
    """Returns what decides how a value behaves."""
    if isinstance(value, list):
        return tuple(value)
    if isinstance(value, dict):  # From Python 3.14, annotations hold a class's dict, with its line number.
        return tuple(item for item in value.items() if item[0] != "__firstlineno__")
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, value.co_consts
    if isinstance(value, functools.partial):
        return value.func, value.args, value.keywords
    if isinstance(value, property):
        return (value.fget,)
    if isinstance(value, MethodType):
        return value.__func__, value.__self__
    if not isinstance(value, type | ModuleType) and not inspect.isfunction(value := inspect.unwrap(value)):
        if hasattr(value, "tobytes"):
            return (value.tobytes(),)
        return type(value), _attributes(value)
    module = value.__name__ if isinstance(value, ModuleType) else value.__module__
    if module != "__main__":
        return value.__name__, _users_file(module or "") and source_sha256(module)
    if isinstance(value, type):
        return value.__bases__, {k: v for k, v in vars(value).items() if callable(v) or k[0] != "_"}
    used = [value.__globals__.get(name) for name in _names(value.__code__)]
    used += [cell.cell_contents for cell in value.__closure__ or ()]
    return value.__code__, value.__defaults__, value.__kwdefaults__, used


def _attributes(value: Any) -> Any:
    """Returns what the user has put into an object. The state of a library's object is left out."""
    if dataclasses.is_dataclass(value):
        return [getattr(value, x.name, None) for x in dataclasses.fields(value) if x.name != "parent"]
    is_users = (module := type(value).__module__) == "__main__" or _users_file(module)
    return getattr(value, "__dict__", None) if is_users or isinstance(value, _NAMESPACES) else None


def _names(code: CodeType) -> list[str]:
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return [*code.co_names, *(name for constant in inner for name in _names(constant))]


def _sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
