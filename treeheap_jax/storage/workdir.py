"""A workdir's life: one run at a time, and earlier results stay until later ones are whole.

A run writes into `.partial/out`. When it has finished, one rename to `.complete` commits it, and the
files then move into place.
"""

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock

from .. import stopping
from ..errors import InputError, IntegrityError, require_format
from . import replacing
from . import results as stored
from .digests import folder_sha256
from .results import Record
from .runs import COMPLETE, PARTIAL, has_saved_training, is_moving_in, read_run

_SEALED_OPENINGS = "sealed_openings.log"


class Workdir:
    """`defaults` stand in for the settings that are newer than the run which the folder holds."""

    def __init__(self, root: Path, overwrite: bool, defaults: Mapping[str, Any]) -> None:
        self.root, self._overwrite = root, overwrite
        self._defaults = {**defaults, **stored.EARLIER_SETTINGS}
        self.out = root / PARTIAL / "out"
        self.resume = root / PARTIAL / "resume"  # Outlives a kill.
        self._identity = root / PARTIAL / "run.json"
        self._draft = root / PARTIAL / "run.draft"

    def admit(self, run: Record) -> None:
        """Refuses a run that is not the one whose results, or whose saved progress, are here."""
        if self._overwrite:
            return
        earlier = {}
        if (self.root / stored.NAME).exists():
            try:
                earlier["the results of"] = stored.read_results(self.root)
            except (InputError, IntegrityError) as error:
                raise InputError(f"{error} Or choose another `workdir`, or pass `overwrite`.") from None
        if has_saved_training(self.root):
            earlier["the unfinished training of"] = self._unfinished()
        for what, other in earlier.items():
            if difference := self._difference(other, run):
                raise InputError(
                    f"{self.root} holds {what} another run ({difference}). "
                    "Choose another `workdir`, or replace it with `overwrite`."
                )

    def begin(self, run: Record) -> None:
        """Call it once the inputs' hashes are known. Saved progress is kept only for the same run."""
        self.admit(run)
        if self._difference(self._unfinished(), run):
            self._discard_unfinished()
        shutil.rmtree(self.out, ignore_errors=True)
        self._identity.parent.mkdir(exist_ok=True)
        self._draft.write_text(json.dumps(stored.plain(run)), encoding="utf-8")
        self._draft.replace(self._identity)
        self.out.mkdir()

    def log_sealed_opening(self, line: str) -> None:
        """No later run erases this log."""
        with (self.root / _SEALED_OPENINGS).open("a", encoding="utf-8", errors="backslashreplace") as log:
            log.write(f"{line}\n")

    def publish(self, results: Record) -> None:
        """Commits `out` with its record, which gains the list of the files and their hashes."""
        if (self.root / _SEALED_OPENINGS).exists():
            results["data"]["sealed_openings"] = (self.root / _SEALED_OPENINGS).read_bytes().count(b"\n")
        results["files"] = sorted(path.name for path in self.out.iterdir())
        results["file_sha256"] = folder_sha256(self.out)
        stored.write_results(self.out, results)
        for name in (*results["file_sha256"], stored.NAME):
            with (self.out / name).open("rb") as stream:
                os.fsync(stream.fileno())
        with stopping.postponed():
            self.out.rename(self.root / COMPLETE)
            self.finish_publishing()

    def finish_publishing(self) -> None:
        if is_moving_in(self.root):
            replacing.move_in(self.root)
        if (self.root / COMPLETE).exists():
            self._discard_unfinished()
            shutil.rmtree(self.root / COMPLETE)

    def _discard_unfinished(self) -> None:
        for folder in (self.out, self.resume):
            shutil.rmtree(folder, ignore_errors=True)
        for file in (self._draft, self._identity):
            file.unlink(missing_ok=True)
        with suppress(OSError):
            self._identity.parent.rmdir()

    def _unfinished(self) -> Record:
        try:
            run = json.loads(self._identity.read_bytes())
        except (FileNotFoundError, ValueError):
            return stored.new_results("unknown", {})
        if not self._overwrite:
            require_format(run.get("format"), stored.FORMAT, self._identity)
        return run

    def _difference(self, other: Record, run: Record) -> str | None:
        """The first thing in which `other` is not the same run, in words."""
        if other["experiment"] != run["experiment"]:
            return f"it was `{other['experiment']}`"
        if (mode := other["flags"].get("deterministic")) != run["flags"].get("deterministic"):
            return f"it ran {'with' if mode else 'without'} `deterministic`"
        for name, value in run["flags"].items():
            before = other["flags"].get(name, self._defaults.get(name, value))
            opens_sealed = (name, before) == ("open_sealed", False)  # That only adds to a run.
            if before != value and not opens_sealed:
                shown = ",".join(map(str, before)) if isinstance(before, list) else before
                return f"its `{name}` was {'not given' if shown in (None, '') else shown}"
        for name, value in run["data"].items():
            if name.endswith("_sha256") and other["data"].get(name, value) != value:
                return f"its {name.removesuffix('_sha256').replace('_', ' ')} had other contents"
        return None


def recorded_flags(root: Path) -> Record:
    """Returns the flags of the run whose saved training or results are in the folder, or else nothing."""
    if has_saved_training(root):
        return Workdir(root, False, {})._unfinished()["flags"]
    try:
        return read_run(root).results["flags"]
    except (InputError, IntegrityError):  # A damaged record is reported when a run asks for the folder.
        return {}


def workdir_path(path: str) -> Path:
    root = Path(path).expanduser().resolve()
    if not path or (root.exists() and not root.is_dir()):
        raise InputError(f"`workdir={path}` is not a folder. Name a new or existing folder.")
    return root


@contextmanager
def open_workdir(
    path: str, overwrite: bool, defaults: Mapping[str, Any] | None = None, wait: bool = False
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
        workdir = Workdir(root, overwrite, defaults or {})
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
    return is_moving_in(folder.parent) or {path.name for path in folder.iterdir()} <= replacing.BOOKKEEPING
