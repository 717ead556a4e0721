"""Hashes the code that a user registers, so that an edited plugin never gets an earlier one's models."""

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
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

_OURS = "treeheap_jax", "treeheap_experiments"
_INSTALLED = [Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")]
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
        found = sys.modules.get(name := waiting.pop())
        if found and name not in sources and _is_users(found, package=module.partition(".")[0]):
            sources[name] = Path(str(found.__file__)).read_bytes()
            waiting += _imports(sources[name], found.__package__)
    return _sha256(repr(sorted(sources.values())))


def _imports(source: bytes, package: str | None) -> Iterator[str]:
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (base, *(f"{base}.{alias.name}" for alias in node.names))


def _is_users(module: ModuleType | None, package: str = "") -> bool:
    """Says whether a module is a Python file in this `package`, or in none that is installed."""
    file = Path(getattr(module, "__file__", None) or "")
    if not module or file.suffix != ".py" or (top := module.__name__.partition(".")[0]) in _OURS:
        return False
    return file.is_file() and (top == package or not any(map(file.is_relative_to, _INSTALLED)))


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
    if isinstance(value, list | dict):
        return tuple(value.items() if isinstance(value, dict) else value)
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, value.co_consts
    if isinstance(value, functools.partial):
        return value.func, value.args, value.keywords
    if isinstance(value, property):
        return (value.fget,)
    if not isinstance(value, type | ModuleType) and not inspect.isfunction(value := inspect.unwrap(value)):
        if hasattr(value, "tobytes"):
            return (value.tobytes(),)
        fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
        return type(value), *(getattr(value, field.name, None) for field in fields if field.name != "parent")
    module = value.__name__ if isinstance(value, ModuleType) else value.__module__
    if module != "__main__":
        return value.__name__, _is_users(sys.modules.get(module)) and source_sha256(module)
    if isinstance(value, type):
        return value.__bases__, {k: v for k, v in vars(value).items() if callable(v) or k[0] != "_"}
    used = [value.__globals__.get(name) for name in _names(value.__code__)]
    return value.__code__, value.__defaults__, used, [cell.cell_contents for cell in value.__closure__ or ()]


def _names(code: CodeType) -> list[str]:
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return [*code.co_names, *(name for constant in inner for name in _names(constant))]


def _sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
