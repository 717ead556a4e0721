"""Writes and reads arrays with Orbax, which is imported late since it is slow to load."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ..stopping import temporary_folder

_KEPT_STEPS = 2  # If the latest is damaged, there is one to go back to.


def write_arrays(folder: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """Writes `folder/arrays`, and returns once it is whole."""
    with _plain_path(folder) as path, _io_errors(folder, "written"), _checkpointer() as checkpointer:
        checkpointer.save(path / "arrays", dict(arrays))


def read_arrays(folder: Path) -> dict[str, np.ndarray]:
    """Reads `folder/arrays`, whose files the caller has checked against their hashes."""
    with _plain_path(folder) as path, _io_errors(folder, "read"), _checkpointer() as checkpointer:
        return {name: np.asarray(array) for name, array in checkpointer.restore(path / "arrays").items()}


def write_step(folder: Path, step: int, arrays: Mapping[str, np.ndarray], metadata: dict[str, Any]) -> None:
    """Adds a step to a `CheckpointManager`'s folder, which then drops the oldest."""
    import orbax.checkpoint as orbax

    folder.mkdir(parents=True, exist_ok=True)
    with _io_errors(folder, "written"), _manager(folder) as manager:
        manager.save(step, args=orbax.args.PyTreeSave(dict(arrays)), custom_metadata=metadata, force=True)


def read_step(folder: Path, step: int) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    import orbax.checkpoint as orbax

    with _manager(folder) as manager:
        arrays = manager.restore(step, args=orbax.args.PyTreeRestore())
        metadata = manager.metadata(step).custom_metadata
    return {name: np.asarray(array) for name, array in arrays.items()}, metadata


def cause_of(error: Exception) -> str:
    """Returns an error's message without the details that TensorStore appends."""
    cause = re.search(r"No space left on device|File too large|Disk quota exceeded", str(error))
    return cause[0] if cause else str(error).partition(" [")[0]


def found_bad_bytes(error: Exception) -> bool:
    """Says whether a file was read, and proved to be cut short or altered."""
    failed_check = isinstance(error, ValueError) and str(error).startswith(("DATA_LOSS", "OUT_OF_RANGE"))
    return failed_check or isinstance(error, json.JSONDecodeError | UnicodeDecodeError)


def _alone() -> Any:
    """Returns the options with which this process saves alone, in a run over several hosts too."""
    import orbax.checkpoint as orbax

    me = jax.process_index()
    return orbax.options.MultiprocessingOptions(primary_host=me, active_processes={me})


def _checkpointer() -> Any:
    import orbax.checkpoint as orbax

    handler = orbax.PyTreeCheckpointHandler(multiprocessing_options=_alone())
    return orbax.Checkpointer(handler, multiprocessing_options=_alone())


@contextmanager
def _manager(folder: Path) -> Iterator[Any]:
    import orbax.checkpoint as orbax

    options = orbax.CheckpointManagerOptions(
        max_to_keep=_KEPT_STEPS,
        enable_async_checkpointing=False,
        cleanup_tmp_directories=True,
        create=False,
        multiprocessing_options=_alone(),
    )
    with _plain_path(folder) as path, orbax.CheckpointManager(path, options=options) as manager:
        yield manager


@contextmanager
def _plain_path(folder: Path) -> Iterator[Path]:
    """Gives a link to a folder whose name Orbax would read as a glob pattern or with other separators."""
    if not re.search(r"[\[\]*?\\]", str(folder)):
        yield folder
        return
    with temporary_folder() as temporary:
        (temporary / "link").symlink_to(folder)
        yield temporary / "link"


@contextmanager
def _io_errors(folder: Path, action: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:  # How TensorStore reports a failed read or write.
        raise OSError(f"{folder} could not be {action}: {cause_of(error)}") from error
