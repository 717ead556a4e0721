"""results.json and the CSV files: what they hold, and reading and writing them."""

import csv
import json
import math
import platform
import subprocess
from collections.abc import Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

from treeheap_jax.errors import InputError, IntegrityError, require_format

FORMAT = 1
NAME = "results.json"

Results = dict[str, Any]
Row = dict[str, Any]
Tables = Mapping[str, list[Row]]

_SECTIONS = ("flags", "environment", "data", "tables", "checks", "claims", "seconds", "checkpoints")
_PACKAGES = (
    "treeheap-jax",
    "jax",
    "jaxlib",
    "flax",
    "optax",
    "orbax-checkpoint",
    "numpy",
    "scipy",
    "sentencepiece",
)


def new_results(experiment: str, flags: Mapping[str, Any]) -> Results:
    return (
        {"format": FORMAT, "experiment": experiment} | {key: {} for key in _SECTIONS} | {"flags": dict(flags)}
    )


def environment() -> dict[str, Any]:
    import jax

    return {
        "python": platform.python_version(),
        **{package: metadata.version(package) for package in _PACKAGES},
        "platform": platform.platform(),
        "device": jax.local_devices()[0].device_kind,
        "devices": jax.local_device_count(),
        "git_commit": _commit(),
    }


def _commit() -> str | None:
    root = Path(__file__).resolve().parents[1]
    if not (root / ".git").exists():  # Installed by pip, which notes the commit of a git URL.
        origin = json.loads(metadata.distribution("treeheap-jax").read_text("direct_url.json") or "{}")
        return origin.get("vcs_info", {}).get("commit_id")
    try:
        command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        return subprocess.run(command, cwd=root, capture_output=True, text=True).stdout.strip() or None
    except OSError:
        return None


def plain(value: Any) -> Any:
    """Python's own types throughout, with null for a number that is not finite."""
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if hasattr(value, "tolist"):
        return plain(value.tolist())
    return None if isinstance(value, float) and not math.isfinite(value) else value


def select(rows: Sequence[Row], **wanted: Any) -> list[Row]:
    return [row for row in rows if all(row[key] == value for key, value in wanted.items())]


def distinct(rows: Sequence[Row], key: str) -> list[Any]:
    return list(dict.fromkeys(row[key] for row in rows))


def mean_of(rows: Sequence[Row], key: str, **wanted: Any) -> float:
    """The mean of a column over the matching rows, or NaN if there is none or a value is null."""
    values = [row[key] for row in select(rows, **wanted)]
    return math.fsum(values) / len(values) if values and None not in values else math.nan


def write_results(folder: Path, results: Results) -> None:
    (folder / NAME).write_text(json.dumps(plain(results), indent=1, allow_nan=False) + "\n", encoding="utf-8")


def write_csv(path: Path, rows: Sequence[Row]) -> None:
    """Text that a spreadsheet would take for a formula gets a leading apostrophe."""

    def guarded(value: Any) -> Any:
        return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(tuple("=+-@")) else value

    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as stream:
        writer = csv.writer(stream)
        writer.writerows([list(row) for row in rows[:1]] + [list(map(guarded, row.values())) for row in rows])


def read_results(folder: Path) -> Results:
    path = folder / NAME
    try:
        results = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(f"{folder} holds no finished run. Check --workdir.") from None
    except ValueError as error:
        raise IntegrityError(f"{path} is damaged ({error}).") from None
    require_format(results.get("format") if isinstance(results, dict) else None, FORMAT, path)
    if "experiment" not in results or not all(isinstance(results.get(key), dict) for key in _SECTIONS):
        raise IntegrityError(f"{path} is damaged: a section is missing.")
    return results
