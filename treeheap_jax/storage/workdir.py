"""A workdir's life: one run at a time, and earlier results stay until later ones are whole.

A run writes into `.partial/out`. When it has finished, one rename to `.complete` commits it, and the
files then move into place.
"""

import json
import logging
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock

from .. import stopping
from ..errors import InputError, IntegrityError, require_format
from . import checkpoints, replacing, runs, snapshots
from . import results as stored
from .digests import file_sha256, folder_sha256
from .results import Record
from .runs import COMPLETE, PARTIAL, FinishedRun
from .trained import TrainedModels

# From an earlier run's record and a new one's to what keeps them from sharing a workdir, in words, or None.
Conflict = Callable[[Record, Record], str | None]

_SEALED_OPENINGS = "sealed_openings.log"
_EARLIER = "earlier"
_log = logging.getLogger(__name__)


def differences(other: Record, run: Record, defaults: Mapping[str, Any] | None = None) -> dict[str, str]:
    """Words each flag and each hash in which an earlier run differs from this one, by its name.

    `defaults` stand in for the flags that are newer than the earlier run.
    """
    if other["experiment"] != run["experiment"]:
        return {"experiment": f"it was `{other['experiment']}`"}
    found = {}
    if (mode := other["flags"].get("deterministic")) != run["flags"].get("deterministic"):
        found["deterministic"] = f"it ran {'with' if mode else 'without'} `deterministic`"
    for name, value in run["flags"].items():
        if (before := other["flags"].get(name, (defaults or {}).get(name, value))) != value:
            shown = ",".join(map(str, before)) if isinstance(before, list) else before
            found[name] = f"its `{name}` was {'not given' if shown in (None, '') else shown}"
    for name, value in run["data"].items():
        if name.endswith("_sha256") and other["data"].get(name, value) != value:
            what = name.removesuffix("_sha256").replace("_", " ", 1 if name.startswith("plugin_") else -1)
            found[name] = f"its {what} had other contents"
    return found


def any_difference(other: Record, run: Record) -> str | None:
    return next(iter(differences(other, run).values()), None)


class Workdir:
    """A locked workdir. Without `overwrite`, it refuses a run that is in `conflict` with what it holds."""

    def __init__(self, root: Path, overwrite: bool, conflict: Conflict = any_difference) -> None:
        self.root, self.overwrite, self.conflict = root, overwrite, conflict
        self.out = root / PARTIAL / "out"
        self.resume = root / PARTIAL / "resume"  # Outlives a kill.
        self.trained = TrainedModels(root)  # Outlives the run.
        self._record = root / PARTIAL / "run.json"
        self._replaces = root / PARTIAL / "replaces"  # Marks a run that overwrites other training.

    def admit(self, run: Record) -> None:
        if not self.overwrite and (problem := self._problem(run)):
            raise InputError(f"{problem} Choose another `workdir`, or replace it with `overwrite`.")

    def begin(self, run: Record) -> None:
        """Admits the run again, now that its inputs' hashes are known, and records that it is under way."""
        self.admit(run)
        goes_on = self._replaces.exists() and not self.conflict(self.unfinished(), run)
        replaces = goes_on or (self.overwrite and self._problem(run))
        shutil.rmtree(self.out, ignore_errors=True)
        with replacing.drafts_of(self._record) as (draft,):
            draft.write_text(json.dumps(stored.plain(run)), encoding="utf-8")
        self._replaces.touch() if replaces else self._replaces.unlink(missing_ok=True)
        self.out.mkdir()

    def unfinished(self) -> Record:
        """Returns the record of the last run that began here and has not cleaned up."""
        try:
            run = json.loads(self._record.read_bytes())
        except (FileNotFoundError, ValueError):
            return stored.new_results("unknown", {})
        if not self.overwrite:
            require_format(run.get("format"), stored.FORMAT, self._record)
        return run

    def keep_earlier(self, run: FinishedRun) -> None:
        """Keeps the results that are about to be replaced, as a workdir of hard links within this one."""
        shutil.rmtree(draft := self.root / PARTIAL / _EARLIER, ignore_errors=True)
        for name in (*runs.written_files(run), stored.NAME):
            if (path := run.path(name)).is_file() and path.resolve().is_relative_to(self.root):
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
                try:
                    os.link(path, draft / name)
                except OSError:  # The file system has no links.
                    shutil.copy2(path, draft / name)
        kept = draft.rename(replacing.kept_name(self.root / _EARLIER))
        _log.info("The earlier results are kept in %s", kept)

    def log_sealed_opening(self, line: str) -> None:
        """Adds a line to a log that no later run erases."""
        with (self.root / _SEALED_OPENINGS).open("a", encoding="utf-8", errors="backslashreplace") as log:
            log.write(f"{line}\n")

    def publish(self, results: Record) -> None:
        """Commits `out` with its record, which gains the list of the files and their hashes."""
        if (self.root / _SEALED_OPENINGS).exists():
            results["data"]["sealed_openings"] = (self.root / _SEALED_OPENINGS).read_bytes().count(b"\n")
        results["files"] = sorted(path.name for path in self.out.iterdir())
        results["file_sha256"] = folder_sha256(self.out)
        stored.write_results(self.out, results)
        checkpoints.flush(self.out)
        with stopping.postponed():
            self.out.rename(self.root / COMPLETE)
            # A sweep deletes no trial, and its trials ask for the models, perhaps in other processes.
            if self._replaces.exists() and results["experiment"] != "sweep":
                self.trained.drop_unused()
            self.finish_publishing()

    def add_files(self, results: Record, files: Mapping[str, bytes]) -> None:
        """Adds files to the run that was published with this record."""
        paths = [self.root / name for name in files]
        with replacing.drafts_of(*paths, self.root / stored.NAME) as (*drafts, record):
            for path, draft in zip(paths, drafts, strict=True):
                draft.write_bytes(files[path.name])
                results["file_sha256"][path.name] = file_sha256(draft)
            results["files"] = sorted([*results["files"], *files])
            stored.write_results(self.root, results, record.name)
            checkpoints.flush(*drafts, record)
            for path in filter(os.path.lexists, paths):
                replacing.set_aside(path)

    def finish_publishing(self) -> None:
        """Moves a committed run into place. The saved steps of models that it left out stay."""
        if runs.is_moving_in(self.root):
            replacing.move_in(self.root)
        if (self.root / COMPLETE).exists():
            if self._replaces.exists() or not any(map(snapshots.steps, self.resume.glob("*/"))):
                shutil.rmtree(self.resume, ignore_errors=True)
                for file in (self._replaces, self._record):
                    file.unlink(missing_ok=True)
                with suppress(OSError):
                    self._record.parent.rmdir()
            shutil.rmtree(self.root / COMPLETE)

    def _problem(self, run: Record) -> str | None:
        """Says which results or saved training in the folder are in conflict with the run."""
        earlier = {}
        if (self.root / stored.NAME).exists():
            try:
                earlier["the results of"] = stored.read_results(self.root)
            except (InputError, IntegrityError) as error:
                return str(error)
        if runs.has_saved_training(self.root):
            earlier["the unfinished training of"] = self.unfinished()
        for what, other in earlier.items():
            if conflict := self.conflict(other, run):
                return f"{self.root} holds {what} another run ({conflict})."
        return None


def finished_runs(root: Path) -> Iterator[FinishedRun]:
    """Returns the run whose results are in a workdir, and those that `keep_earlier` has kept there."""
    return filter(None, map(runs.find_run, (root, *sorted(root.glob(f"{_EARLIER}.kept-*")))))


def recorded_flags(root: Path) -> Record:
    """Returns the flags of the run whose saved training or results are in the folder, or else nothing."""
    if runs.has_saved_training(root):
        return Workdir(root, False).unfinished()["flags"]
    return run.results["flags"] if (run := runs.find_run(root)) else {}


def workdir_path(path: str) -> Path:
    root = Path(path).expanduser().resolve()
    if not path or (root.exists() and not root.is_dir()):
        raise InputError(f"`workdir={path}` is not a folder. Name a new or existing folder.")
    return root


@contextmanager
def open_workdir(
    path: str, overwrite: bool, conflict: Conflict = any_difference, wait: bool = False
) -> Iterator[Workdir]:
    """Locks a workdir for writing. If it is in use, this refuses it, unless told to `wait`."""
    root = workdir_path(path)
    root.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(root / ".lock").acquire(blocking=wait)
    except filelock.Timeout:
        raise InputError(f"Another run is using {root}. Wait for it, or choose another `workdir`.") from None
    with lock:
        for name, is_ours in ((PARTIAL, _partial_is_ours), (COMPLETE, _complete_is_ours)):
            folder = root / name
            if folder.is_symlink() or folder.is_file() or (folder.exists() and not is_ours(folder)):
                raise InputError(
                    f"No run wrote {folder}, and a run needs that name. Move it, or choose another `workdir`."
                )
        workdir = Workdir(root, overwrite, conflict)
        workdir.finish_publishing()
        try:
            yield workdir
        finally:
            shutil.rmtree(workdir.out, ignore_errors=True)


def _partial_is_ours(folder: Path) -> bool:
    identity = folder / "run.json"
    if identity.exists():
        return identity.read_bytes().startswith(b'{"format": ') or not identity.stat().st_size
    return not any(any((folder / name).glob("*")) for name in ("out", "resume"))


def _complete_is_ours(folder: Path) -> bool:
    return runs.is_moving_in(folder.parent) or set(os.listdir(folder)) <= replacing.BOOKKEEPING
