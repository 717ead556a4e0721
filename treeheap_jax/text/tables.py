"""Reads chosen columns of a TSV or CSV file."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, pairwise, tee
from pathlib import Path
from typing import NamedTuple

from ..errors import InputError
from .lines import MAX_LINE_CHARACTERS, Lines
from .records import BadRow, Column, Record, Records, matches, no_such_column

HEAD_LINES = 200  # How far to look for a table's header, delimiter and width.

_MOST_TITLE_ROWS = 5  # Of those that are as wide as the table.
_QUOTED_FIELD = re.compile(r'(?<![^\t\n])"((?:[^"]++|"")*+)"(?= *(?:\t|\r*$))', re.MULTILINE)


class Row(NamedTuple):
    line: int
    fields: list[str]
    fault: str = ""  # Why it has no fields.

    @property
    def filled_width(self) -> int:
        """Counts the fields, without the empty ones at the end with which a spreadsheet pads a title."""
        return max((i for i, field in enumerate(self.fields, 1) if field.strip()), default=0)


def tab_rows(lines: Iterable[str]) -> Iterator[Row]:
    return (Row(number, line.split("\t")) for number, line in enumerate(lines, 1))


def csv_rows(path: Path, lines: Iterable[str], delimiter: str, surely_quoted: bool = True) -> Iterator[Row]:
    """Yields the rows by CSV's rules. Unless `surely_quoted`, quotes that look like text are refused."""
    plain = (line.replace("\r", " ").rstrip(" \n") + "\n" for line in lines)
    reader, start = csv.reader(plain, delimiter=delimiter, strict=True, skipinitialspace=True), 1
    while row := _next_row(reader, start):
        if not surely_quoted and (row.fault or any(map(_swallows_rows, row.fields))):
            raise InputError(
                f"{path}, line {start}: tabs separate the fields, and a quote here seems to be part of the "
                "text. Read the file with `format=tsv`, or with `format=csv` if its quotes do enclose fields."
            )
        if row.fault and reader.line_num > start:
            raise InputError(
                f"{path}, line {start}: a quote opens here and swallows the rows after it. Close it."
            )
        yield row
        start = reader.line_num + 1


def _next_row(reader: Iterator[list[str]], line: int) -> Row | None:
    """Reads a row under our limit on a field's size. `csv` has one for the process, so it is put back."""
    usual = csv.field_size_limit(MAX_LINE_CHARACTERS)
    try:
        return next((Row(line, fields) for fields in reader), None)
    except csv.Error as error:
        return Row(line, [], f"its quotes are malformed ({error})")
    finally:
        csv.field_size_limit(usual)


def _swallows_rows(quoted: str) -> bool:
    """Returns whether what stands between two quotes looks like several rows of a table with tabs."""
    return "\n" in quoted and "\t" in quoted


def usual_width(rows: Iterable[Row]) -> tuple[int, float]:
    """Returns the commonest number of fields in the rows that are not blank, and the share that have it."""
    return _commonest(len(row.fields) for row in rows if row.fault or row.filled_width)


def _commonest(numbers: Iterable[int]) -> tuple[int, float]:
    times = Counter(numbers)
    number = max(times, key=lambda number: (times[number], number), default=1)
    return number, times[number] / max(times.total(), 1)


def csv_delimiter(path: Path, head: Sequence[str], columns: list[Column]) -> str:
    """Returns the comma, semicolon or tab that gives the named columns, or else the most regular table."""

    def fit(rows: list[Row]) -> tuple[int, bool, float]:
        width, share = usual_width(rows)
        named = sum(column.number is None and bool(_find_header(rows, column)) for column in columns)
        return named, width > 1, share

    fits = {}
    for delimiter in ",;\t":
        rows: list[Row] = []
        try:
            rows.extend(csv_rows(path, head, delimiter))
        except InputError as error:  # The head may end inside a quoted field.
            rows.append(Row(0, [], str(error)))
        fits[delimiter] = fit(rows)
    fits["\t"] = max(fits["\t"], fit(list(tab_rows(head))))  # Between tabs, quotes may be text.
    best, second = sorted(fits, key=fits.__getitem__, reverse=True)[:2]
    if fits[best] == fits[second] and fits[best][1]:
        raise InputError(
            f"{path} reads as a table with {best!r} and with {second!r} between its fields. "
            "Give it a header and name the column, or save it as TSV and read it with `format=tsv`."
        )
    return best


def _find_header(head: Sequence[Row], column: Column) -> Row | None:
    """Returns the row that holds the column's name. Only a title may stand above it."""
    rows = [row for row in head if row.filled_width and column.name]
    width, below_data = _commonest(row.filled_width for row in rows)[0], False
    for at, row in enumerate(rows):
        may_be_header = not below_data or _follows_a_title_block(rows, at)
        if may_be_header and row.filled_width >= min(width, 2) and matches(row.fields, column.name or ""):
            return row
        is_remark = row.fields[0].startswith(("#", "sep="))
        below_data = below_data or (row.filled_width >= width and not is_remark)
    return None


def _follows_a_title_block(rows: Sequence[Row], at: int) -> bool:
    """Returns whether this row is near the top and follows the only blank line there."""
    spaced = [below.line - above.line > 1 for above, below in pairwise(rows[: at + 2])]
    return at <= _MOST_TITLE_ROWS and spaced.count(True) == 1 and spaced[at - 1]


def _locate(path: Path, head: list[Row], column: Column) -> tuple[int, Row | None]:
    """Returns a column's index among the fields and, if it is chosen by name, the header."""
    width, header = usual_width(head)[0], _find_header(head, column)
    named = matches(header.fields, column.name or "") if header else []
    if header and column.number is None:
        if len(named) > 1:
            raise InputError(f"{path} has several columns named {column.name!r}. Rename all but one.")
        return named[0], header
    if header and named[0] + 1 != column.number:  # Words below a number show that it is a name.
        cells = [cell for row in head if row.line > header.line for cell in row.fields[named[0] :][:1]]
        if 2 * sum(any(map(str.isalpha, cell)) for cell in cells) > len(cells):
            raise column.ambiguity(path, header.fields)
    if column.number and column.number <= width:
        return column.number - 1, None
    if not column.is_given and width <= 1:
        return 0, None
    regular = [row for row in head if len(row.fields) == width]
    raise no_such_column(path, column, max(regular, key=lambda row: row.filled_width > 1).fields)


def table_records(path: Path, rows: Iterator[Row], columns: list[Column]) -> Records:
    """Yields a record for each row below the header. A blank line is a row only in a table of one column."""
    rows, ahead = tee(rows)
    head = list(islice((row for row in ahead if row.fault or row.filled_width), HEAD_LINES))
    del ahead  # It would keep every later row.
    if not head:
        return
    indices, headers = zip(*(_locate(path, head, column) for column in columns), strict=True)
    header = max(filter(None, headers), default=None)
    width = len(header.fields) if header else usual_width(head)[0]
    for line, fields, fault in rows:
        if header and line <= header.line:
            continue
        if fault:
            yield BadRow(line, fault)
        elif not any(map(str.strip, fields)):
            if width == 1 or len(fields) > 1:
                yield Record(line, [""] * len(columns))
        elif not max(indices) < width <= len(fields) or "".join(fields[width:]).strip():
            yield BadRow(line, f"it has {len(fields)} field(s) where the table has {width}")
        else:
            yield Record(line, [fields[index] for index in indices])


def without_csv_quoting(path: Path, blocks: Iterable[list[tuple[int, str]]]) -> Lines:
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
