"""Arrays as `.npy` files named by their SHA-256. They open quickly, and equal ones are stored once."""

import filecmp
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np

from .digests import file_sha256

_FOLDER = "arrays"
_LARGEST_COPIED = 1 << 25  # Bytes. A larger file is mapped, so that only what is looked up takes memory.


def write(folder: Path, arrays: Mapping[str, np.ndarray], neighbours: Iterable[Path]) -> dict[str, str]:
    """Returns each array's hash. A file that one of the `neighbours` holds too becomes a hard link to it."""
    (folder / _FOLDER).mkdir()
    hashes, draft, neighbours = {}, folder / "draft", list(neighbours)
    for name, array in arrays.items():
        with draft.open("wb") as stream:
            np.lib.format.write_array_header_2_0(stream, _header(array))
            # NumPy's own writer does not tell a full disk from another failure.
            stream.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        hashes[name] = file_sha256(draft)
        path = folder / file_name(hashes[name])
        for twin in (other / file_name(hashes[name]) for other in neighbours):
            with suppress(OSError):  # There is no such file, or the file system has no links.
                if filecmp.cmp(twin, draft, shallow=False):
                    os.link(twin, path)
                    break
        draft.unlink() if path.exists() else draft.rename(path)
    return hashes


def read(folder: Path, hashes: Mapping[str, str]) -> dict[str, np.ndarray]:
    return {name: _read(folder / file_name(digest)) for name, digest in hashes.items()}


def file_name(digest: str) -> str:
    return f"{_FOLDER}/{digest}.npy"


def _header(array: np.ndarray) -> dict[str, object]:
    if array.dtype.kind not in "biufc":
        raise ValueError(f"A checkpoint holds arrays of numbers, and not of {array.dtype}.")
    return {"descr": array.dtype.str, "fortran_order": False, "shape": array.shape}


def _read(path: Path) -> np.ndarray:
    return np.asarray(np.load(path, mmap_mode="c" if path.stat().st_size > _LARGEST_COPIED else None))
