"""Imports a package when a run first needs it, so that other runs work without it."""

import importlib
from importlib import metadata
from typing import Any

from .errors import InputError


def require(module: str, purpose: str, package: str | None = None) -> Any:
    """The module. `package` is its name for pip, if that is another."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module:
            raise
        raise InputError(f"{purpose} needs a missing package. Run: pip install {package or module}") from None


def installed_version(package: str) -> str | None:
    """None for a package that is missing, or that is only on the path and was never installed."""
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None
