"""results.json and the CSV files: what they hold, and reading and writing them."""

import csv
import io
import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..errors import InputError, IntegrityError, require_format
from .digests import json_sha256

FORMAT = 1
NAME = "results.json"

Record = dict[str, Any]  # The contents of results.json.
Row = dict[str, Any]

_SECTIONS = ("flags", "environment", "data", "tables", "checks", "claims", "seconds", "checkpoints")
_OWN_HASH = "results_sha256"


def new_results(experiment: str, settings: Mapping[str, Any]) -> Record:
    empty: Record = {section: {} for section in _SECTIONS}
    return {"format": FORMAT, "experiment": experiment} | empty | {"flags": plain(settings)}


def plain(value: Any) -> Any:
    """Returns the value in Python's basic types, with null for a number that is not finite."""
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if hasattr(value, "tolist"):
        return plain(value.tolist())
    return None if isinstance(value, float) and not math.isfinite(value) else value


def write_results(folder: Path, results: Record, name: str = NAME) -> None:
    contents = plain(results)
    contents[_OWN_HASH] = json_sha256(contents)
    (folder / name).write_text(json.dumps(contents, indent=1, allow_nan=False) + "\n", encoding="utf-8")


def read_results(folder: Path) -> Record:
    path = folder / NAME
    try:
        results = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        raise InputError(f"{folder} holds no finished run. Check `workdir`.") from None
    except ValueError as error:
        raise IntegrityError(f"{path} is damaged ({error}).") from None
    require_format(results.get("format") if isinstance(results, dict) else None, FORMAT, path)
    if "experiment" not in results or not all(isinstance(results.get(key), dict) for key in _SECTIONS):
        raise IntegrityError(f"{path} is damaged: a section is missing.")
    return results


def is_as_written(results: Record) -> bool:
    """Says whether the record is unedited. The first release wrote no hash, so there only its keys tell."""
    if _OWN_HASH not in results:
        return set(results) == {"format", "experiment", "files", *_SECTIONS}
    return results[_OWN_HASH] == json_sha256({key: results[key] for key in results if key != _OWN_HASH})


def csv_bytes(columns: Sequence[str], rows: Sequence[Row]) -> bytes:
    """Returns a table as CSV. Text that a spreadsheet would take for a formula gets an apostrophe."""

    def guarded(value: Any) -> Any:
        return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(tuple("=+-@")) else value

    stream = io.StringIO(newline="")
    csv.writer(stream).writerows([columns, *([guarded(row.get(name)) for name in columns] for row in rows)])
    return stream.getvalue().encode(errors="backslashreplace")
