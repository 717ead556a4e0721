"""The text of each record of one file: plain text, TSV, CSV or JSON Lines."""

import csv
import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from ..errors import InputError
from .lines import MAX_LINE_CHARACTERS, format_suffix, read_lines

_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
SUFFIXES = (".txt", ".text", ".tsv", ".tab", ".csv", *_JSON_SUFFIXES)

_HEAD_LINES = 200  # How far to look for a table's header, delimiter and width.


class BadRow(NamedTuple):
    """A record that cannot be read, and that can be skipped without losing any other."""

    line: int
    cause: str


Row = tuple[int, list[str]]  # A line number and the fields that start there.


def read_records(path: Path, column: str | None, encoding: str) -> Iterator[str | BadRow]:
    """Yields the chosen column of each record. The suffix gives the format."""
    lines: Iterator[str] = read_lines(path, encoding, "Name its encoding with `encoding`.")
    suffix = format_suffix(path)
    if suffix in _JSON_SUFFIXES:
        yield from _json_records(path, lines, column)
        return
    head = list(islice(lines, _HEAD_LINES))
    lines = chain(head, lines)
    if suffix == ".csv":
        yield from _table_records(path, _csv_rows(path, lines, _delimiter(path, head, column)), column)
    elif suffix in (".tsv", ".tab") or column or _usual_width(_tab_rows(map(str.strip, head)))[0] > 1:
        yield from _table_records(path, _tab_rows(lines), column)
    else:
        yield from lines


def _tab_rows(lines: Iterable[str]) -> Iterator[Row]:
    return ((number, line.split("\t")) for number, line in enumerate(lines, 1) if line.strip())


def _csv_rows(path: Path, lines: Iterable[str], delimiter: str) -> Iterator[Row | BadRow]:
    csv.field_size_limit(MAX_LINE_CHARACTERS)
    plain = (line.replace("\r", " ").rstrip(" \n") + "\n" for line in lines)
    reader = csv.reader(plain, delimiter=delimiter, strict=True, skipinitialspace=True)
    while True:
        start = reader.line_num + 1
        try:
            fields = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            if reader.line_num > start:
                raise InputError(
                    f"{path}, line {start}: a quote opens here and swallows the rows after it. Close it."
                ) from None
            yield BadRow(start, f"its quotes are malformed ({error})")
        else:
            if any(field.strip() for field in fields):
                yield start, fields


def _usual_width(rows: Iterable[Row | BadRow]) -> tuple[int, float]:
    """The commonest number of fields, and the share of rows that have it."""
    widths = Counter(0 if isinstance(row, BadRow) else len(row[1]) for row in rows)
    if not widths:
        return 1, 0.0
    width = max(widths, key=lambda width: (widths[width], width))
    return width, widths[width] / widths.total()


def _delimiter(path: Path, head: Sequence[str], column: str | None) -> str:
    """Of comma, semicolon and tab, the one that makes the first lines a regular table."""
    fits = {}
    for delimiter in ",;\t":
        rows: list[Row | BadRow] = []
        try:
            rows.extend(_csv_rows(path, head, delimiter))
        except InputError:  # The head may end inside a quoted field.
            rows.append(BadRow(0, ""))
        width, share = _usual_width(rows)
        named = column is not None and not column.isdecimal() and _find_header(rows, column) is not None
        fits[delimiter] = (named, width > 1, share)
    best, second = sorted(fits, key=fits.__getitem__, reverse=True)[:2]
    if fits[best] == fits[second] and fits[best][1]:
        raise InputError(
            f"{path} reads as a table with {best!r} and with {second!r} between its fields. "
            "Give it a header and name the column, or save it as TSV."
        )
    return best


def _matches(names: Sequence[str], column: str) -> list[int]:
    """Where `column` stands among `names`: exactly or, failing that, in any letter case."""
    exact = [i for i, name in enumerate(names) if name.strip() == column]
    return exact or [i for i, name in enumerate(names) if name.strip().casefold() == column.casefold()]


def _find_header(rows: Sequence[Row | BadRow], column: str) -> int | None:
    """The first row that holds the name and is not a one-cell title above a wider table."""
    least = min(_usual_width(rows)[0], 2)
    for at, row in enumerate(rows):
        if not isinstance(row, BadRow) and len(row[1]) >= least and _matches(row[1], column):
            return at
    return None


def _show(fields: Iterable[object]) -> str:
    return ", ".join(f"{i}: {str(field).strip()[:30]!r}" for i, field in enumerate(islice(fields, 20), 1))


def _table_records(path: Path, rows: Iterator[Row | BadRow], column: str | None) -> Iterator[str | BadRow]:
    head = list(islice(rows, _HEAD_LINES))
    if not head:
        return
    width, _ = _usual_width(head)
    columns = _show(
        next((row[1] for row in head if not isinstance(row, BadRow) and len(row[1]) == width), [])
    )
    if column is None:
        if width > 1:
            raise InputError(f"{path} has {width} columns ({columns}). Choose one with `column`.")
        index = 0
    elif column.isdecimal():
        index = int(column) - 1
        if not 0 <= index < width:
            raise InputError(f"{path} has no column {column}. Set `column` to one of these: {columns}.")
    else:
        at = _find_header(head, column)
        if at is None:
            raise InputError(f"{path} has no column {column!r}. Set `column` to one of these: {columns}.")
        index, *others = _matches(head[at][1], column)
        if others:
            raise InputError(f"{path} has several columns named {column!r}. Rename all but one.")
        width, head = len(head[at][1]), head[at + 1 :]
    for row in chain(head, rows):
        if isinstance(row, BadRow):
            yield row
        elif len(row[1]) < width or "".join(row[1][width:]).strip():
            yield BadRow(row[0], f"it has {len(row[1])} field(s) where the table has {width}")
        else:
            yield row[1][index]


def _json_records(path: Path, lines: Iterable[str], column: str | None) -> Iterator[str | BadRow]:
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line, strict=False)
        except (ValueError, RecursionError):
            yield BadRow(number, "it is not one whole JSON value, as each line of JSON Lines must be")
            continue
        values = list(record.values()) if isinstance(record, dict) else record
        values = values if isinstance(values, list) else [values]
        shown = record if isinstance(record, dict) else values
        if column is None and len(values) > 1:
            raise InputError(f"{path} has {len(values)} columns ({_show(shown)}). Choose one with `column`.")
        if column is None or column.isdecimal():
            found = [i for i in [int(column or 1) - 1] if 0 <= i < len(values)]
        else:
            found = _matches(list(record), column) if isinstance(record, dict) else []
        if len(found) != 1:
            yield BadRow(number, f"`column={column}` is not exactly one of its fields ({_show(shown)})")
        else:
            yield _json_text(number, values[found[0]])


def _json_text(number: int, value: object) -> str | BadRow:
    if value is None:
        return ""
    if not isinstance(value, str):
        return BadRow(number, "the chosen field is not a string")
    try:
        value.encode()
    except UnicodeError:
        return BadRow(number, "the text holds half of a surrogate pair")
    return value
