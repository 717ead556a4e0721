"""What files, named arrays and JSON values are known by: their SHA-256, or a file's inode."""

import hashlib
import io
import json
import os
import stat
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from ..threads import in_parallel


def file_sha256(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def arrays_sha256(arrays: Mapping[str, np.ndarray]) -> str:
    """Returns one hash over every array's name, dtype, shape and bytes."""
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.name} {array.shape}\n".encode())
        digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def json_sha256(value: Any) -> str:
    """Returns a hash of the value, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def folder_sha256(folder: Path) -> dict[str, str]:
    """Returns the hash of every file below a folder, by its relative path."""

    def fail(error: OSError) -> None:  # `rglob` would leave out a folder that cannot be read.
        raise error

    files = sorted(Path(parent, name) for parent, _, names in os.walk(folder, onerror=fail) for name in names)
    return files_sha256(folder, [file.relative_to(folder).as_posix() for file in files])


def files_sha256(folder: Path, names: Collection[str]) -> dict[str, str]:
    return dict(zip(names, in_parallel(file_sha256, [folder / name for name in names]), strict=True))


def inode(file: Path | TextIO | io.TextIOBase) -> tuple[int, int] | None:
    """Returns the device and inode behind a path, a link or a stream, or None if that is no regular file."""
    with suppress(OSError):
        status = os.stat(file if isinstance(file, Path) else file.fileno())
        if stat.S_ISREG(status.st_mode):
            return status.st_dev, status.st_ino
    return None
