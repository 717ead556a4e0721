"""Finds and reads finished runs. Nothing here writes, so a read-only copy will do."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ..errors import InputError, IntegrityError
from . import checkpoints
from .digests import file_sha256
from .results import NAME, Record, read_results

PARTIAL = ".partial"  # A run that is under way.
COMPLETE = ".complete"  # A finished run whose files are being moved into place.

_SIGNS_OF_A_RUN = (
    "flags.txt",
    "tokenizer.model",
    "tree.tsv",
    "checkpoints",
    "trials/.claims",
    f"{PARTIAL}/run.json",
)


class FinishedRun(NamedTuple):
    folder: Path
    results: Record
    moving_in: bool = False  # It was killed while its files were being moved into place.

    def path(self, name: str) -> Path:
        """Where one of the run's files is."""
        waiting = self.folder / COMPLETE / name
        return waiting if self.moving_in and waiting.exists() else self.folder / name

    def tokenizer_model(self) -> bytes:
        path = self.path("tokenizer.model")
        if not path.is_file() or file_sha256(path) != self.results["data"].get("tokenizer_sha256"):
            raise IntegrityError(f"{path} is missing or altered.")
        return path.read_bytes()

    def checkpoint(self, name: str) -> checkpoints.Checkpoint:
        """A checkpoint, if it is the one that the run recorded."""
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


def is_moving_in(folder: Path) -> bool:
    try:
        read_results(folder / COMPLETE)
    except (InputError, IntegrityError):
        return False
    return True


def names_of_a_run(folder: Path) -> set[str]:
    """What a run or a sweep has written into this folder, if it is a workdir."""
    names = {"trials"} if (folder / "trials/.claims").exists() else set()
    try:
        return names | {NAME, *read_run(folder).results.get("files", [])}
    except (InputError, IntegrityError):
        return names


def has_saved_training(folder: Path) -> bool:
    return has_saved_steps(folder / PARTIAL / "resume")


def has_saved_steps(resume_dir: Path) -> bool:
    """Says whether any step is saved. `glob` would take a folder that cannot be read for an empty one."""
    try:
        groups = [path for path in resume_dir.iterdir() if path.is_dir() and path.name[0] != "."]
        return any(not path.name.startswith(".") for group in groups for path in group.iterdir())
    except (FileNotFoundError, NotADirectoryError):
        return False


def survey(path: str | Path | None, any_depth: bool = False) -> Survey:
    """The run in a workdir or, as for `demo`, the runs in its folders. At least one must be finished."""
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
