"""Orbax checkpoints of named arrays, each with a manifest of hashes. Only this module touches Orbax."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from .digests import arrays_sha256, file_sha256
from .errors import InputError, IntegrityError, require_format

FORMAT = 1


class Checkpoint(NamedTuple):
    arrays: dict[str, np.ndarray]
    about: dict[str, Any]  # What the saver needs in order to use the arrays again.
    sha256: str


def save(path: str | Path, arrays: Mapping[str, Any], about: Mapping[str, Any] | None = None) -> Checkpoint:
    """Writes a new checkpoint, reloads it, and returns what was reloaded once it matches byte for byte.

    `path` appears only when the checkpoint is whole. It must not exist yet.
    """
    path = Path(path).resolve()
    if path.exists():
        raise FileExistsError(f"{path} exists already. Remove it, or save elsewhere.")
    host = {name: np.asarray(array) for name, array in arrays.items()}
    draft = path.with_name(f".{path.name}.draft")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    try:
        with _checkpointer() as checkpointer:
            checkpointer.save(draft / "arrays", {name: array for name, array in host.items() if array.size})
    except ValueError as error:  # How TensorStore reports a failed write.
        raise OSError(f"{path} could not be written: {str(error).partition(' [')[0]}") from error
    files = sorted(file for file in draft.rglob("*") if file.is_file())
    manifest = {
        "format": FORMAT,
        "sha256": arrays_sha256(host),
        "about": dict(about or {}),
        # Orbax refuses arrays without elements.
        "empty": {name: [array.shape, array.dtype.name] for name, array in host.items() if not array.size},
        "files": {file.relative_to(draft).as_posix(): file_sha256(file) for file in files},
    }
    (draft / "manifest.json").write_text(json.dumps(manifest, indent=1), encoding="utf-8")
    reloaded = load(draft)
    draft.rename(path)
    return reloaded


def load(path: str | Path) -> Checkpoint:
    """Restores a checkpoint as NumPy arrays with their stored dtypes, whatever device wrote it."""
    path = Path(path).resolve()
    if (path / "checkpoints").is_dir():
        raise InputError(f"{path} is a workdir. Name one of the folders in its checkpoints/.")
    try:
        manifest = json.loads((path / "manifest.json").read_bytes())
        require_format(manifest["format"], FORMAT, f"Checkpoint {path}")
        altered = [name for name, digest in manifest["files"].items() if file_sha256(path / name) != digest]
        about, digest = manifest["about"], manifest["sha256"]
        arrays = {name: np.zeros(*layout) for name, layout in manifest.get("empty", {}).items()}
    except (
        FileNotFoundError,
        json.JSONDecodeError,
        UnicodeError,
        KeyError,
        TypeError,
        AttributeError,
    ) as error:
        raise IntegrityError(f"Checkpoint {path} is incomplete or damaged ({error}).") from None
    if altered:
        raise IntegrityError(f"Checkpoint {path} is truncated or altered: {altered[0]} has another SHA-256.")
    with _checkpointer() as checkpointer:
        arrays |= {name: np.asarray(array) for name, array in checkpointer.restore(path / "arrays").items()}
    if arrays_sha256(arrays) != digest:
        raise IntegrityError(f"Checkpoint {path} holds other arrays than its SHA-256 records.")
    return Checkpoint(arrays, about, digest)


def flatten(tree: Any, prefix: str) -> dict[str, np.ndarray]:
    """A pytree's leaves under dotted names."""
    return {_name(prefix, path): np.asarray(leaf) for path, leaf in jax.tree.leaves_with_path(tree)}


def unflatten(arrays: Mapping[str, np.ndarray], prefix: str, like: Any) -> Any:
    """The inverse of `flatten`. `like` gives the structure only."""
    return jax.tree.map_with_path(lambda path, _: arrays[_name(prefix, path)], like)


def _name(prefix: str, path: Any) -> str:
    return f"{prefix}.{jax.tree_util.keystr(path, simple=True, separator='.')}"


def _checkpointer() -> Any:
    import orbax.checkpoint as orbax  # Slow to import, and most callers never need it.

    # This process saves alone, in a run over several hosts too.
    me = jax.process_index()
    alone = orbax.options.MultiprocessingOptions(primary_host=me, active_processes={me})
    handler = orbax.PyTreeCheckpointHandler(multiprocessing_options=alone)
    return orbax.Checkpointer(handler, multiprocessing_options=alone)
