"""Settings that are declared once. Their checks, their record, and a command's flags and help follow."""

import dataclasses
import math
import numbers
import os
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any, TypeVar

from .errors import InputError

Built = TypeVar("Built")

_KEY = "setting"
_ACCEPTED = {
    bool: bool,
    int: numbers.Integral,
    float: numbers.Real,
    str: str | os.PathLike | numbers.Integral,
}


@dataclasses.dataclass(frozen=True)
class Setting:
    kind: type  # bool, int, float or str.
    help: str
    many: bool = False  # It holds one or more values, as a tuple without repeats.
    low: int | float | None = None
    high: int | float | None = None
    choices: Collection[str] | None = None  # It may be a registry, which grows.
    path: bool = False  # A value that is not among the choices names a file, and is made absolute.
    trains: bool = True  # It shapes training. Otherwise it shapes scoring, or chooses which models there are.

    def checked(self, name: str, given: Any) -> Any:
        """Returns the value in its normal form, or raises an error that says what is allowed."""
        several = self.many and isinstance(given, Iterable) and not isinstance(given, str)
        values = list(given) if several else [given]
        if self.path and "" in values:
            raise InputError(empty_path(name))
        if not all(map(self._allows, values)) or not (values or self.path):
            raise InputError(f"`{name}={','.join(map(str, values))}` cannot be used: {self._allowed()}.")
        if not self.many:
            return self._normal(given)
        if self.path:  # A file may be read twice.
            return tuple(self._normal(value) for value in values)
        return tuple(dict.fromkeys(map(self._normal, values)))

    def _allows(self, value: Any) -> bool:
        if not isinstance(value, _ACCEPTED[self.kind]) or isinstance(value, bool) != (self.kind is bool):  # type: ignore[arg-type]
            return False
        if self.kind in (int, float):
            return self.low <= value <= (math.inf if self.high is None else self.high)  # type: ignore[operator]
        return self.choices is None or self.path or value in self.choices

    def _normal(self, value: Any) -> Any:
        if self.path and value not in (self.choices or ()):
            return str(_absolute(Path(value).expanduser()))
        return self.kind(value)

    def _allowed(self) -> str:
        if self.choices is not None and not self.path:
            return f"choose from {', '.join(self.choices)}"
        if self.kind not in (int, float):
            return "give True or False" if self.kind is bool else "give text"
        noun = "whole number" if self.kind is int else "number"
        span = f"from {self.low:,}" if self.high is None else f"from {self.low:,} to {self.high:,}"
        return f"give {noun}s {span}" if self.many else f"give a {noun} {span}"


def empty_path(name: str) -> str:
    return f"`{name}` is empty, or has an empty item. Is a variable unset? Name a file, or leave it out."


def inherited(name: str, value: Any) -> str:
    """Words the refusal of a setting that contradicts the run of `init_from`."""
    shown = "the default" if value is None else value
    return f"With `init_from`, `{name}` is that run's ({shown}). Leave it out."


def _absolute(path: Path) -> Path:
    """A link to a file stays a link if its suffix says more than its target's, as in a download cache."""
    target = path.resolve()
    keeps_link = path.suffix and path.suffixes[-2:] != target.suffixes[-2:] and not target.is_dir()
    is_pipe = path.exists() and not target.exists()  # Such as /dev/stdin, whose target is no path.
    return path.parent.resolve() / path.name if keeps_link or is_pipe else target


def setting(kind: type, default: Any, help: str, **limits: Any) -> Any:
    """Declares a field of `Settings`. A default that is a function is called for each new instance."""
    return _field(Setting(kind, help, **limits), default)


def with_default(owner: type, name: str, default: Any, **changes: Any) -> Any:
    """Declares a setting of another class again, with another default and any other `changes`."""
    return _field(dataclasses.replace(declared(owner)[name], **changes), default)


def _field(declaration: Setting, default: Callable[[], Any] | Any) -> Any:
    if callable(default):
        return dataclasses.field(default_factory=default, metadata={_KEY: declaration})
    return dataclasses.field(default=default, metadata={_KEY: declaration})


def declared(owner: Any) -> dict[str, Setting]:
    """Returns the settings of a class or an instance, by name."""
    return {field.name: field.metadata[_KEY] for field in dataclasses.fields(owner) if _KEY in field.metadata}


def defaults(owner: Any) -> dict[str, Any]:
    fields = [field for field in dataclasses.fields(owner) if _KEY in field.metadata]
    return {
        field.name: field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
        for field in fields
    }


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """Checks its settings when it is made. One whose default is None may be None."""

    def __post_init__(self) -> None:
        optional = {field.name for field in dataclasses.fields(self) if field.default is None}
        for name, declaration in declared(self).items():
            value = getattr(self, name)
            if value is not None or name not in optional:
                object.__setattr__(self, name, declaration.checked(name, value))

    def record(self) -> dict[str, Any]:
        """Returns the values by name, sorted, as results.json and stored models hold them."""
        return {name: getattr(self, name) for name in sorted(declared(self))}

    def build(self, kind: type[Built], **given: Any) -> Built:
        """Builds a dataclass from the `given` values, and from the settings that are named as its fields."""
        names = {field.name for field in dataclasses.fields(kind)} & declared(self).keys()  # type: ignore[arg-type]
        return kind(**{name: getattr(self, name) for name in names} | given)
