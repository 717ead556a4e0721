"""A workdir's life: one run at a time, and earlier results stay until later ones are whole.

A run writes into `.partial/out`. When it has finished, one rename to `.complete` commits it, and the
files then move into place, results.json last. Whoever next opens the workdir completes a broken move.
"""

import json
import logging
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

import filelock

from treeheap_jax.errors import InputError, IntegrityError, require_format

from . import results as stored
from .results import Results

_log = logging.getLogger(__name__)


class Workdir:
    def __init__(self, root: Path, overwrite: bool) -> None:
        self.root, self.overwrite = root, overwrite
        self.out = root / ".partial" / "out"
        self.resume = root / ".partial" / "resume"  # Outlives a kill.
        self._identity = root / ".partial" / "run.json"

    def admit(self, run: Results) -> None:
        """Refuses a run that is not the one whose results, or whose saved progress, are here."""
        earlier = []
        try:
            if (self.root / stored.NAME).exists():
                earlier.append(("the results of", stored.read_results(self.root)))
        except (InputError, IntegrityError) as error:
            if not self.overwrite:
                raise InputError(f"{error} Or choose another --workdir, or pass --overwrite.") from None
        if any(self.resume.glob("*/[!.]*")):
            earlier.append(("the unfinished training of", self._unfinished()))
        for what, other in earlier:
            if not self.overwrite and (difference := _difference(other, run)):
                raise InputError(
                    f"{self.root} holds {what} another run ({difference}). "
                    "Choose another --workdir, or replace it with --overwrite."
                )

    def begin(self, run: Results) -> None:
        """Call it once the inputs' hashes are known. Saved progress is kept only for the same run."""
        self.admit(run)
        shutil.rmtree(self.out if not _difference(self._unfinished(), run) else self.out.parent, True)
        self.out.mkdir(parents=True)
        draft = self._identity.with_suffix(".draft")
        draft.write_text(json.dumps(stored.plain(run)), encoding="utf-8")
        draft.replace(self._identity)

    def publish(self, results: Results) -> None:
        results["files"] = sorted(path.name for path in self.out.iterdir())
        stored.write_results(self.out, results)
        self._set_aside_foreign(results["files"])
        for path in self.out.rglob("*"):
            if path.is_file():
                with path.open("rb") as stream:
                    os.fsync(stream.fileno())
        self.out.rename(self.root / ".complete")
        _move_in(self.root)

    def _unfinished(self) -> Results:
        try:
            run = json.loads(self._identity.read_bytes())
        except (FileNotFoundError, ValueError):
            return stored.new_results("unknown", {})
        if not self.overwrite:
            require_format(run.get("format"), stored.FORMAT, self._identity)
        return run

    def _set_aside_foreign(self, names: list[str]) -> None:
        """A file that no run wrote is renamed, not replaced."""
        for name in set(names) - set(_owned(self.root)):
            if os.path.lexists(self.root / name):
                kept = next(path for i in count(1) if not (path := self.root / f"{name}.kept-{i}").exists())
                (self.root / name).rename(kept)
                _log.warning("%s was not written by a run. It is now %s.", self.root / name, kept.name)


def workdir_path(path: str) -> Path:
    root = Path(path).expanduser().resolve()
    if not path or (root.exists() and not root.is_dir()):
        raise InputError(f"--workdir={path} is not a folder. Name a new or existing folder.")
    return root


@contextmanager
def open_workdir(path: str, overwrite: bool) -> Iterator[Workdir]:
    root = workdir_path(path)
    root.mkdir(parents=True, exist_ok=True)
    with _locked(root):
        _move_in(root)
        workdir = Workdir(root, overwrite)
        try:
            yield workdir
        finally:
            shutil.rmtree(workdir.out, ignore_errors=True)


def finished_runs(path: str | None) -> dict[Path, Results]:
    """The run in a workdir or, as for `demo`, the runs in its folders."""
    if not path:
        raise InputError("Name the run's folder with --workdir.")
    root = Path(path).expanduser().resolve()
    for folder in (root, *root.glob("*/")):
        if (folder / ".complete").exists():
            with _locked(folder):
                _move_in(folder)
    inside = [] if (root / stored.NAME).exists() else sorted(root.glob(f"[!.]*/{stored.NAME}"))
    return {folder: stored.read_results(folder) for folder in [file.parent for file in inside] or [root]}


@contextmanager
def _locked(root: Path) -> Iterator[None]:
    try:
        lock = filelock.FileLock(root / ".lock").acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(f"Another run is using {root}. Wait for it, or choose another --workdir.") from None
    with lock:
        yield


def _difference(other: Mapping[str, Any], run: Mapping[str, Any]) -> str | None:
    if other["experiment"] != run["experiment"]:
        return f"it was `{other['experiment']}`"
    for name, value in run["flags"].items():
        before = other["flags"].get(name, value)  # A flag that is newer than that run cannot tell them apart.
        # Opening the sealed split only adds to a run.
        if before != value and (name, before) != ("open_sealed", False):
            shown = ",".join(map(str, before)) if isinstance(before, list) else before
            return f"its --{name} was {'not given' if shown in (None, '') else shown}"
    for name, value in run["data"].items():
        if name.endswith("_sha256") and other["data"].get(name, value) != value:
            return f"its {name.removesuffix('_sha256').replace('_', ' ')} had other contents"
    return None


def _owned(folder: Path) -> list[str]:
    """The names that the run in a folder wrote there."""
    try:
        return stored.read_results(folder).get("files", [])
    except (InputError, IntegrityError):
        return []


def _move_in(root: Path) -> None:
    complete = root / ".complete"
    if (complete / stored.NAME).exists():
        # The earlier run goes first and all at once, so that no mixture of two runs has a results.json.
        earlier = complete / ".earlier"
        earlier.mkdir(exist_ok=True)
        if (root / stored.NAME).exists():
            (root / stored.NAME).rename(earlier / stored.NAME)
        if not (complete / ".cleared").exists():
            names = _owned(earlier)
            for path in root.iterdir():
                if path.name in names:
                    path.rename(earlier / path.name)
            (complete / ".cleared").touch()
        for path in sorted(complete.glob("[!.]*"), key=lambda path: path.name == stored.NAME):
            path.rename(root / path.name)
    if complete.exists():
        shutil.rmtree(root / ".partial", ignore_errors=True)
        shutil.rmtree(complete)
