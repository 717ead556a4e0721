"""Checkpoints of named arrays, each with a manifest of hashes."""

import filecmp
import json
import os
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from ..errors import InputError, IntegrityError, require_format
from . import orbax_io
from .digests import arrays_sha256, file_sha256, files_sha256, folder_sha256, json_sha256

FORMAT = 2  # The newest. Format 1 holds its arrays through Orbax, and format 2 as `.npy` files.

_LARGEST_COPIED = 1 << 25  # Bytes. A larger file is mapped, so that only what is looked up takes memory.
_SIGNS_OF_DAMAGE = FileNotFoundError, json.JSONDecodeError, UnicodeError, KeyError, TypeError, AttributeError

# A probe is a few inputs that are stored with a model. Their output shows whether it still computes the same.
PROBE_INPUT, PROBE_OUTPUT = "probe.input", "probe.output"
PROBE_ROWS = 8


class Checkpoint(NamedTuple):
    arrays: dict[str, np.ndarray]
    about: dict[str, Any]  # What the saver needs in order to use the arrays again.
    sha256: str  # Of the arrays.


def save(
    path: str | Path, arrays: Mapping[str, Any], about: Mapping[str, Any] | None = None, tables: bool = False
) -> Checkpoint:
    """Writes a new checkpoint, reloads it, and returns what was reloaded once it matches byte for byte.

    `path` appears only when the checkpoint is whole. It must not exist yet.
    `tables` go into `.npy` files named by their hashes, which open quickly and can be shared.
    """
    path = Path(path).resolve()
    if path.exists():
        raise FileExistsError(f"{path} exists already. Remove it, or save elsewhere.")
    draft = path.with_name(f".{path.name}.draft")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    as_loaded = json.loads(json.dumps(dict(about or {})))
    write = _write_as_files if tables else _write_with_orbax
    manifest = write(draft, {name: np.asarray(array) for name, array in arrays.items()})
    manifest |= {"about": as_loaded, "about_sha256": json_sha256(as_loaded)}
    (draft / "manifest.json").write_text(json.dumps(manifest, indent=1), encoding="utf-8")
    reloaded = load(draft)
    draft.rename(path)
    return reloaded


def _write_with_orbax(folder: Path, arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    orbax_io.write_arrays(folder, {name: array for name, array in arrays.items() if array.size})
    return {
        "format": 1,
        "sha256": arrays_sha256(arrays),
        # Orbax refuses arrays without elements.
        "empty": {name: [array.shape, array.dtype.name] for name, array in arrays.items() if not array.size},
        "files": folder_sha256(folder),
    }


def _write_as_files(folder: Path, arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    (folder / "arrays").mkdir()
    hashes, draft = {}, folder / "draft"
    for name, array in arrays.items():
        if array.dtype.kind not in "biufc":
            raise ValueError(f"A checkpoint holds arrays of numbers, and not of {array.dtype}.")
        with draft.open("wb") as stream:  # NumPy's writer does not tell a full disk from another failure.
            header = {"descr": array.dtype.str, "fortran_order": False, "shape": array.shape}
            np.lib.format.write_array_header_2_0(stream, header)
            stream.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        hashes[name] = file_sha256(draft)
        draft.replace(folder / _file_name(hashes[name]))
    files = {_file_name(digest): digest for digest in hashes.values()}
    return {"format": 2, "sha256": json_sha256(hashes), "arrays": hashes, "files": files}


def _read_file(path: Path) -> np.ndarray:
    return np.asarray(np.load(path, mmap_mode="c" if path.stat().st_size > _LARGEST_COPIED else None))


def _file_name(digest: str) -> str:
    return f"arrays/{digest}.npy"


def load(path: str | Path) -> Checkpoint:
    """Restores a checkpoint as NumPy arrays with their stored dtypes, whatever device wrote it."""
    path = Path(path).resolve()
    if (path / "checkpoints").is_dir():
        raise InputError(f"{path} is a workdir. Name one of the folders in its checkpoints/.")
    try:
        manifest = json.loads((path / "manifest.json").read_bytes())
        require_format(manifest["format"], FORMAT, f"Checkpoint {path}")
        hashes = manifest["arrays"] if manifest["format"] == 2 else {}
        files = manifest["files"] | {_file_name(digest): digest for digest in hashes.values()}
        altered = [name for name, digest in files_sha256(path, files).items() if files[name] != digest]
        about, digest = manifest["about"], manifest["sha256"]
        arrays = {name: np.zeros(*layout) for name, layout in manifest.get("empty", {}).items()}
    except _SIGNS_OF_DAMAGE as error:
        raise IntegrityError(f"Checkpoint {path} is incomplete or damaged ({error}).") from None
    if altered:
        raise IntegrityError(f"Checkpoint {path} is truncated or altered: {altered[0]} has another SHA-256.")
    # The first release recorded no hash of `about`.
    if not isinstance(about, dict) or manifest.get("about_sha256") not in (None, json_sha256(about)):
        raise IntegrityError(f"Checkpoint {path} is altered: its manifest's `about` has another SHA-256.")
    arrays |= {name: _read_file(path / _file_name(file)) for name, file in hashes.items()}
    if is_of_orbax := manifest["format"] == 1:
        arrays |= orbax_io.read_arrays(path)
    if digest != (arrays_sha256(arrays) if is_of_orbax else json_sha256(hashes)):
        raise IntegrityError(f"Checkpoint {path} holds other arrays than its SHA-256 records.")
    return Checkpoint(arrays, about, digest)


def link_equal_files(checkpoint: Path, others: Iterable[Path]) -> None:
    """Replaces each table file of a checkpoint by a hard link, if one of the `others` has its bytes."""
    others = [other for other in others if other != checkpoint]
    for path in checkpoint.glob("arrays/*.npy"):
        for twin in (other / "arrays" / path.name for other in others):
            with suppress(OSError):  # There is no such file, or the file system has no links.
                if filecmp.cmp(twin, path, shallow=False):
                    os.link(twin, link := path.with_name("link"))
                    link.replace(path)
                    break


def flush(*paths: Path) -> None:
    """Waits until these files, and every file below these folders, are on the disk."""
    for file in filter(Path.is_file, [*paths, *(below for path in paths for below in path.rglob("*"))]):
        with file.open("rb") as stream:
            os.fsync(stream.fileno())


def flatten(tree: Any, prefix: str) -> dict[str, np.ndarray]:
    """Returns a pytree's leaves under dotted names."""
    return {_name(prefix, path): np.asarray(leaf) for path, leaf in jax.tree.leaves_with_path(tree)}


def unflatten(arrays: Mapping[str, np.ndarray], prefix: str, like: Any) -> Any:
    """Undoes `flatten`. `like` gives the structure only."""
    return jax.tree.map_with_path(lambda path, _: arrays[_name(prefix, path)], like)


def _name(prefix: str, path: Any) -> str:
    return f"{prefix}.{jax.tree_util.keystr(path, simple=True, separator='.')}"


def nest(prefix: str, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Returns the same arrays, with `prefix` and a dot before each name."""
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def under(prefix: str, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Returns the arrays that `nest` put under `prefix`, without it."""
    start = f"{prefix}."
    return {name.removeprefix(start): array for name, array in arrays.items() if name.startswith(start)}
