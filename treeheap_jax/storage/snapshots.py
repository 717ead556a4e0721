"""The saved progress of unfinished training: a folder with the last few steps, each checked by hashes.

A failure to read a step may pass, as on a network disk, so it never counts as damage by itself.
"""

import json
import logging
import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ..errors import InputError, IntegrityError, require_format
from . import orbax_io
from .digests import arrays_sha256, files_sha256, folder_sha256
from .replacing import kept_name

FORMAT = 1

_FILE_HASHES = "file_sha256.json"  # Version 0.2.0 wrote none, and a kill can come just before it.

_log = logging.getLogger(__name__)


def save(folder: Path, step: int, arrays: Mapping[str, np.ndarray]) -> None:
    orbax_io.write_step(folder, step, arrays, {"format": FORMAT, "sha256": arrays_sha256(arrays)})
    path = folder / str(step)
    (path / _FILE_HASHES).write_text(json.dumps(folder_sha256(path)), encoding="utf-8")


def steps(folder: Path) -> list[int]:
    """Returns the steps whose saving finished, latest first."""
    try:
        names = os.listdir(folder)  # `glob` would take a folder that cannot be read for an empty one.
    except FileNotFoundError:
        return []
    return sorted((int(name) for name in names if name.isdecimal()), reverse=True)


def latest(folder: Path) -> dict[str, np.ndarray] | None:
    """Returns the arrays of the latest step that is whole.

    A step that is proven damaged is renamed, with a warning. Any other failure is raised.
    """
    for step in steps(folder):
        path = folder / str(step)
        try:
            return _load(folder, step)
        except (InputError, ImportError, MemoryError):
            raise
        except Exception as error:  # Orbax and TensorStore raise the same kinds for damage and for bad luck.
            if not _is_damaged(path, error):
                raise OSError(
                    f"The saved step {path} could not be read ({orbax_io.cause_of(error)}). Nothing is lost. "
                    "If this happens every time, move that folder away to go on without it"
                ) from error
        kept = path.rename(kept_name(path))
        _log.warning("%s is damaged, so training goes on without it. It is kept as %s.", path, kept.name)
    return None


def _load(folder: Path, step: int) -> dict[str, np.ndarray]:
    arrays, metadata = orbax_io.read_step(folder, step)
    require_format(metadata["format"], FORMAT, folder / str(step))
    if arrays_sha256(arrays) != metadata["sha256"]:
        raise IntegrityError(f"{folder / str(step)} holds other arrays than its SHA-256 records.")
    return arrays


def _is_damaged(path: Path, error: Exception) -> bool:
    """Says whether a step's files have changed since it was saved. Without their hashes, `error` decides."""
    try:
        saved = json.loads((path / _FILE_HASHES).read_bytes())
    except (FileNotFoundError, ValueError):
        return isinstance(error, IntegrityError) or orbax_io.found_bad_bytes(error)
    try:
        return files_sha256(path, saved) != saved
    except FileNotFoundError:
        return True
