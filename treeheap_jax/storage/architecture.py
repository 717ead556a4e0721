"""The architecture of a Flax module, or of any other dataclass, as plain values for JSON, and back."""

import dataclasses
from collections.abc import Mapping
from typing import Any, TypeVar

Model = TypeVar("Model")

_OPTIONAL = "stored_if_set"


def stored_if_set(default: Any) -> Any:
    """Declares a field that an architecture names only if it is not at its default, which must never change.

    Adding such a field changes the identity of no stored model.
    """
    return dataclasses.field(default=default, metadata={_OPTIONAL: True})


def architecture(model: Any) -> dict[str, Any]:
    """Returns the model's fields, as far as they are numbers, strings, None or sequences of these."""
    fields = [field for field in dataclasses.fields(model) if field.init]
    names = [f.name for f in fields if _OPTIONAL not in f.metadata or getattr(model, f.name) != f.default]
    values = {name: getattr(model, name) for name in names if name not in ("parent", "name")}
    return {name: value for name, value in values.items() if _is_plain(value)}


def with_architecture(model: Model, fields: Mapping[str, Any]) -> Model:
    """Returns the model as it was stored, whatever its defaults have become since."""
    return dataclasses.replace(model, **{name: _frozen(value) for name, value in fields.items()})  # type: ignore[type-var]


def _is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, int | float | str)


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
