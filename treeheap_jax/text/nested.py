"""The chosen field of records that may be nested, as those of JSON and Parquet are."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from .records import Absent, BadRow, Column, Record, matches, several_columns, show


class _Unreadable(Exception):
    """Its message is the cause of a bad row."""


class _KeyMissing(_Unreadable):
    """An object lacks the key. Among the items of a list that is no fault, if another item has it."""


def nested_records(
    path: Path, values: Iterable[tuple[int, Any] | BadRow], column: Column, unit: str = "line"
) -> Iterator[Record | BadRow]:
    """The texts of numbered values. A key that leads through a list gives one for each item that has it."""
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


def first_key(keys: Sequence[str], dotted: str) -> tuple[str, str] | None:
    """The one key with which a dotted name begins, and the rest. A key may hold dots of its own."""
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
    if isinstance(value, dict) and (step := first_key(list(value), rest)):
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
