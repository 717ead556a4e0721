"""Runs the trials of a sweep that nobody else is running, until all have ended.

A worker claims a trial with a file lock, which the system releases if the worker dies.
"""

import dataclasses
import json
import logging
import time
import traceback
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import filelock
import jax

from treeheap_jax.errors import InputError, IntegrityError, require_format
from treeheap_jax.experiments import Execution
from treeheap_jax.sharing import sharing
from treeheap_jax.storage import results
from treeheap_jax.storage.replacing import drafts_of
from treeheap_jax.storage.trained import TrainedModels
from treeheap_jax.storage.workdir import recorded_flags

from .. import flags
from ..experiment import Experiment
from ..running import Destination, store
from .grid import Trial

NAME = "trials"

_FORMAT = 1
_FAILURE = "failure.json"
_WAIT_SECONDS = 1.0
_OF_THE_MACHINE = ImportError, OSError, MemoryError, jax.errors.JaxRuntimeError
_log = logging.getLogger(__name__)


def folder_with_flags(sweep: Path) -> Path:
    """Returns the folder that records a sweep's flags. Until it has a table, that is a trial's."""
    return next(filter(recorded_flags, (sweep, *sorted(sweep.glob(f"{NAME}/[!.]*")))), sweep)


class TrialFolder:
    """The trials/ folder of a sweep: where each trial is, whether it has ended, and who is running it."""

    def __init__(self, sweep: Path) -> None:
        self._root, self._claims = sweep / NAME, sweep / NAME / ".claims"
        self._claims.mkdir(parents=True, exist_ok=True)
        self.trained = TrainedModels(sweep)  # All trials and workers share it.
        self._known: dict[str, Path] = {}
        self._failed_here: dict[str, str] = {}  # By identity, the errors that only this worker knows of.
        self.refresh()

    def refresh(self) -> None:
        """Looks for the trials that others have begun. Their axes, and so their names, may differ."""
        self._known = {path.name.rpartition("-")[2]: path for path in sorted(self._root.iterdir())}

    def adopt(self, trial: Trial) -> None:
        """Renames a trial that release 0.2.0 ran with plugins, so that a later edit of one is noticed."""
        if trial.identity not in self._known and (earlier := self._known.pop(trial.identity_in_0_2_0, None)):
            _log.warning("Release 0.2.0 ran %s. Delete it if a plugin has changed.", self.workdir(trial))
            earlier.rename(self.workdir(trial))

    def workdir(self, trial: Trial) -> Path:
        return self._known.setdefault(trial.identity, self._root / trial.folder_name)

    def has_ended(self, trial: Trial) -> bool:
        return trial.identity in self._failed_here or any(
            (self.workdir(trial) / name).exists() for name in (results.NAME, _FAILURE)
        )

    def claim(self, trial: Trial, held: ExitStack) -> bool:
        """Says whether this worker is to run the trial. It keeps the claim until `held` closes."""
        try:
            held.enter_context(filelock.FileLock(self._claims / trial.identity).acquire(blocking=False))
        except filelock.Timeout:
            return False
        self.refresh()
        return not self.has_ended(trial)

    def fail(self, trial: Trial, error: str, for_all: bool) -> None:
        """Marks the trial as failed for this worker or, with `for_all`, for all until `retry_failed`."""
        if for_all:
            with drafts_of(self.workdir(trial) / _FAILURE) as (draft,):
                draft.write_text(json.dumps({"format": _FORMAT, "error": error}), encoding="utf-8")
        else:
            self._failed_here[trial.identity] = f"{error} (The next worker tries it again.)"

    def failure(self, trial: Trial) -> str | None:
        """Returns why the trial has no results, if it failed."""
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


@dataclass(frozen=True)
class Worker:
    experiment: Experiment
    values: flags.Values
    folder: TrialFolder
    trials_at_once: int | None

    def finish(self, trials: list[Trial]) -> None:
        """Runs the free trials and waits for those of other workers, to take one up if its worker dies."""
        execution, waiting = flags.build(self.values, Execution), False
        distinct = {trial.identity: trial for trial in trials}.values()
        # Trials that share their tokens, and then their counts, run one after another.
        pending = self._pending(sorted(distinct, key=lambda trial: repr(trial.config.counts_identity)))
        _log.info("%d of %d trials are still to run.", len(pending), len(trials))
        with sharing(), execution.folder() as cache:
            execution = dataclasses.replace(execution, cache_dir=cache, store=self.folder.trained)
            while pending:
                with ExitStack() as claims:
                    if batch := self._claim_batch(pending, claims):
                        self._run(batch, execution)
                pending = self._pending(pending)
                if pending and not batch:
                    if not waiting:
                        _log.info("Waiting for %d trial(s) that other workers are running.", len(pending))
                    time.sleep(_WAIT_SECONDS)
                waiting = not batch

    def _pending(self, trials: list[Trial]) -> list[Trial]:
        self.folder.refresh()
        return [trial for trial in trials if not self.folder.has_ended(trial)]

    def _claim_batch(self, pending: list[Trial], claims: ExitStack) -> list[Trial]:
        """Claims the first trial that is free, and those that can run under one `vmap` with it."""
        batch: list[Trial] = []
        for trial in pending:
            if (not batch or trial.batch_key == batch[0].batch_key) and self.folder.claim(trial, claims):
                batch.append(trial)
                most = batch[0].config.trials_at_once()
                if len(batch) >= min(most, self.trials_at_once or most):
                    break
        return batch

    def _run(self, batch: list[Trial], execution: Execution) -> None:
        together = dataclasses.replace(execution, batch=tuple(trial.config for trial in batch))
        for place, trial in enumerate(batch):
            _log.info("Trial %s", trial.label())
            error, is_the_trials = self._attempt(trial, together)
            if error and len(batch) > 1:  # The fault may be that of any trial in the batch.
                _log.info("A batch of trials failed, so each runs alone.")
                for alone in batch[place:]:
                    self._run([alone], execution)
                return
            if error:
                _log.warning("Trial %s failed: %s", trial.label(), error)
                self.folder.fail(trial, error, for_all=is_the_trials)

    def _attempt(self, trial: Trial, execution: Execution) -> tuple[str | None, bool]:
        """Returns what went wrong, if anything did, and whether it would recur on any machine."""
        # A folder belongs to one trial for good, so there is no other run to protect.
        destination = Destination(workdir=str(self.folder.workdir(trial)), overwrite=True)
        try:
            store(self.experiment, trial.config, destination, self.values, execution)
        except (InputError, IntegrityError) as error:
            return flags.with_flags(str(error), set(self.values)), not _comes_from_the_machine(error)
        except OSError:
            raise  # A full disk would fail all other trials too.
        except Exception as error:  # A device, its memory, an import or a plugin: nothing blames the trial.
            traceback.print_exc()
            return f"{type(error).__name__}: {error}", False
        return None, False


def _comes_from_the_machine(error: BaseException) -> bool:
    """Tells whether a refusal stands for a missing package, an unreadable file or a lack of memory."""
    cause = error.__cause__ or error.__context__
    return cause is not None and (isinstance(cause, _OF_THE_MACHINE) or _comes_from_the_machine(cause))
