"""A whole training run: groups of seeds, learning curves, dev evaluation, and saving for a resume."""

import dataclasses
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float

from .. import stopping
from ..devices.choices import seeds_at_once
from ..devices.hosts import Hosts, LostContact
from ..errors import InputError, IntegrityError
from ..progress import stage, track
from ..storage import checkpoints, snapshots
from ..storage.architecture import architecture
from ..storage.digests import json_sha256
from .batches import Batches
from .recipe import Rates
from .trainer import State, Trainer

_PREFIX = "progress"
_log = logging.getLogger(__name__)


class Progress(NamedTuple):
    """A group's state and its curves so far. What has not been reached or measured is NaN."""

    state: State
    losses: Float[np.ndarray, "seeds epochs"]
    dev: Float[np.ndarray, "seeds epochs"]
    step_losses: Float[np.ndarray, "seeds steps_per_epoch"]  # Of the epoch that is under way.
    # These two are kept only for a job with `keep_best`.
    best: Any = None  # The variables of each seed's best epoch on dev.
    seconds: Float[np.ndarray, " epochs"] | None = None  # Spent on the group's steps.


class Fitted(NamedTuple):
    seed: int
    variables: Any
    losses: Float[np.ndarray, " epochs"]  # The mean over each epoch's steps.
    dev: Float[np.ndarray, " epochs"]  # What `evaluate` gave after an epoch, or NaN if it was not called.
    group: int  # How many seeds were trained at once. It can change the low bits of the weights.
    seconds: Float[np.ndarray, " epochs"] | None = None  # With `keep_best`: its share of its group's time.


@dataclasses.dataclass(frozen=True, eq=False)
class Job:
    """One model to train from several seeds."""

    name: str  # For messages, and for the folders of its saved progress.
    trainer: Trainer
    seeds: Sequence[int]
    example: tuple[Any, ...]  # The arguments of `model.init` after its key.
    batches: Batches
    shared: Any = None  # Arrays that every call of the loss gets.
    evaluate: Callable[[Any], Any] | None = None  # From one seed's variables to its loss on dev.
    evaluations: int = 20  # At most this many, evenly spaced and ending with the last epoch.
    data_identity: str = ""  # Such as a hash. Progress that was saved under another is not resumed.
    rates: Sequence[Rates] = ()  # One for each of `seeds`, which may then repeat. By default the recipe's.
    keep_best: bool = False  # Keep each seed's variables at its lowest finite dev loss, and time the epochs.

    def __post_init__(self) -> None:
        if self.keep_best and self.evaluate is None:
            raise InputError("A job with `keep_best` needs `evaluate`.")

    def start(self, seeds: Sequence[int], rates: Sequence[Rates] = ()) -> Progress:
        trainer = self.trainer
        losses, dev = np.full((2, len(seeds), trainer.recipe.epochs), np.nan)
        step_losses = np.full((len(seeds), trainer.steps_per_epoch), np.nan, np.float32)
        progress = Progress(trainer.init(seeds, *self.example, rates=rates), losses, dev, step_losses)
        if not self.keep_best:
            return progress
        best = jax.tree.map(np.array, progress.state.variables)
        return progress._replace(best=best, seconds=np.zeros(trainer.recipe.epochs))

    def folder(self, resume_dir: Path, first_seed: int, place: int = 0) -> Path:
        """Where a group's progress is saved. Another model, recipe or list of seeds gets another folder."""
        trainer = self.trainer
        identity = [
            architecture(trainer.model),
            dataclasses.asdict(trainer.recipe),
            trainer.steps_per_epoch,
            [int(seed) for seed in self.seeds],
            self.data_identity,
        ]
        if self.keep_best:
            identity.append("keep_best")
        if self.rates:  # The seed alone may not tell the groups apart.
            identity += [list(self.rates), place]
        return resume_dir / f"{self.name}-seed-{first_seed}-{json_sha256(identity)[:12]}".replace(" ", "-")


def fit(
    job: Job,
    resume_dir: str | Path | None = None,
    save_seconds: float | int = 20,
    group: int | None = None,
    hosts: Hosts | None = None,
) -> list[Fitted]:
    """Trains every seed to the end, `group` of them at once, or as many as suit the device.

    With `resume_dir`, progress is saved there every `save_seconds`, and the same job goes on from it.
    On the same devices that gives the same bytes as an unbroken run. Saved seeds keep their grouping.

    Several `hosts` that have met share each batch. Process 0 alone evaluates, saves and resumes, so only its
    result is complete. What it saves does not depend on the number of hosts or devices.
    """
    hosts = hosts or Hosts()
    root = None if resume_dir is None or hosts.process_id else Path(resume_dir).expanduser().resolve()
    fitted: list[Fitted] = []
    while remaining := job.seeds[len(fitted) :]:
        name = f"{job.name} seed {remaining[0]}"
        folder = job.folder(root, remaining[0], len(fitted)) if root else None
        with stage(name):
            members = slice(len(fitted), len(fitted) + (group or seeds_at_once()))
            progress = _resume(job, folder, name) or job.start(job.seeds[members], job.rates[members])
            if hosts.processes > 1:
                progress = _as_on_first_host(job, progress, remaining, hosts)
            progress = _train(job, progress, name, folder, save_seconds, hosts)
        size = len(progress.losses)
        seconds = None if progress.seconds is None else progress.seconds / size
        for index, seed in enumerate(remaining[:size]):
            if job.keep_best and not hosts.process_id and not np.isfinite(progress.dev[index]).any():
                raise IntegrityError(
                    f"No epoch of {job.name} seed {seed} has a finite loss on dev, so none is the best."
                )
            variables = _of_seed(progress.best if job.keep_best else progress.state.variables, index)
            fitted.append(Fitted(seed, variables, progress.losses[index], progress.dev[index], size, seconds))
    return fitted


def save_progress(folder: Path, progress: Progress) -> None:
    snapshots.save(folder, _steps_done(progress.state), checkpoints.flatten(progress, _PREFIX))


def _resume(job: Job, folder: Path | None, name: str) -> Progress | None:
    arrays = snapshots.latest(folder) if folder else None
    if arrays is None:
        return None
    progress = jax.tree.map(np.array, checkpoints.unflatten(arrays, _PREFIX, job.start(job.seeds[:1])))
    epochs, steps = divmod(_steps_done(progress.state), job.trainer.steps_per_epoch)
    _log.info("%s: resuming after epoch %d%s", name, epochs, f" and {steps} more step(s)" if steps else "")
    return progress


def _as_on_first_host(job: Job, progress: Progress, remaining: Sequence[int], hosts: Hosts) -> Progress:
    """Takes over process 0's state, whose saved group may have another size."""
    size = int(hosts.from_first(len(progress.losses)))
    if size != len(progress.losses):
        progress = job.start(remaining[:size])
    state, seconds = hosts.from_first((progress.state, progress.seconds))
    return progress._replace(state=state, seconds=seconds)


def _train(
    job: Job, progress: Progress, name: str, folder: Path | None, save_seconds: float | int, hosts: Hosts
) -> Progress:
    trainer, saved_at = job.trainer, time.monotonic()
    if _steps_done(progress.state) == trainer.steps:
        return progress
    updates = _timed(trainer.run(progress.state, job.batches, job.shared, hosts))
    first = next(updates)  # This compiles. A stop need not wait for that, since there is nothing to save yet.
    first_epoch = _steps_done(progress.state) // trainer.steps_per_epoch
    epochs = iter(track(range(first_epoch, trainer.recipe.epochs), name))
    if hosts.process_id:
        job = dataclasses.replace(job, evaluate=None, keep_best=False)
    with stopping.postponed():
        try:
            with hosts.in_contact():
                for state, losses, seconds in chain([first], updates):
                    progress = _record(job, progress, state, losses, seconds)
                    if _steps_done(state) % trainer.steps_per_epoch == 0:
                        next(epochs)
                    stopped = hosts.gather(np.array(stopping.requested()))
                    last = stopped.any() or _steps_done(state) == trainer.steps
                    if folder and (last or time.monotonic() - saved_at >= save_seconds):
                        save_progress(folder, progress)
                        saved_at = time.monotonic()
                    if last:
                        break
        except LostContact:
            if folder and _steps_done(progress.state) not in snapshots.steps(folder):
                save_progress(folder, progress)
            raise
        if stopped.any():
            _stop_together(hosts, stopped)
    return progress


def _stop_together(hosts: Hosts, stopped: Bool[np.ndarray, " processes"]) -> None:
    """Waits until process 0 has saved. A process that was not itself asked to stop says who was."""
    hosts.gather(np.array(True))
    if not stopping.requested():
        raise IntegrityError(
            f"Process {stopped.argmax()} was stopped. The work so far is saved. "
            "Start all of them again to go on."
        )


def _timed(updates: Iterator[tuple[State, np.ndarray]]) -> Iterator[tuple[State, np.ndarray, float]]:
    start = time.perf_counter()
    for state, losses in updates:
        yield state, losses, time.perf_counter() - start
        start = time.perf_counter()


def _record(
    job: Job, progress: Progress, state: State, losses: Float[np.ndarray, "seeds steps"], seconds: float
) -> Progress:
    """Adds the latest steps to the curves, and evaluates on dev if that is due."""
    epochs = job.trainer.recipe.epochs
    epoch, start = divmod(_steps_done(progress.state), job.trainer.steps_per_epoch)
    end = start + losses.shape[1]
    progress.step_losses[:, start:end] = losses
    if progress.seconds is not None:
        progress.seconds[epoch] += seconds
    if end == job.trainer.steps_per_epoch:
        progress.losses[:, epoch] = progress.step_losses.mean(1)
        spacing = -(-epochs // job.evaluations)
        if job.evaluate and (epochs - 1 - epoch) % spacing == 0:
            progress.dev[:, epoch] = [job.evaluate(_of_seed(state.variables, i)) for i in range(len(losses))]
            if job.keep_best:
                _keep_best(job, progress, state, epoch)
    return progress._replace(state=state)


def _keep_best(job: Job, progress: Progress, state: State, epoch: int) -> None:
    dev = progress.dev[:, epoch]
    is_best = np.isfinite(dev) & ~(progress.dev[:, :epoch] <= dev[:, None]).any(1)
    for kept, latest in zip(jax.tree.leaves(progress.best), jax.tree.leaves(state.variables), strict=True):
        kept[is_best] = np.asarray(latest)[is_best]
    _log.info("%s, epoch %d: %s on dev", job.name, epoch + 1, ", ".join(f"{loss:.4f}" for loss in dev))


def _steps_done(state: State) -> int:
    return int(np.asarray(state.step)[0])


def _of_seed(tree: Any, index: int) -> Any:
    return jax.tree.map(lambda x: np.asarray(x)[index], tree)
