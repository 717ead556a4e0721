"""Lays a table out for the page: whole for the screen, and in parts that fit a sheet of paper."""

import unicodedata
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from treeheap_jax.storage.results import Row, csv_bytes, plain

from ..explanations import Explanations, Glossary
from ..output import latex, terminal

_OPEN_ROWS = 20  # Longer tables start closed.
_INTERVAL = {"measure", "mean", "low", "high"}  # A table is never cut between these columns.
_RESULTS = "bleu", "accuracy", "nll", "test_nll", "mean"  # The first of these is a table's chief column.
# In characters:
_SHEET = 118
_PADDING = 2
_LABELS = 50  # The most that the columns which each part repeats may take.
_WRAPPED = 24  # Longer text is wrapped.


class Column(NamedTuple):
    name: str
    kind: str  # `number`, `word`, or `text` that may be wrapped.
    width: int


class Layout(NamedTuple):
    name: str
    caption: str
    legend: dict[str, str]  # What its columns, and the names in its cells, mean.
    columns: list[Column]
    result: str | None  # The column that stays in view on a narrow screen.
    parts: list[list[Column]]  # For printing.
    rows: list[dict[str, str]]
    marked: set[int]  # The headline's rows.
    starts_open: bool
    csv: bytes
    latex: bytes | None


def lay_out(
    explanations: Explanations,
    name: str,
    rows: Sequence[Row],
    headline: Row | None = None,
    result: str | None = None,
) -> Layout:
    """Lays out these rows. Those that have the values in `headline` are marked."""
    wanted, rows = plain(headline), plain(rows)
    names = list(dict.fromkeys(key for row in rows for key in row))
    cells = [{key: terminal.cell(row.get(key)) for key in names} for row in rows]
    columns = [_column(key, rows, cells) for key in names]
    caption, meanings = explanations.of_table(name)
    words = dict.fromkeys(row[column.name] for column in columns if column.kind == "word" for row in cells)
    legend = {f"`{key}`": meanings[key] for key in names if key in meanings}
    defined = Glossary(explanations).define(*(f"`{word}`" for word in words))
    figures = [key for key in names if any(isinstance(row.get(key), float) for row in rows)]
    return Layout(
        name=name,
        caption=caption or f"The table `{name}`, as the run stored it.",
        legend=legend
        | {f"{word} in a cell" if word in legend else word: text for word, text in defined.items()},
        columns=columns,
        result=result or next((key for key in (*_RESULTS, *figures) if key in figures), None),
        parts=_parts(columns, rows),
        rows=cells,
        marked={at for at, row in enumerate(rows) if wanted and wanted.items() <= row.items()},
        starts_open=len(rows) <= _OPEN_ROWS and not explanations.tables.get(name, {}).get("closed"),
        csv=csv_bytes(names, rows),
        latex=latex.latex_bytes(names, rows) if len(rows) <= latex.MOST_ROWS else None,
    )


def _column(name: str, rows: Sequence[Row], cells: Sequence[Mapping[str, str]]) -> Column:
    widest = max(_width(row[name]) for row in cells)
    header = max(map(len, name.split("_"))) + 1  # It may break after an underscore.
    if not any(isinstance(row.get(name), str | list) for row in rows):
        return Column(name, "number", max(widest, header) + _PADDING)
    kind = "text" if widest > _WRAPPED else "word"
    return Column(name, kind, max(min(widest, _WRAPPED), header) + _PADDING)


def _width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in text)


def _parts(columns: list[Column], rows: Sequence[Row]) -> list[list[Column]]:
    """Cuts a wide table between columns. Each part repeats the first labels that tell its rows apart."""
    if sum(column.width for column in columns) <= _SHEET:
        return [columns]
    labels: list[Column] = []
    for column in columns:
        if any(isinstance(row.get(column.name), float) for row in rows):
            break
        varies = len({repr(row.get(column.name)) for row in rows}) > 1
        if (varies or column == columns[0]) and sum(kept.width for kept in (*labels, column)) <= _LABELS:
            labels.append(column)
    room = _SHEET - len(str(len(rows))) - _PADDING  # The rows are numbered.
    parts: list[list[Column]] = [[]]
    for _, group in groupby(columns, lambda column: column.name in _INTERVAL or column.name):
        together = list(group)
        if sum(kept.width for kept in (*parts[-1], *together)) > room:
            parts.append([label for label in labels if columns.index(label) < columns.index(together[0])])
        parts[-1] += together
    return parts
