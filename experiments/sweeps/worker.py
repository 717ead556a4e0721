"""Runs the trials of a sweep that nobody else is running, until all have ended."""

import dataclasses
import logging
import time
import traceback
from contextlib import ExitStack
from dataclasses import dataclass
from typing import NamedTuple

import jax

from treeheap_jax.errors import InputError, IntegrityError
from treeheap_jax.experiments import Execution
from treeheap_jax.sharing import sharing

from .. import flags
from ..experiment import Experiment
from ..running import Destination, store
from .folder import TrialFolder
from .grid import Trial, batch_key

_WAIT_SECONDS = 1.0
_OF_THE_MACHINE = ImportError, OSError, MemoryError, jax.errors.JaxRuntimeError
_log = logging.getLogger(__name__)


class _Failure(NamedTuple):
    message: str
    is_the_trials: bool  # It would recur on any machine.


@dataclass(frozen=True)
class Worker:
    experiment: Experiment
    values: flags.Values
    folder: TrialFolder
    trials_at_once: int | None

    def finish(self, trials: list[Trial]) -> None:
        """It waits for the trials of other workers, so as to take one up if its worker dies."""
        execution, waiting = flags.build(self.values, Execution), False
        pending = self._pending(_in_sharing_order(trials))
        _log.info("%d of %d trials are still to run.", len(pending), len(trials))
        with sharing(), execution.folder() as cache:
            execution = dataclasses.replace(execution, cache_dir=cache)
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
        """The first trial that is free, and those that can run under one `vmap` with it."""
        batch: list[Trial] = []
        for trial in pending:
            if (not batch or batch_key(trial) == batch_key(batch[0])) and self.folder.claim(trial, claims):
                batch.append(trial)
                most = batch[0].config.trials_at_once()
                if len(batch) >= min(most, self.trials_at_once or most):
                    break
        return batch

    def _run(self, batch: list[Trial], execution: Execution) -> None:
        together = dataclasses.replace(execution, batch=tuple(trial.config for trial in batch))
        for place, trial in enumerate(batch):
            _log.info("Trial %s", trial.label)
            failure = self._attempt(trial, together)
            if failure and len(batch) > 1:  # The fault may be that of any trial in the batch.
                _log.info("A batch of trials failed, so each runs alone.")
                for alone in batch[place:]:
                    self._run([alone], execution)
                return
            if failure:
                _log.warning("Trial %s failed: %s", trial.label, failure.message)
                if failure.is_the_trials:
                    self.folder.record_failure(trial, failure.message)
                else:
                    self.folder.give_up(trial, f"{failure.message} (The next worker tries it again.)")

    def _attempt(self, trial: Trial, execution: Execution) -> _Failure | None:
        """Returns what went wrong, if anything did."""
        # A folder belongs to one trial for good, so there is no other run to protect.
        destination = Destination(workdir=str(self.folder.workdir(trial)), overwrite=True)
        try:
            store(self.experiment, trial.config, destination, self.values, execution)
        except (InputError, IntegrityError) as error:
            return _Failure(
                flags.with_flags(str(error), set(self.values)), not _comes_from_the_machine(error)
            )
        except OSError:
            raise  # A full disk would fail all other trials too.
        except Exception as error:  # A device, its memory, an import or a plugin: nothing blames the trial.
            traceback.print_exc()
            return _Failure(f"{type(error).__name__}: {error}", is_the_trials=False)
        return None


def _comes_from_the_machine(error: BaseException) -> bool:
    """Tells whether a refusal stands for a missing package, an unreadable file or a lack of memory."""
    cause = error.__cause__ or error.__context__
    return cause is not None and (isinstance(cause, _OF_THE_MACHINE) or _comes_from_the_machine(cause))


def _in_sharing_order(trials: list[Trial]) -> list[Trial]:
    """Each trial once. Those with the same tokens, and then those with the same counts, stand together."""
    distinct = {trial.identity: trial for trial in trials}.values()
    return sorted(distinct, key=lambda trial: repr(trial.config.counts_identity))
