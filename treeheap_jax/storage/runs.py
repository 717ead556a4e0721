"""Finds and reads finished runs, and checks their files. Nothing here writes, so a read-only copy will do."""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import InputError, IntegrityError
from . import checkpoints
from .digests import file_sha256
from .results import NAME, Record, csv_bytes, is_as_written, read_results

PARTIAL = ".partial"  # A run that is under way.
COMPLETE = ".complete"  # A finished run whose files are being moved into place.
TRAINED = ".trained"  # The store of finished models, in a workdir, a sweep or a `resume_dir`.
CODEC_NAME = "{arm}-d{dim}-{topology}-{recipe}-seed{seed}"  # Of a checkpoint, from its labels.

_PNG_END = b"IEND\xaeB`\x82"
_ALTERED = ""  # In place of a hash, so that nothing matches it.
_CLAIMS = "trials/.claims"  # Only a sweep has this.
_SIGNS_OF_A_RUN = "flags.txt", "tokenizer.model", "tree.tsv", "checkpoints", _CLAIMS, f"{PARTIAL}/run.json"


class FinishedRun(NamedTuple):
    folder: Path
    results: Record
    moving_in: bool = False  # It was killed while its files were being moved into place.

    def path(self, name: str) -> Path:
        """Returns where one of the run's files is."""
        waiting = self.folder / COMPLETE / name
        return waiting if self.moving_in and waiting.exists() else self.folder / name

    def tokenizer_model(self) -> bytes:
        path = self.path("tokenizer.model")
        if not path.is_file() or file_sha256(path) != self.results["data"].get("tokenizer_sha256"):
            raise IntegrityError(f"{path} is missing or altered.")
        return path.read_bytes()

    def checkpoint(self, name: str) -> checkpoints.Checkpoint:
        """Loads a checkpoint, if it is the one that the run recorded."""
        path = self.path(f"checkpoints/{name}")
        checkpoint = checkpoints.load(path)
        if checkpoint.sha256 != self.results["checkpoints"][name]:
            raise IntegrityError(f"Checkpoint {path} is not the one whose SHA-256 results.json records.")
        return checkpoint


class Survey(NamedTuple):
    finished: list[FinishedRun]
    unfinished: list[Path]  # Folders with some of a run's files and no results.json.


def read_run(folder: Path) -> FinishedRun:
    if is_moving_in(folder):
        return FinishedRun(folder, read_results(folder / COMPLETE), moving_in=True)
    return FinishedRun(folder, read_results(folder))


def find_run(folder: Path) -> FinishedRun | None:
    """Returns the folder's finished run, or None if it has none whose record can be read."""
    try:
        return read_run(folder)
    except (InputError, IntegrityError):
        return None


def is_moving_in(folder: Path) -> bool:
    """Says whether a run has been committed here, and its files are not all in place yet."""
    try:
        return bool(read_results(folder / COMPLETE))
    except (InputError, IntegrityError):
        return False


def names_of_a_run(folder: Path) -> set[str]:
    """Returns the names that a run or a sweep has written into this folder, if it is a workdir."""
    names = {NAME, *run.results.get("files", [])} if (run := find_run(folder)) else set()
    return names | {"trials"} if (folder / _CLAIMS).exists() else names


def has_saved_training(folder: Path) -> bool:
    """Says whether an unfinished run has saved steps here, or has finished models but no results."""
    has_models = (folder / PARTIAL / "run.json").exists() and any((folder / TRAINED).glob("[!.]*"))
    return has_saved_steps(folder / PARTIAL / "resume") or (has_models and not _is_finished(folder))


def has_saved_steps(resume_dir: Path) -> bool:
    """Says whether any step is saved. `glob` would take a folder that cannot be read for an empty one."""
    try:
        groups = [path for path in resume_dir.iterdir() if path.is_dir() and path.name[0] != "."]
        return any(not path.name.startswith(".") for group in groups for path in group.iterdir())
    except (FileNotFoundError, NotADirectoryError):
        return False


def survey(path: str | Path | None, any_depth: bool = False) -> Survey:
    """Finds the run in a workdir or, as for `demo`, those in its folders. At least one must be finished."""
    if not path:
        raise InputError("Name the run's folder with `workdir`.")
    root = Path(path).expanduser().resolve()
    folders = [root] if _is_finished(root) else list(_runs_below(root, any_depth))
    finished = [read_run(folder) for folder in folders if _is_finished(folder)]
    unfinished = [folder for folder in folders if not _is_finished(folder)]
    if not finished:
        begun = [root] if _is_begun(root) else unfinished
        advice = f"{begun[0]} is unfinished: run its command again, or copy all of it." if begun else ""
        raise InputError(f"{root} holds no finished run. {advice or 'Check `workdir`.'}")
    return Survey(finished, unfinished)


def _runs_below(root: Path, any_depth: bool) -> Iterator[Path]:
    for folder in sorted(root.glob("[!.]*/")):
        inside = []
        if any_depth and not (_is_finished(folder) or folder.is_symlink()):
            inside = list(_runs_below(folder, any_depth))
        if _is_finished(folder) or (_is_begun(folder) and not inside):
            yield folder
        yield from inside


def _is_finished(folder: Path) -> bool:
    return (folder / NAME).exists() or is_moving_in(folder)


def _is_begun(folder: Path) -> bool:
    return any((folder / name).exists() for name in _SIGNS_OF_A_RUN)


def written_files(run: FinishedRun) -> dict[str, str | None]:
    """Returns the hash that each file should have, by relative path, or None if the run recorded none."""
    return run.results["file_sha256"] if "file_sha256" in run.results else _of_the_first_release(run)


def problems(run: FinishedRun) -> Iterator[str]:
    """Yields a sentence for each file of the run that is missing or altered."""
    if not is_as_written(run.results):
        yield f"{run.path(NAME)} is altered."
    for name, digest in written_files(run).items():
        path = run.path(name)
        if not path.is_file():
            yield f"{path} is missing."
        elif not _matches(path, digest, run.results):
            yield f"{path} is truncated or altered."


def is_intact(run: FinishedRun, name: str) -> bool:
    """Says whether the run wrote this existing file, and it is still as the run left it."""
    files = written_files(run)
    return name in files and _matches(run.path(name), files[name], run.results)


def _of_the_first_release(run: FinishedRun) -> dict[str, str | None]:
    """Works out most hashes from what the first release recorded, which listed only the files' names."""
    results = run.results
    names = [name for name in results.get("files", []) if name not in ("checkpoints", "tensorboard")]
    files: dict[str, str | None] = dict.fromkeys(names)
    files["tokenizer.model"] = results["data"].get("tokenizer_sha256")
    for table, rows in results["tables"].items():
        files[f"{table}.csv"] = hashlib.sha256(csv_bytes(list(rows[0]), rows) if rows else b"").hexdigest()
    for name in results["checkpoints"]:
        files |= _checkpoint_files(run, name)
        if "tensorboard" in results.get("files", []):
            curves = [path.name for path in run.path(f"tensorboard/{name}").glob("events.out.tfevents.*")]
            files |= {f"tensorboard/{name}/{file}": None for file in curves or ["events.out.tfevents.*"]}
    return files


def _checkpoint_files(run: FinishedRun, name: str) -> dict[str, str]:
    folder, manifest_name = f"checkpoints/{name}", f"checkpoints/{name}/manifest.json"
    try:
        manifest = json.loads(run.path(manifest_name).read_bytes())
        if manifest["sha256"] != run.results["checkpoints"][name]:
            return {manifest_name: _ALTERED}
        files = {f"{folder}/{file}": digest for file, digest in manifest["files"].items()}
        agrees = _about_agrees(manifest["about"], name, run.results)
    except (FileNotFoundError, NotADirectoryError, ValueError, LookupError, TypeError, AttributeError):
        return {manifest_name: _ALTERED}
    return files | {manifest_name: file_sha256(run.path(manifest_name)) if agrees else _ALTERED}


def _about_agrees(about: dict[str, Any], name: str, results: Record) -> bool:
    """Says whether a manifest describes the model that the run saved under this name."""
    if results["experiment"] == "posterior":
        return about == {"kind": "posterior"}
    if results["experiment"] == "calibration":
        rows = [row for row in results["tables"]["readers"] if (row["reader"], row["split"]) == (name, "dev")]
        candidates = [row for row in rows if row["tree"] != "random"]
        # The saved one had the lowest dev NLL, up to the rounding of a mean.
        best = [row for row in candidates if row["nll"] <= min(row["nll"] for row in candidates) + 1e-5]
        labels = ("reader", "tree", "bins", "contexts", "sees")
        return about in [{"kind": "reader"} | {label: row[label] for label in labels} for row in best]
    named = CODEC_NAME.format(**about)
    return (about["kind"], named, len(about)) == ("codec", name, 6)


def _matches(path: Path, digest: str | None, results: Record) -> bool:
    """Says whether a file has this hash or, without one, whether it is as long as it should be."""
    if digest is not None:
        return file_sha256(path) == digest
    contents, settings = path.read_bytes(), results["flags"]
    if path.name == "tree.tsv":
        return contents.count(b"\n") == settings["context_vocab"]
    if path.name == "flags.txt":
        return contents.count(b"\n") == sum(value is not None for value in settings.values())
    return contents.endswith(_PNG_END) if path.suffix == ".png" else bool(contents)
