"""Reads one field of the records of JSON, JSON Lines and Parquet files, which may be nested."""

import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

import ijson

from ..errors import InputError
from . import lines
from .lines import Lines
from .records import Absent, BadRow, Column, Record, matches, no_such_column, several_columns, show

_FED_CHARACTERS = 65_536
_BATCH_ROWS = 256
_BUFFER_BYTES = 1 << 20  # Without a buffer, a row group's whole column is read at once.


def is_json(line: str) -> bool:
    return not isinstance(_parsed(0, line), BadRow)


def json_lines_records(path: Path, numbered: Lines, column: Column) -> Iterator[Record | BadRow]:
    return _nested_records(path, (_parsed(number, line) for number, line in numbered if line.strip()), column)


def json_records(path: Path, pieces: Iterator[tuple[int, str]], column: Column) -> Iterator[Record | BadRow]:
    """Reads a `.json` file, which is one array, indented values, or JSON Lines under that suffix."""
    head = list(islice(((number, piece) for number, piece in pieces if piece.strip()), 2))
    first = head[0][1].strip() if head else ""
    is_array = first.startswith("[") and not (len(head) == 2 and is_json(first))
    if is_array or (first.startswith("{") and first.endswith(("{", "[", ",")) and not is_json(first)):
        values = _values(path, chain(head, pieces), "item" if is_array else "")
        return _nested_records(path, enumerate(values, 1), column, "record")
    return json_lines_records(path, lines.whole_lines(path, chain(head, pieces)), column)


def _parsed(number: int, line: str) -> tuple[int, Any] | BadRow:
    try:
        return number, json.loads(line, strict=False)
    except (ValueError, RecursionError):
        cause = "it is not one whole JSON value, as a line of JSON Lines must be (an array is `format=json`)"
        return BadRow(number, cause)


def _values(path: Path, pieces: Lines, prefix: str) -> Iterator[Any]:
    """Yields the document's values under ijson's `prefix`, and holds only one at a time."""
    found = ijson.sendable_list()
    parser, held, number = ijson.items_coro(found, prefix, multiple_values=True), 0, 1
    try:
        for number, piece in pieces:
            for start in range(0, len(piece), _FED_CHARACTERS):
                parser.send((part := piece[start : start + _FED_CHARACTERS]).encode())
                held = 0 if found else held + len(part)
                if held > lines.MAX_LINE_CHARACTERS:
                    raise InputError(
                        f"{path}, line {number}: a record is longer than {lines.MAX_LINE_CHARACTERS:,} "
                        "characters. Save the texts as one array, or as JSON Lines."
                    )
                yield from found
                found.clear()
        parser.close()
    except (ijson.JSONError, UnicodeError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{path}, line {number}: it is not valid JSON ({cause}). Correct it.") from None
    yield from found


def parquet_records(path: Path, column: Column) -> Iterator[Record | BadRow]:
    import pyarrow  # It is slow to import.
    from pyarrow import parquet

    options = {"buffer_size": _BUFFER_BYTES, "pre_buffer": False, "page_checksum_verification": True}
    with path.open("rb") as stream:
        try:
            file = parquet.ParquetFile(stream, **options)
            top, within = _choose(path, file.schema_arrow.names, column)
            batches = file.iter_batches(_BATCH_ROWS, columns=[top], use_threads=False)
            rows = (row for batch in batches for row in batch.to_pylist(maps_as_pydicts="lossy"))
            yield from _nested_records(path, enumerate(rows, 1), Column(name=within), "row")
        except (pyarrow.ArrowException, OSError, UnicodeError) as error:
            if getattr(error, "errno", None):
                raise
            raise InputError(
                f"{path} is not a whole Parquet file ({error}). Fetch it again, or name its `format`."
            ) from None


def _choose(path: Path, names: list[str], column: Column) -> tuple[str, str]:
    """Returns the top-level column to read, and the dotted name of the text in its rows."""
    if column.number is not None:
        if key := column.key_among(path, names):
            return key, key.strip()
    elif column.name is not None:
        if step := _first_key(names, column.name):
            return step[0], column.name
    elif len(names) == 1:
        return names[0], names[0].strip()
    else:
        raise several_columns(path, names)
    raise no_such_column(path, column, names)


class _Unreadable(Exception):
    """A record cannot be read. The message is the cause of the bad row."""


class _KeyMissing(_Unreadable):
    """An object lacks the key. Among the items of a list that is no fault, if another item has it."""


def _nested_records(
    path: Path, values: Iterable[tuple[int, Any] | BadRow], column: Column, unit: str = "line"
) -> Iterator[Record | BadRow]:
    """Yields the texts of numbered values. A key that leads through a list gives one for each item."""
    key = None
    for item in values:
        if isinstance(item, BadRow):
            yield item
            continue
        number, value = item
        if key is None and column.number is not None and isinstance(value, dict):
            key = column.key_among(path, list(value))
        try:
            records = [
                Absent(number, "") if isinstance(field, _KeyMissing) else Record(number, _text(field))
                for field in _chosen(path, value, column, key)
            ]
        except _Unreadable as error:
            yield BadRow(number, str(error), unit)
        else:
            yield from records or [Record(number, "")]


def _first_key(keys: Sequence[str], dotted: str) -> tuple[str, str] | None:
    """Returns the key with which a dotted name begins, and the rest. A key may itself hold dots."""
    parts = dotted.split(".")
    for used in range(len(parts), 0, -1):
        if found := matches(keys, ".".join(parts[:used])):
            return (keys[found[0]], ".".join(parts[used:])) if len(found) == 1 else None
    return None


def _chosen(path: Path, value: Any, column: Column, key: str | None) -> list[Any]:
    if column.number is None and column.name is not None:
        return _follow(value, column.name, column.name)
    fields = list(value) if isinstance(value, dict | list) else [value]
    if column.number is None and len(fields) > 1:
        raise several_columns(path, fields)
    if isinstance(value, dict) and column.number is not None:
        if key not in value:
            raise _Unreadable(f"it lacks the key of `column={column.number}` ({show(fields)})")
        return [value[key]]
    number = 1 if column.number is None else column.number
    if not 0 < number <= len(fields):
        raise _Unreadable(f"it has no field number {number} ({show(fields)})")
    return list(value.values()) if isinstance(value, dict) else [fields[number - 1]]


def _follow(value: Any, rest: str, whole: str) -> list[Any]:
    if not rest or value is None:
        return [value]
    if isinstance(value, dict) and (step := _first_key(list(value), rest)):
        return _follow(value[step[0]], step[1], whole)
    if isinstance(value, list):
        part, _, after = rest.partition(".")
        if part.isdecimal() and 0 < int(part) <= len(value):
            return _follow(value[int(part) - 1], after, whole)
        if not part.isdecimal() and all(isinstance(item, dict | None) for item in value):
            return _follow_each(value, rest, whole)
    fields = value if isinstance(value, dict | list) else [value]
    is_missing = isinstance(value, dict) and not matches(list(value), rest.partition(".")[0])
    cause = f"`column={whole}` is not exactly one of its fields ({show(fields)})"
    raise _KeyMissing(cause) if is_missing else _Unreadable(cause)


def _follow_each(items: list[Any], rest: str, whole: str) -> list[Any]:
    """Returns the items' fields, with a `_KeyMissing` in the place of each item that has none."""
    fields: list[Any] = []
    for item in items:
        try:
            fields += _follow(item, rest, whole)
        except _KeyMissing as missing:
            fields.append(missing)
    if fields and all(isinstance(field, _KeyMissing) for field in fields):
        raise fields[0]
    return fields


def _text(value: Any) -> str:
    if value is None:
        return ""
    inner = value[0] if isinstance(value, list) and value else value
    if isinstance(inner, dict):
        raise _Unreadable(
            f"the chosen field holds more fields ({show(inner)}), so `column` needs a dot and one of these"
        )
    if not isinstance(value, str):
        raise _Unreadable("the chosen field is not a string")
    try:
        value.encode()
    except UnicodeError:
        raise _Unreadable("the text holds half of a surrogate pair") from None
    return value
