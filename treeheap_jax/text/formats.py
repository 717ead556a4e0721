"""The formats of a corpus's files, and the records of one file in any of them."""

from collections.abc import Iterator
from functools import partial
from itertools import chain
from pathlib import Path

from ..errors import InputError
from ..optional import require
from . import lines, lookalikes, tables
from .archives import format_suffix, is_pipe
from .json_files import json_lines_records, json_records
from .records import BadRow, Column, Record

SUFFIXES = {
    ".txt": "txt",
    ".text": "txt",
    ".tsv": "tsv",
    ".tab": "tsv",
    ".csv": "csv",
    ".json": "json",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".parquet": "parquet",
}
FORMATS = tuple(dict.fromkeys(SUFFIXES.values()))

_NAME_THE_ENCODING = "Name its encoding with `encoding`."


def format_of(path: Path) -> str | None:
    """By its suffix or, for a link without a known one, by that of its target."""
    return SUFFIXES.get(format_suffix(path)) or SUFFIXES.get(format_suffix(path.resolve()))


def read_records(
    path: Path, column: Column, encoding: str, named_format: str | None = None, break_long: bool = False
) -> Iterator[Record | BadRow]:
    """The chosen column of each record. `break_long` lets a line of plain text pass the limit."""
    kind = named_format or format_of(path) or "txt"
    if kind == "parquet":
        if is_pipe(path):
            raise InputError(f"{path} is a pipe, and Parquet is read from its end. Name the file itself.")
        require("pyarrow", f"Reading {path}")
        from .parquet import parquet_records  # PyArrow is slow to import.

        return parquet_records(path, column)
    pieces = lines.read_pieces(path, encoding, _NAME_THE_ENCODING)
    if kind == "json":
        return json_records(path, pieces, column)
    head, numbered = _with_head(lines.whole_lines(path, pieces, break_long and kind == "txt"))
    if kind == "jsonl":
        return json_lines_records(path, numbered, column)
    if kind == "txt" and not named_format:
        lookalikes.require_plain_text(path, head)
        has_tabs = tables.usual_width(tables.tab_rows(map(str.strip, head)))[0] > 1
        if column.is_given and not has_tabs and is_pipe(path):
            raise InputError(
                f"{path} has no suffix to tell how its columns are separated. Name its `format`."
            )
        kind = "tsv" if column.is_given or has_tabs else kind
    if kind == "txt":
        return map(Record._make, numbered)
    if kind == "tsv" and not named_format:
        numbered = lookalikes.without_csv_quoting(path, iter(partial(_head, numbered), []))
    texts = (line for _, line in numbered)
    if kind == "tsv":
        return tables.table_records(path, tables.tab_rows(texts), column)
    delimiter = tables.csv_delimiter(path, head, column)
    rows = tables.csv_rows(path, texts, delimiter, surely_quoted=delimiter != "\t" or bool(named_format))
    return tables.table_records(path, rows, column)


def read_plain_text(path: Path, encoding: str, named_format: str | None = None) -> Iterator[Record]:
    """Returns each whole line as a record, tabs and all. Only `format=txt` lets markup or JSON pass."""
    head, numbered = _with_head(lines.read_lines(path, encoding, _NAME_THE_ENCODING))
    if named_format != "txt":
        lookalikes.require_plain_text(path, head)
    return map(Record._make, numbered)


def _with_head(numbered: Iterator[tuple[int, str]]) -> tuple[list[str], Iterator[tuple[int, str]]]:
    """Returns the texts of the first lines, and all the lines from the start."""
    first = _head(numbered)
    return [line for _, line in first], chain(first, numbered)


def _head(numbered: Iterator[tuple[int, str]]) -> list[tuple[int, str]]:
    head, size = [], 0
    for number, line in numbered:
        head.append((number, line))
        size += len(line)
        if len(head) == tables.HEAD_LINES or size > lines.MAX_LINE_CHARACTERS:
            break
    return head
