"""Imports the modules that `--plugins` names. They register the user's models and experiments."""

import importlib
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from treeheap_jax.errors import InputError
from treeheap_jax.settings import Settings, setting
from treeheap_jax.sources import has_registered, source_sha256


@dataclass(frozen=True, kw_only=True)
class Plugins(Settings):
    plugins: Sequence[str] | None = setting(
        str, None, "Modules or .py files to import, which register your own models.", many=True
    )

    def load(self) -> list[str]:
        """Imports them. Returns their names, with absolute paths for those that are files."""
        return [_load(name) for name in self.plugins or ()]


def plugin_facts(names: Sequence[str]) -> dict[str, Any]:
    """Returns the hashes of the loaded plugins' code as a run records them, whatever their paths."""
    modules = [Path(name).stem if name.endswith(".py") else name for name in names]
    facts: dict[str, Any] = {f"plugin_{module}_sha256": source_sha256(module) for module in modules}
    helpers = sorted(source_sha256(module) for module in modules if not has_registered(module))
    return facts | ({"helper_plugins": helpers} if helpers else {})


def _load(name: str) -> str:
    file = Path(name if name.endswith(".py") else f"{name}.py").expanduser().absolute()
    if not name.endswith(".py") and not file.is_file():
        _import(name, Path.cwd())
        return name
    if not file.is_file() or "." in file.stem:
        raise InputError(f"The plugin {file} does not exist, or has a dot in its name. Check `plugins`.")
    found = _import(file.stem, file.parent)
    if found is None or not file.samefile(found):
        raise InputError(f"Python already has a module called {file.stem!r}. Rename {file}.")
    return str(file)


def _import(module: str, folder: Path) -> str | None:
    """Returns the module's file. An error within the module keeps its traceback, for its author."""
    if not module or module.startswith("."):
        raise InputError(f"{module!r} is not the name of a module. Check `plugins`.")
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    try:
        return getattr(importlib.import_module(module), "__file__", None)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise
        raise InputError(
            f"There is no module {module!r}. In `plugins`, name a module or a .py file."
        ) from None
