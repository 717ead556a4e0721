"""A table as the page shows it: with its caption from tables.toml, in parts that fit a sheet of paper."""

import tomllib
import unicodedata
from collections.abc import Mapping, Sequence
from itertools import groupby, takewhile
from pathlib import Path
from typing import Any, NamedTuple

from treeheap_jax import experiments, settings
from treeheap_jax.storage.results import Row, csv_bytes, plain

from ..output import terminal
from .glossary import Glossary

MAIN = "main_result"

_TEXTS = tomllib.loads(Path(__file__).with_name("tables.toml").read_text("utf-8"))
_OPEN_ROWS = 20  # Longer tables start closed.
_INTERVAL = {"measure", "mean", "low", "high"}  # A table is never cut between these columns.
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
    parts: list[list[Column]]
    rows: list[dict[str, str]]
    marked: set[int]  # The headline's rows.
    starts_open: bool
    csv: bytes


def lay_out(topics: Sequence[str], name: str, rows: Sequence[Row], headline: Row | None = None) -> Layout:
    """`headline` has values that only the rows to be marked have."""
    wanted, rows = plain(headline), plain(rows)
    names = list(dict.fromkeys(key for row in rows for key in row))
    cells = [{key: terminal.cell(row.get(key)) for key in names} for row in rows]
    columns = [_column(key, rows, cells) for key in names]
    caption, meanings = explanation(topics[-1], name, names)
    words = dict.fromkeys(row[one.name] for one in columns if one.kind == "word" for row in cells)
    legend = {f"`{key}`": meanings[key] for key in names if key in meanings}
    defined = Glossary(topics).define(*(f"`{word}`" for word in words))
    return Layout(
        name=name,
        caption=caption or f"The table `{name}`, as the run stored it.",
        legend=legend
        | {f"{word} in a cell" if word in legend else word: text for word, text in defined.items()},
        parts=_parts(columns, rows),
        rows=cells,
        marked={at for at, row in enumerate(rows) if wanted and wanted.items() <= row.items()},
        starts_open=len(rows) <= _OPEN_ROWS and not _entry(topics[-1], name).get("closed"),
        csv=csv_bytes(names, rows),
    )


def explanation(experiment: str, table: str, columns: Sequence[str]) -> tuple[str | None, dict[str, str]]:
    """The table's caption and the meanings of its columns, as far as tables.toml has them."""
    entry = _entry(experiment, table.removeprefix("sealed_"))
    meanings = _TEXTS["columns"] | _entry(experiment, "columns") | entry.get("columns", {})
    meanings |= {flag: _help(flag[2:]) for flag in columns if flag.startswith("--")}
    if table == "trials" and "trial" in columns:
        meanings |= {axis: f"the value of `--{axis}`" for axis in columns[: columns.index("trial")]}
    caption = entry.get("caption")
    if caption and table.startswith("sealed_"):
        caption = caption.replace("on dev", "on the sealed lines")
    return caption, {key: meanings[key] for key in columns if key in meanings}


def _help(flag: str) -> str:
    """What a flag sets, if all the experiments that have it agree."""
    configs = (getattr(experiments, name) for name in experiments.__all__ if name.endswith("Config"))
    helps = {own[flag].help for own in map(settings.declared, configs) if flag in own}
    return helps.pop().removesuffix(".") if len(helps) == 1 else "a flag's value"


def _entry(experiment: str, key: str) -> dict[str, Any]:
    """An experiment's entry, over that of the experiment which it is `like`, or else that of `all`."""
    own = _TEXTS.get(experiment, {})
    return (_entry(own["like"], key) if "like" in own else _TEXTS["all"].get(key, {})) | own.get(key, {})


def _column(name: str, rows: Sequence[Row], cells: Sequence[Mapping[str, str]]) -> Column:
    widest = max(_width(row[name]) for row in cells)
    header = max(map(len, name.split("_"))) + 1  # It may break after an underscore.
    if not any(isinstance(row.get(name), str | list) for row in rows):
        return Column(name, "number", max(widest, header) + _PADDING)
    return Column(
        name, "text" if widest > _WRAPPED else "word", max(min(widest, _WRAPPED), header) + _PADDING
    )


def _width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in text)


def _parts(columns: list[Column], rows: Sequence[Row]) -> list[list[Column]]:
    """A wide table is cut between columns. Each part repeats the first labels that tell its rows apart."""
    if sum(column.width for column in columns) <= _SHEET:
        return [columns]
    leading = takewhile(
        lambda column: not any(isinstance(row.get(column.name), float) for row in rows), columns
    )
    labels: list[Column] = []
    for column in leading:
        varies = len({repr(row.get(column.name)) for row in rows}) > 1
        if (varies or column == columns[0]) and sum(one.width for one in (*labels, column)) <= _LABELS:
            labels.append(column)
    room = _SHEET - len(str(len(rows))) - _PADDING  # The rows are numbered.
    parts: list[list[Column]] = [[]]
    for _, group in groupby(columns, lambda column: column.name in _INTERVAL or column.name):
        together = list(group)
        if sum(one.width for one in (*parts[-1], *together)) > room:
            parts.append([label for label in labels if columns.index(label) < columns.index(together[0])])
        parts[-1] += together
    return parts
