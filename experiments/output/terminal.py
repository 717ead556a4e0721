"""Prints tables and sentences. Nothing from a user's files can move the cursor or change colours."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from tabulate import tabulate

_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Spells out control characters, as in `\\x1b`."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def cell(value: Any) -> str:
    """Formats a value for a table."""
    if value is None:
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.1e}" if 0 < abs(value) < 1e-3 else f"{value:.4f}"
    return printable(str(value))


def print_table(title: str, rows: Sequence[Mapping[str, Any]], columns: Sequence[str] | None = None) -> None:
    if not rows:
        return
    columns = columns or list(rows[0])
    sides = ["left" if any(isinstance(row[key], str) for row in rows) else "right" for key in columns]
    cells = [[cell(row[key]) for key in columns] for row in rows]
    print(f"\n{printable(title)}\n{tabulate(cells, columns, disable_numparse=True, colalign=sides)}")


def print_section(title: str, lines: Sequence[str]) -> None:
    """Prints indented lines under a title, or nothing if there are no lines."""
    if lines:
        print(f"\n{printable(title)}", *(f"  {printable(line)}" for line in lines), sep="\n")
