"""The formats of a corpus's files, and the records of one file in any of them."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from ..errors import InputError
from ..optional import require
from . import lines, tables
from .archives import format_suffix
from .json_files import is_json, json_lines_records, json_records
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
        require("pyarrow", f"Reading {path}")
        from .parquet import parquet_records  # PyArrow is slow to import.

        return parquet_records(path, column)
    if kind == "json":
        return json_records(path, encoding, _NAME_THE_ENCODING, column)
    numbered = lines.read_lines(path, encoding, _NAME_THE_ENCODING, break_long and kind == "txt")
    first = _head(numbered)
    numbered, head = chain(first, numbered), [line for _, line in first]
    if kind == "jsonl":
        return json_lines_records(path, numbered, column)
    if kind == "txt" and not named_format:
        _refuse_json(path, head)
        is_table = column.is_given or tables.usual_width(tables.tab_rows(map(str.strip, head)))[0] > 1
        kind = "tsv" if is_table else kind
    if kind == "txt":
        return map(Record._make, numbered)
    texts = (line for _, line in numbered)
    if kind == "tsv":
        return tables.table_records(path, tables.tab_rows(texts), column)
    delimiter = tables.csv_delimiter(path, head, column)
    return tables.table_records(path, tables.csv_rows(path, texts, delimiter), column)


def _head(numbered: Iterable[tuple[int, str]]) -> list[tuple[int, str]]:
    head, size = [], 0
    for number, line in numbered:
        head.append((number, line))
        size += len(line)
        if len(head) == tables.HEAD_LINES or size > lines.MAX_LINE_CHARACTERS:
            break
    return head


def _refuse_json(path: Path, head: list[str]) -> None:
    filled = [line.strip() for line in head if line.strip()]
    if filled and all(line.startswith('{"') and is_json(line) for line in filled):
        raise InputError(
            f"{path} holds JSON Lines. Read it with `format=jsonl`, or as plain text with `format=txt`."
        )
