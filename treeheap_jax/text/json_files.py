"""The values of a JSON Lines file or of a JSON document, as a stream."""

import json
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..optional import require
from . import lines
from .lines import Lines
from .nested import nested_records
from .records import BadRow, Column, Record

_FED_CHARACTERS = 65_536


def is_json(line: str) -> bool:
    return not isinstance(_parsed(0, line), BadRow)


def json_lines_records(path: Path, numbered: Lines, column: Column) -> Iterator[Record | BadRow]:
    return nested_records(path, (_parsed(number, line) for number, line in numbered if line.strip()), column)


def json_records(path: Path, pieces: Iterator[tuple[int, str]], column: Column) -> Iterator[Record | BadRow]:
    """A `.json` file is one array, or indented values, or JSON Lines under that suffix."""
    head = list(islice(((number, piece) for number, piece in pieces if piece.strip()), 2))
    first = head[0][1].strip() if head else ""
    is_array = first.startswith("[") and not (len(head) == 2 and is_json(first))
    if is_array or (first.startswith("{") and first.endswith(("{", "[", ",")) and not is_json(first)):
        values = _values(path, chain(head, pieces), "item" if is_array else "")
        return nested_records(path, enumerate(values, 1), column, "record")
    return json_lines_records(path, lines.whole_lines(path, chain(head, pieces)), column)


def _parsed(number: int, line: str) -> tuple[int, Any] | BadRow:
    try:
        return number, json.loads(line, strict=False)
    except (ValueError, RecursionError):
        cause = "it is not one whole JSON value, as a line of JSON Lines must be (an array is `format=json`)"
        return BadRow(number, cause)


def _values(path: Path, pieces: Lines, prefix: str) -> Iterator[Any]:
    """The document's values under ijson's `prefix`. Only one of them is held at a time."""
    ijson = require("ijson", f"Reading {path}")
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
