"""The formats of a corpus's files, and the records of one file in any of them."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path

from ..errors import InputError
from . import lines, tables
from .lines import format_suffix, is_pipe
from .nested import is_json, json_lines_records, json_records, parquet_records
from .records import BadRow, Column, Record
from .tables import swallows_rows, tab_rows, usual_width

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
        return parquet_records(path, column)
    pieces = lines.read_pieces(path, encoding, _NAME_THE_ENCODING)
    if kind == "json":
        return json_records(path, pieces, column)
    head, numbered = _with_head(lines.whole_lines(path, pieces, break_long and kind == "txt"))
    if kind == "jsonl":
        return json_lines_records(path, numbered, column)
    if kind == "txt" and not named_format:
        require_plain_text(path, head)
        has_tabs = tables.usual_width(tables.tab_rows(map(str.strip, head)))[0] > 1
        if column.is_given and not has_tabs and is_pipe(path):
            raise InputError(
                f"{path} has no suffix to tell how its columns are separated. Name its `format`."
            )
        kind = "tsv" if column.is_given or has_tabs else kind
    if kind == "txt":
        return map(Record._make, numbered)
    if kind == "tsv" and not named_format:
        numbered = without_csv_quoting(path, iter(partial(_head, numbered), []))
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
        require_plain_text(path, head)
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


_JSON_START = re.compile(r'(\[\s*)?\{\s*"[^"\n]*"\s*:|\[\s*"([^"\\\n]|\\.)*"\s*(,\s*"|\]\s*$)')
_DECLARATION = re.compile(r"<\?xml\b|<!doctype\b", re.IGNORECASE)
_TAG = re.compile(r"</?(?P<name>[A-Za-z][\w:.-]*)(?P<attribute>\s+[\w:.-]+=)?")
_QUOTED_FIELD = re.compile(r'(?<![^\t\n])"((?:[^"]++|"")*+)"(?= *(?:\t|\r*$))', re.MULTILINE)


def require_plain_text(path: Path, head: Sequence[str]) -> None:
    """Refuses JSON and markup, by a file's first lines."""
    filled = [line.strip() for line in head if line.strip()]
    if not filled:
        return
    text = "\n".join(filled)
    if _JSON_START.match(text):
        by_line = filled[0].startswith("{") and is_json(filled[0])
        name, kind = ("JSON Lines", "jsonl") if by_line else ("JSON", "json")
        raise InputError(
            f"{path} holds {name}. Read it with `format={kind}`, or as plain text with `format=txt`."
        )
    markup = [line for line in filled if _is_markup(line, text)]
    if filled[0] in markup or 2 * len(markup) > len(filled):
        raise InputError(
            f"{path} holds SGML, XML or HTML markup, such as {markup[0][:40]!r}, and its tags would be "
            "read as words. Save the text without them, a sentence a line, or keep them with `format=txt`."
        )


def _is_markup(line: str, text: str) -> bool:
    """A token such as `<unk>` has no attribute and is never closed. `<s>` and `</s>` mark a line's ends."""
    if (tag := _TAG.match(line)) and line.endswith(">"):
        return bool(tag["attribute"]) or (tag["name"] != "s" and f"</{tag['name']}>" in text)
    return bool(_DECLARATION.match(line))


def without_csv_quoting(path: Path, blocks: Iterable[list[tuple[int, str]]]) -> Iterator[tuple[int, str]]:
    """Passes on the numbered lines of a TSV file, and refuses one whose fields are quoted as in CSV.

    A quote that no writer of CSV would leave, as in the middle of a field, shows that all quotes are text.
    So do quotes round several whole rows. Until then, a field that such a writer had to quote is refused.
    """
    quotes_are_text = has_bare_comma = False
    for block in blocks:
        if not quotes_are_text:
            first, lines = block[0][0], [line for _, line in block]
            text = "".join(lines)
            quoted, bare = list(_QUOTED_FIELD.finditer(text)), _QUOTED_FIELD.sub("", text)
            spans_rows = any(swallows_rows(field[1]) for field in quoted)
            quotes_are_text = '"' in bare or (spans_rows and usual_width(tab_rows(lines))[1] == 1)
            has_bare_comma = has_bare_comma or "," in bare
            reasons = '"\t\n' if has_bare_comma else '"\t\n,'  # Excel quotes every field with a comma.
            in_every_row = first == 1 and _quotes_every_row(lines)
            for field in quoted:
                has_reason = not field[1] or any(reason in field[1] for reason in reasons)
                if in_every_row or (has_reason and not quotes_are_text):
                    line = first + text.count("\n", 0, field.start())
                    raise InputError(
                        f"{path}, line {line}: the field {field[0][:40]!r} is quoted as in CSV. Read "
                        "the file with `format=csv`, or with `format=tsv` if the quotes are text."
                    )
        yield from block


def _quotes_every_row(lines: Sequence[str]) -> bool:
    """Returns whether each row below the first has a field in quotes, as R writes its strings."""
    rows = [[field.strip() for field in line.split("\t")] for line in lines if line.strip()][1:]
    return len(rows) > 1 and all(any(field[:1] == field[-1:] == '"' for field in row) for row in rows)
