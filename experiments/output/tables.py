"""Defines what a command makes of its results: tables to store, views of them to print, and claims."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from treeheap_jax.storage.results import Row, plain

Figures = Mapping[str, Any]  # What was measured for a claim.
State = Callable[[str, Figures], str]  # Words a claim, from its name and its figures.


class View(NamedTuple):
    title: str
    rows: list[Row]
    columns: Sequence[str]


class Table:
    """Rows under named columns. It has its columns even if it has no rows."""

    def __init__(self, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
        self.columns = list(columns)
        self.rows: list[Row] = [dict(zip(self.columns, plain(row), strict=True)) for row in rows]

    @classmethod
    def of(cls, columns: type | Sequence[str], records: Iterable[Any]) -> "Table":
        """Makes a row of each record's attributes. `columns` names them, or is the records' dataclass."""
        names = columns_of(columns) if isinstance(columns, type) else columns
        return cls(names, ([getattr(record, name) for name in names] for record in records))

    def view(
        self, title: str, columns: str | None = None, where: Callable[[Row], bool] | None = None
    ) -> View:
        """Selects what the terminal shows. `columns` are separated by spaces."""
        return View(title, list(filter(where, self.rows)), columns.split() if columns else self.columns)


class Claim(NamedTuple):
    """A statement that the results may bear out. One that fails is a finding, not an error."""

    name: str
    statement: str
    holds: bool
    figures: Figures
    unsettled: bool = False  # It does not hold, but it lies within the noise, so it does not fail either.

    @classmethod
    def stated(
        cls, state: State, name: str, holds: bool, figures: Figures, unsettled: bool = False
    ) -> "Claim":
        return cls(name, state(name, figures), holds, figures, unsettled)

    def record(self) -> Row:
        verdict = "holds" if self.holds else "unsettled" if self.unsettled else "fails"
        return plain(
            {"holds": bool(self.holds), "verdict": verdict, "statement": self.statement, **self.figures}
        )


class Output(NamedTuple):
    """The tables to store, the views of them to print, and the claims."""

    tables: dict[str, Table]
    views: list[View]
    claims: Iterable[Claim] = ()


def tables_of(results: Any, prefix: str = "") -> dict[str, Table]:
    """Makes a table of each field that holds a list of dataclasses, unless it is empty."""
    return {
        prefix + name: Table.of(type(records[0]), records)
        for name, records in vars(results).items()
        if isinstance(records, list) and records and dataclasses.is_dataclass(records[0])
    }


def columns_of(record: type) -> list[str]:
    return [field.name for field in dataclasses.fields(record)]
