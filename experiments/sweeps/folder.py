"""The trials/ folder of a sweep: where each trial is, whether it has ended, and who is running it.

A claim is a file lock, which the system releases when its worker dies.
"""

import json
from contextlib import ExitStack
from pathlib import Path

import filelock

from treeheap_jax.errors import IntegrityError, require_format
from treeheap_jax.storage import results
from treeheap_jax.storage.workdir import recorded_flags

from .grid import Trial

NAME = "trials"

_FORMAT = 1
_FAILURE = "failure.json"


def folder_with_flags(sweep: Path) -> Path:
    """Returns the folder that records a sweep's flags. Until it has a table, that is a trial's."""
    return next(
        (path for path in (sweep, *sorted(sweep.glob(f"{NAME}/[!.]*"))) if recorded_flags(path)), sweep
    )


class TrialFolder:
    def __init__(self, sweep: Path) -> None:
        self._root, self._claims = sweep / NAME, sweep / NAME / ".claims"
        self._claims.mkdir(parents=True, exist_ok=True)
        self._known: dict[str, Path] = {}
        self._failed_here: dict[str, str] = {}  # By identity, the errors that only this worker knows of.
        self.refresh()

    def refresh(self) -> None:
        """Looks for the trials that others have begun. Their axes, and so their names, may differ."""
        self._known = {path.name.rpartition("-")[2]: path for path in sorted(self._root.iterdir())}

    def workdir(self, trial: Trial) -> Path:
        return self._known.setdefault(trial.identity, self._root / trial.folder_name)

    def has_ended(self, trial: Trial) -> bool:
        return trial.identity in self._failed_here or any(
            (self.workdir(trial) / name).exists() for name in (results.NAME, _FAILURE)
        )

    def claim(self, trial: Trial, held: ExitStack) -> bool:
        """Whether this worker is to run the trial. It keeps the claim until `held` closes."""
        try:
            held.enter_context(filelock.FileLock(self._claims / trial.identity).acquire(blocking=False))
        except filelock.Timeout:
            return False
        self.refresh()
        return not self.has_ended(trial)

    def give_up(self, trial: Trial, error: str) -> None:
        """Ends the trial for this worker alone. Nothing is stored, so any other worker will try it."""
        self._failed_here[trial.identity] = error

    def record_failure(self, trial: Trial, error: str) -> None:
        """Ends the trial for all workers, until one is told to retry it."""
        draft = self.workdir(trial) / f".{_FAILURE}"
        draft.parent.mkdir(exist_ok=True)
        draft.write_text(json.dumps({"format": _FORMAT, "error": error}), encoding="utf-8")
        draft.replace(draft.with_name(_FAILURE))

    def failure(self, trial: Trial) -> str | None:
        """Why the trial has no results, if it failed."""
        path = self.workdir(trial) / _FAILURE
        if path.with_name(results.NAME).exists():
            return None
        if not path.exists():
            return self._failed_here.get(trial.identity)
        try:
            record = json.loads(path.read_bytes())
            require_format(record["format"], _FORMAT, path)
            return record["error"]
        except (json.JSONDecodeError, KeyError, TypeError):
            raise IntegrityError(f"{path} is damaged.") from None

    def forget_failure(self, trial: Trial) -> None:
        (self.workdir(trial) / _FAILURE).unlink(missing_ok=True)
