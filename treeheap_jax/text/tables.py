"""Reads one column of a TSV or CSV file."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from ..errors import InputError
from .lines import MAX_LINE_CHARACTERS
from .records import BadRow, Column, Record, matches, no_such_column, several_columns

HEAD_LINES = 200  # How far to look for a table's header, delimiter and width.

_MOST_TITLE_ROWS = 5  # Of those that are as wide as the table.
_QUOTED_FIELD = re.compile(r'(?<![^\t\n])"((?:[^"]++|"")*+)"(?= *(?:\t|\r*$))', re.MULTILINE)


class Row(NamedTuple):
    line: int
    fields: list[str]

    @property
    def filled_width(self) -> int:
        """Counts the fields, without the empty ones at the end with which a spreadsheet pads a title."""
        return max((i for i, field in enumerate(self.fields, 1) if field.strip()), default=0)


def tab_rows(lines: Iterable[str]) -> Iterator[Row]:
    return (Row(number, line.split("\t")) for number, line in enumerate(lines, 1))


def csv_rows(
    path: Path, lines: Iterable[str], delimiter: str, surely_quoted: bool = True
) -> Iterator[Row | BadRow]:
    """Yields the rows by CSV's rules. Unless `surely_quoted`, quotes that look like text are refused."""
    plain = (line.replace("\r", " ").rstrip(" \n") + "\n" for line in lines)
    reader = csv.reader(plain, delimiter=delimiter, strict=True, skipinitialspace=True)
    while True:
        start = reader.line_num + 1
        try:
            fields = _next_row(reader)
        except StopIteration:
            return
        except csv.Error as error:
            if not surely_quoted:
                raise _quotes_are_text(path, start) from None
            if reader.line_num > start:
                raise InputError(
                    f"{path}, line {start}: a quote opens here and swallows the rows after it. Close it."
                ) from None
            yield BadRow(start, f"its quotes are malformed ({error})")
        else:
            if not surely_quoted and any(map(_swallows_rows, fields)):
                raise _quotes_are_text(path, start)
            yield Row(start, fields)


def _next_row(reader: Iterator[list[str]]) -> list[str]:
    """Reads a row under our limit on a field's size. `csv` has one for the process, so it is put back."""
    usual = csv.field_size_limit(MAX_LINE_CHARACTERS)
    try:
        return next(reader)
    finally:
        csv.field_size_limit(usual)


def _swallows_rows(quoted: str) -> bool:
    """Returns whether what stands between two quotes looks like several rows of a table with tabs."""
    return "\n" in quoted and "\t" in quoted


def _quotes_are_text(path: Path, line: int) -> InputError:
    return InputError(
        f"{path}, line {line}: tabs separate the fields, and a quote here seems to be part of the text. "
        "Read the file with `format=tsv`, or with `format=csv` if its quotes do enclose fields."
    )


def _filled(rows: Iterable[Row | BadRow]) -> list[Row | BadRow]:
    return [row for row in rows if isinstance(row, BadRow) or row.filled_width]


def usual_width(rows: Iterable[Row | BadRow]) -> tuple[int, float]:
    """Returns the commonest number of fields in the filled rows, and the share that have it."""
    return _commonest(0 if isinstance(row, BadRow) else len(row.fields) for row in _filled(rows))


def _commonest(numbers: Iterable[int]) -> tuple[int, float]:
    times = Counter(numbers)
    if not times:
        return 1, 0.0
    number = max(times, key=lambda number: (times[number], number))
    return number, times[number] / times.total()


def csv_delimiter(path: Path, head: Sequence[str], column: Column) -> str:
    """Returns the comma, semicolon or tab that makes the first lines a regular table."""
    fits = {}
    for delimiter in ",;\t":
        rows: list[Row | BadRow] = []
        try:
            rows.extend(csv_rows(path, head, delimiter))
        except InputError:  # The head may end inside a quoted field.
            rows.append(BadRow(0, ""))
        fits[delimiter] = _fit(rows, column)
    fits["\t"] = max(fits["\t"], _fit(list(tab_rows(head)), column))  # Between tabs, quotes may be text.
    best, second = sorted(fits, key=fits.__getitem__, reverse=True)[:2]
    if fits[best] == fits[second] and fits[best][1]:
        raise InputError(
            f"{path} reads as a table with {best!r} and with {second!r} between its fields. "
            "Give it a header and name the column, or save it as TSV and read it with `format=tsv`."
        )
    return best


def _fit(rows: Sequence[Row | BadRow], column: Column) -> tuple[bool, bool, float]:
    """Returns whether the rows have the named column, whether they have several, and how regular they are."""
    width, share = usual_width(rows)
    return column.number is None and _find_header(rows, column) is not None, width > 1, share


def _find_header(head: Sequence[Row | BadRow], column: Column) -> Row | None:
    """Returns the row that holds the column's name. Only a title may stand above it."""
    rows = [row for row in _filled(head) if isinstance(row, Row)]
    width, _ = _commonest(row.filled_width for row in rows)
    if column.name is None:
        return None
    below_data = False
    for at, row in enumerate(rows):
        may_be_header = not below_data or _follows_a_title_block(rows, at)
        if may_be_header and row.filled_width >= min(width, 2) and matches(row.fields, column.name):
            return row
        is_remark = row.fields[0].startswith(("#", "sep="))
        below_data = below_data or (row.filled_width >= width and not is_remark)
    return None


def _follows_a_title_block(rows: Sequence[Row], at: int) -> bool:
    """Returns whether this row is near the top and follows the only blank line there."""
    if at > _MOST_TITLE_ROWS:
        return False
    spaced = [below.line - above.line > 1 for above, below in zip(rows, rows[1 : at + 2], strict=False)]
    return spaced.count(True) == 1 and spaced[at - 1]


def _heads_text(header: Row, head: Sequence[Row | BadRow], index: int) -> bool:
    """Returns whether words stand below a number, which shows that the number is a name."""
    below = [row for row in head if isinstance(row, Row) and row.line > header.line]
    cells = [cell for row in below for cell in row.fields[index : index + 1]]
    return 2 * sum(any(map(str.isalpha, cell)) for cell in cells) > len(cells)


def table_records(path: Path, rows: Iterator[Row | BadRow], column: Column) -> Iterator[Record | BadRow]:
    """Yields a record for each row below the header. A blank line is a row only in a table of one column."""
    top: list[Row | BadRow] = []
    head: list[Row | BadRow] = []
    while len(head) < HEAD_LINES and (row := next(rows, None)):
        top.append(row)
        head += _filled([row])
    if not head:
        return
    width, header = usual_width(head)[0], _find_header(head, column)
    regular = [row for row in head if isinstance(row, Row) and len(row.fields) == width]
    names = next((row.fields for row in regular if row.filled_width >= min(width, 2)), [])
    named = matches(header.fields, column.name) if header and column.name else []
    if not column.is_given:
        if width > 1:
            raise several_columns(path, names or regular[0].fields)
        index = 0
    elif column.number is not None:
        index = column.number - 1
        if header and named[0] != index and _heads_text(header, head, named[0]):
            raise column.ambiguity(path, header.fields)
        if not 0 <= index < width:
            raise no_such_column(path, column, names)
    elif header is None:
        raise no_such_column(path, column, names)
    elif len(named) > 1:
        raise InputError(f"{path} has several columns named {column.name!r}. Rename all but one.")
    else:
        index, width, top = named[0], len(header.fields), top[top.index(header) + 1 :]
    for row in chain(top, rows):
        if isinstance(row, BadRow):
            yield row
        elif not any(map(str.strip, row.fields)):
            if width == 1 or len(row.fields) > 1:
                yield Record(row.line, "")
        elif len(row.fields) < width or "".join(row.fields[width:]).strip():
            yield BadRow(row.line, f"it has {len(row.fields)} field(s) where the table has {width}")
        else:
            yield Record(row.line, row.fields[index])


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
            spans_rows = any(_swallows_rows(field[1]) for field in quoted)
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
