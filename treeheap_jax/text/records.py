"""Defines what the readers of all formats share: a record, a bad row, and a chosen column."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ..errors import InputError


class Record(NamedTuple):
    line: int  # Where it starts, from 1. In a Parquet file or a JSON array, its row.
    texts: list[str]  # One for each chosen column.


class BadRow(NamedTuple):
    """A record that cannot be read, and that can be skipped without losing any other."""

    line: int
    cause: str
    unit: str = "line"


Records = Iterator[Record | BadRow]


@dataclass
class Column:
    """Holds the `column` setting. Plain digits are a number, and may also be meant as a name."""

    name: str | None = None
    number: int | None = None  # From 1.
    key: str | None = None  # What the number stood for in the first record that had keys.

    @classmethod
    def parse(cls, setting: str | int | None) -> "Column":
        if setting in (None, ""):
            return cls()
        kind, _, value = (text := str(setting)).partition(":")
        if kind == "name" and value:
            return cls(name=value)
        if kind == "number" and value.isdecimal():
            return cls(number=int(value))
        return cls(text, int(text) if text.isdecimal() else None)

    @property
    def is_given(self) -> bool:
        return self != Column()

    def by_key(self, path: Path, keys: Sequence[str]) -> "Column":
        """Turns a number into the key that it stands for, in a file whose first record has these keys."""
        if self.number is None:
            return self
        if self.name in keys and keys.index(self.name) != self.number - 1:
            raise self.ambiguity(path, keys)
        if self.key not in keys:
            self.key = keys[self.number - 1] if 0 < self.number <= len(keys) else None
        return self if self.key is None else Column(self.key.strip())

    def ambiguity(self, path: Path, names: Sequence[str]) -> InputError:
        return InputError(
            f"In {path}, {self.name} is a column's number and also a header name ({show(names)}). Choose by "
            f"name with `column=name:{self.name}`, or by position with `column=number:{self.name}`."
        )


def matches(names: Sequence[str], wanted: str) -> list[int]:
    """Returns the places of `wanted` among `names`: exactly or, failing that, in any letter case."""
    exact = [i for i, name in enumerate(names) if name.strip() == wanted]
    return exact or [i for i, name in enumerate(names) if name.strip().casefold() == wanted.casefold()]


def show(fields: Iterable[object]) -> str:
    return ", ".join(f"{i}: {str(field).strip()[:30]!r}" for i, field in enumerate(islice(fields, 20), 1))


def no_such_column(path: Path, column: Column, names: Sequence[object]) -> InputError:
    """Returns the error for a file in which `column` picks none of its columns, and lists these."""
    if not column.is_given:
        return InputError(f"{path} has {len(names)} columns ({show(names)}). Choose one with `column`.")
    wanted = repr(column.name) if column.number is None else column.number
    advice = f"Set `column` to one of these: {show(names)}."
    if len(names) == 1 and {",", ";"} & set(str(names[0])):
        advice += " If commas or semicolons separate its columns, read it with `format=csv`."
    return InputError(f"{path} has no column {wanted}. {advice}")
