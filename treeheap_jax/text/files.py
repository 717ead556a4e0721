"""Finds the files that a user's paths stand for, and reads the records of each in its format."""

import glob
import logging
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TypeVar

from ..errors import InputError
from ..storage.runs import names_of_a_run
from . import lines, tables
from .lines import COMPRESSIONS, Lines, is_pipe, require_file
from .nested import json_lines_records, json_records, parquet_records
from .records import Column, Record, Records

Item = TypeVar("Item")

_log = logging.getLogger(__name__)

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
_JSON_START = re.compile(r'(\[\s*)?\{\s*"[^"\n]*"\s*:|\[\s*"([^"\\\n]|\\.)*"\s*(,\s*"|\]\s*$)')
_DECLARATION = re.compile(r"<\?xml\b|<!doctype\b", re.IGNORECASE)
_TAG = re.compile(r"</?(?P<name>[A-Za-z][\w:.-]*)(?P<attribute>\s+[\w:.-]+=)?")


def find_files(paths: Iterable[Path], named_format: str | None = None, warn: bool = False) -> list[Path]:
    """Returns the files in reading order. Those of a folder or a glob are sorted by path."""
    files: list[Path] = []
    for path in paths:
        if glob.has_magic(str(path)) and not os.path.lexists(path):
            found = (_files_of(match, named_format, warn) for match in _matches(path))
            files += dict.fromkeys(chain.from_iterable(found))
        else:
            files += _files_of(path, named_format, warn)
    return files


def _matches(pattern: Path) -> list[Path]:
    base = next(folder for folder in pattern.parents if folder.is_dir())  # Its name is no pattern.
    found = [base / name for name in glob.glob(str(pattern.relative_to(base)), root_dir=base, recursive=True)]
    folders = {folder for path in found for folder in path.parents if folder.is_relative_to(base)}
    of_runs = {folder / name for folder in folders for name in names_of_a_run(folder)}
    found = [path for path in found if of_runs.isdisjoint([path, *path.parents])]
    if not found:
        raise InputError(f"No file matches {pattern}. Check the pattern.")
    return sorted(found)


def _files_of(path: Path, named_format: str | None, warn: bool) -> list[Path]:
    if not path.is_dir():
        require_file(path)
        return [path]
    inside = files_below(path)
    if named_format:
        usable = [file for file in inside if format_of(file) == named_format] or inside
    else:
        usable = [file for file in inside if format_of(file)]
    if not usable:
        raise InputError(f"{path} holds no {', '.join(SUFFIXES)} file. Name the files, or their `format`.")
    if warn and (others := sorted(set(inside) - set(usable))):
        _log.warning(
            "%s: left out %d file(s) with other suffixes, such as %s.", path, len(others), others[0].name
        )
    for file in usable:
        require_file(file)
    return usable


def files_below(folder: Path) -> list[Path]:
    return sorted(_walk(folder, set()))


def _walk(folder: Path, visited: set[Path]) -> Iterator[Path]:
    """Yields each file that is neither hidden nor written by a run. No folder is entered twice."""
    if folder.resolve() in visited:
        return
    visited.add(folder.resolve())
    of_a_run = names_of_a_run(folder)
    for path in sorted(folder.iterdir(), key=lambda path: (path.is_symlink(), path)):
        if not path.name.startswith(".") and path.name not in of_a_run:
            yield from _walk(path, visited) if path.is_dir() else [path]


def format_of(path: Path) -> str | None:
    """Returns the format that the suffix names or, for a link without a known one, its target's."""
    own, target = (SUFFIXES.get(uncompressed(file).suffix.lower()) for file in (path, path.resolve()))
    return own or target


def uncompressed(path: Path) -> Path:
    """Returns the path without any suffix of compression."""
    return path.with_suffix("") if path.suffix.lower() in COMPRESSIONS else path


def read_records(
    path: Path, columns: list[Column], encoding: str, named_format: str | None, break_long: bool = False
) -> Records:
    """Returns the chosen columns of each record. `break_long` lets plain text pass a line's limit."""
    kind = named_format or format_of(path) or "txt"
    if kind == "parquet":
        return parquet_records(path, columns)
    pieces = lines.read_pieces(path, encoding)
    if kind == "json":
        return json_records(path, pieces, columns)
    head, numbered = _with_head(lines.whole_lines(path, pieces, break_long and kind == "txt"))
    if kind == "jsonl":
        return json_lines_records(path, numbered, columns)
    if kind == "txt" and not named_format:
        _require_plain_text(path, head)
        has_tabs = tables.usual_width(tables.tab_rows(map(str.strip, head)))[0] > 1
        if columns[0].is_given and not has_tabs and is_pipe(path):
            raise InputError(
                f"{path} has no suffix to tell how its columns are separated. Name its `format`."
            )
        kind = "tsv" if columns[0].is_given or has_tabs else kind
    if kind == "txt":
        return (Record(number, [line] * len(columns)) for number, line in numbered)
    if kind == "tsv" and not named_format:
        numbered = tables.without_csv_quoting(path, iter(partial(_head, numbered), []))
    texts = (line for _, line in numbered)
    if kind == "tsv":
        return tables.table_records(path, tables.tab_rows(texts), columns)
    delimiter = tables.csv_delimiter(path, head, columns)
    rows = tables.csv_rows(path, texts, delimiter, surely_quoted=delimiter != "\t" or bool(named_format))
    return tables.table_records(path, rows, columns)


def read_plain_text(path: Path, encoding: str, named_format: str | None) -> Lines:
    """Returns each whole line, tabs and all. Only `format=txt` lets markup or JSON pass."""
    head, numbered = _with_head(lines.read_lines(path, encoding))
    if named_format != "txt":
        _require_plain_text(path, head)
    return numbered


def _with_head(numbered: Lines) -> tuple[list[str], Lines]:
    """Returns the texts of the first lines, and all the lines from the start."""
    first = _head(numbered)
    return [line for _, line in first], chain(first, numbered)


def _head(numbered: Lines) -> list[tuple[int, str]]:
    return take_batch(numbered, tables.HEAD_LINES, lines.MAX_LINE_CHARACTERS + 1, lambda line: len(line[1]))


def take_batch(items: Iterator[Item], most: int, full: int, size: Callable[[Item], int]) -> list[Item]:
    """Takes up to `most` items, and no more once their sizes add up to `full`."""
    batch: list[Item] = []
    total = 0
    while len(batch) < most and total < full and (item := next(items, None)) is not None:
        batch.append(item)
        total += size(item)
    return batch


def _require_plain_text(path: Path, head: Sequence[str]) -> None:
    """Refuses JSON and markup, by a file's first lines."""
    filled = [line.strip() for line in head if line.strip()]
    if _JSON_START.match(text := "\n".join(filled)):
        raise InputError(
            f"{path} holds JSON. Read it with `format=json` or `format=jsonl`, or as text with `format=txt`."
        )
    markup = [line for line in filled if _is_markup(line, text)]
    if markup and (markup[0] == filled[0] or 2 * len(markup) > len(filled)):
        raise InputError(
            f"{path} holds SGML, XML or HTML markup, such as {markup[0][:40]!r}, and its tags would be "
            "read as words. Save the text without them, a sentence a line, or keep them with `format=txt`."
        )


def _is_markup(line: str, text: str) -> bool:
    """Tells a line of markup from one with tokens such as `<unk>`, `<s>` and `</s>`."""
    if (tag := _TAG.match(line)) and line.endswith(">"):
        return bool(tag["attribute"]) or (tag["name"] != "s" and f"</{tag['name']}>" in text)
    return bool(_DECLARATION.match(line))
