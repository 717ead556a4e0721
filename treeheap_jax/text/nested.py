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
from .records import BadRow, Column, Record, Records, matches, no_such_column, show

_FED_CHARACTERS = 65_536
_BATCH_ROWS = 256
_BUFFER_BYTES = 1 << 20  # Without a buffer, a row group's whole column is read at once.


def json_lines_records(path: Path, numbered: Lines, columns: list[Column]) -> Records:
    return _nested_records(path, (_parsed(*line) for line in numbered if line[1].strip()), columns)


def json_records(path: Path, pieces: Lines, columns: list[Column]) -> Records:
    """Reads a `.json` file, which is one array, indented values, or JSON Lines under that suffix."""
    head = list(islice(((number, piece) for number, piece in pieces if piece.strip()), 2))
    first = head[0][1].strip() if head else ""
    is_array = first.startswith("[") and (len(head) == 1 or isinstance(_parsed(1, first), BadRow))
    if is_array or (first.startswith("{") and first.endswith(("{", "[", ","))):
        values = _values(path, chain(head, pieces), "item" if is_array else "")
        return _nested_records(path, enumerate(values, 1), columns, "record")
    return json_lines_records(path, lines.whole_lines(path, chain(head, pieces)), columns)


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


def parquet_records(path: Path, columns: list[Column]) -> Records:
    import pyarrow  # It is slow to import.
    from pyarrow import parquet

    if lines.is_pipe(path):
        raise InputError(f"{path} is a pipe, and Parquet is read from its end. Name the file itself.")
    options = {"buffer_size": _BUFFER_BYTES, "pre_buffer": False, "page_checksum_verification": True}
    with path.open("rb") as stream:
        try:
            file = parquet.ParquetFile(stream, **options)
            names = file.schema_arrow.names
            columns = [column.by_key(path, names) for column in columns]
            needed = {_top_level_name(path, names, column) for column in columns}
            batches = file.iter_batches(_BATCH_ROWS, columns=sorted(needed), use_threads=False)
            rows = (row for batch in batches for row in batch.to_pylist(maps_as_pydicts="lossy"))
            yield from _nested_records(path, enumerate(rows, 1), columns, "row")
        except (pyarrow.ArrowException, OSError, UnicodeError) as error:
            if getattr(error, "errno", None):
                raise
            raise InputError(
                f"{path} is not a whole Parquet file ({error}). Fetch it again, or name its `format`."
            ) from None


def _top_level_name(path: Path, names: list[str], column: Column) -> str:
    """Returns the column of a Parquet file that holds the chosen text."""
    if not column.is_given and len(names) == 1:
        return names[0]
    if column.number is None and column.name and (step := _first_key(names, column.name)):
        return step[0]
    raise no_such_column(path, column, names)


class _Unreadable(Exception):
    """A record cannot be read. The message is the cause of the bad row."""


def _nested_records(
    path: Path, values: Iterable[tuple[int, Any] | BadRow], columns: list[Column], unit: str = "line"
) -> Records:
    """Yields the texts of numbered values. A key that leads through a list gives a record for each item."""
    for item in values:
        if isinstance(item, BadRow):
            yield item
            continue
        number, value = item
        if isinstance(value, dict):
            columns = [column.by_key(path, list(value)) for column in columns]
        try:
            sides = [_texts(path, value, column) for column in columns]
            if len(sides[0]) != len(sides[-1]):
                raise _Unreadable(f"it has {len(sides[0])} source(s) and {len(sides[1])} target(s)")
        except _Unreadable as error:
            yield BadRow(number, str(error), unit)
            continue
        for texts in zip(*sides, strict=True):
            if set(texts) != {None}:
                yield Record(number, [text or "" for text in texts])


def _texts(path: Path, value: Any, column: Column) -> list[str | None]:
    """Returns a value's texts in a column, with None for each item of a list that lacks the key."""
    if column.number is None and column.name is not None:
        found = list(_follow(value, column.name, column.name)) or [""]
        if all(isinstance(field, _Unreadable) for field in found):
            raise found[0]
        return [None if isinstance(field, _Unreadable) else _text(field) for field in found]
    names = list(value) if isinstance(value, dict | list) else [value]
    if not column.is_given and len(names) > 1:
        raise no_such_column(path, column, names)
    number = 1 if column.number is None else column.number
    if not 0 < number <= len(names):
        raise _Unreadable(f"it has no field number {number} ({show(names)})")
    return [_text(value[names[number - 1]] if isinstance(value, dict) else names[number - 1])]


def _first_key(keys: Sequence[str], dotted: str) -> tuple[str, str] | None:
    """Returns the key with which a dotted name begins, and the rest. A key may itself hold dots."""
    parts = dotted.split(".")
    for used in range(len(parts), 0, -1):
        if found := matches(keys, ".".join(parts[:used])):
            return (keys[found[0]], ".".join(parts[used:])) if len(found) == 1 else None
    return None


def _follow(value: Any, rest: str, whole: str) -> Iterator[Any]:
    """Yields the fields under the `rest` of a dotted name. An object that lacks the key yields its error."""
    part, _, after = rest.partition(".")
    if not rest or value is None:
        yield value
    elif isinstance(value, dict) and (step := _first_key(list(value), rest)):
        yield from _follow(value[step[0]], step[1], whole)
    elif isinstance(value, list) and part.isdecimal() and 0 < int(part) <= len(value):
        yield from _follow(value[int(part) - 1], after, whole)
    elif isinstance(value, list) and not part.isdecimal() and all(isinstance(v, dict | None) for v in value):
        for item in value:
            yield from _follow(item, rest, whole)
    else:
        fields = value if isinstance(value, dict | list) else [value]
        error = _Unreadable(f"`column={whole}` is not exactly one of its fields ({show(fields)})")
        if not isinstance(value, dict) or matches(list(value), part):
            raise error
        yield error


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
