"""The saved progress of unfinished training: a folder with the last few steps, each checked by a hash."""

import logging
import shutil
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ..errors import InputError, IntegrityError, require_format
from . import orbax_io
from .digests import arrays_sha256

FORMAT = 1

_log = logging.getLogger(__name__)


def save(folder: Path, step: int, arrays: Mapping[str, np.ndarray]) -> None:
    orbax_io.write_step(folder, step, arrays, {"format": FORMAT, "sha256": arrays_sha256(arrays)})


def steps(folder: Path) -> list[int]:
    """The steps whose saving finished, latest first."""
    return sorted((int(path.name) for path in folder.glob("*") if path.name.isdecimal()), reverse=True)


def latest(folder: Path) -> dict[str, np.ndarray] | None:
    """The arrays of the latest step that is whole. Damaged ones are removed, with a warning."""
    for step in steps(folder):
        try:
            return _load(folder, step)
        except (InputError, PermissionError):
            raise
        except Exception:  # Orbax and TensorStore raise many kinds for damaged files.
            _log.warning("%s is damaged. Training goes on without it.", folder / str(step))
            shutil.rmtree(folder / str(step))
    return None


def _load(folder: Path, step: int) -> dict[str, np.ndarray]:
    arrays, metadata = orbax_io.read_step(folder, step)
    require_format(metadata["format"], FORMAT, folder / str(step))
    if arrays_sha256(arrays) != metadata["sha256"]:
        raise IntegrityError(f"{folder / str(step)} holds other arrays than its SHA-256 records.")
    return arrays
