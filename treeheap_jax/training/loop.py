"""A whole training run: groups of seeds, learning curves, dev evaluation, resuming and finished seeds."""

import dataclasses
import logging
import shutil
import time
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import jax
import numpy as np
from jaxtyping import Float

from .. import allocator, stopping
from ..devices.choices import tuning
from ..devices.hosts import Hosts, LostContact
from ..errors import IntegrityError
from ..progress import stage
from ..storage import checkpoints, snapshots
from ..storage.trained import Entry, TrainedModels
from .job import Fitted, Job, Progress, of_seed, steps_done
from .monitor import Monitor, Watch
from .trainer import State

_PREFIX = "progress"
_log = logging.getLogger(__name__)


@allocator.keeping_freed_memory()
def fit(
    job: Job,
    resume_dir: str | Path | None = None,
    save_seconds: float | int = 20,
    group: int | None = None,
    hosts: Hosts | None = None,
    store: TrainedModels | None = None,
    watch: Watch | None = None,
) -> list[Fitted]:
    """Trains every seed to the end, `group` of them at once, or as many as suit the device.

    With `resume_dir`, progress is saved there every `save_seconds`, and the same job goes on from it.
    On the same devices that gives the same bytes as an unbroken run. Saved seeds keep their grouping.
    A finished seed is committed to `store`, by default in `resume_dir`, and is not trained again.
    `watch` gets each seed's latest `Steps` while it trains.

    Several `hosts` that have met share each batch. Process 0 alone evaluates, saves and resumes, so only its
    result is complete. What it saves does not depend on the number of hosts or devices.
    """
    hosts = hosts or Hosts()
    root = None if resume_dir is None or hosts.process_id else Path(resume_dir).expanduser().resolve()
    store = TrainedModels() if hosts.process_id else store or TrainedModels(root)
    keys = [job.key(*member) for member in zip(job.seeds, job.seed_rates, strict=True)]
    fitted: dict[tuple[str, str], Fitted] = {}
    for place, key in enumerate(keys):
        if key in fitted:
            continue
        with stage(key[0]), store.claim(*key):
            folder, entry = _progress_folder(job, root, place, key) if root else None, store.load(*key)
            if hosts.from_first(entry is not None):
                fitted[key] = _from_entry(job, job.seeds[place], entry)
            else:
                missing = [at for at, other in enumerate(keys) if not (other in fitted or store.has(*other))]
                places = sorted({place, *missing})[: group or tuning().seeds_at_once]
                seeds, group_rates = [job.seeds[at] for at in places], [job.seed_rates[at] for at in places]
                progress = _resume(job, folder, key[0]) or job.start(seeds, group_rates)
                progress = _as_on_first_host(job, progress, hosts)
                progress = _train(job, progress, key[0], folder, save_seconds, hosts, watch)
                # The group's first seed is committed last, so that a kill in between resumes the group.
                for (name, identity), member in reversed(list(_members(job, progress, hosts))):
                    store.save(name, identity, *to_entry(member))
                    fitted.setdefault((name, identity), member)
            if folder:
                shutil.rmtree(folder, ignore_errors=True)
    return [fitted[key] for key in keys]


def save_progress(folder: Path, progress: Progress) -> None:
    snapshots.save(folder, steps_done(progress.state), checkpoints.flatten(progress, _PREFIX))


def to_entry(fitted: Fitted) -> Entry:
    """Returns a finished seed as the store holds it. NumPy's files lack bfloat16, so that is widened."""
    weights = checkpoints.flatten(fitted.variables, "weights")
    arrays = {name: x.astype(np.float32) if x.dtype.kind == "V" else x for name, x in weights.items()}
    curves = {"losses": fitted.losses, "dev": fitted.dev, "seconds": fitted.seconds}
    return arrays | {name: x for name, x in curves.items() if x is not None}, {"group": fitted.group}


def _from_entry(job: Job, seed: int, entry: Entry | None) -> Fitted:
    """Returns a stored seed. The other hosts have no entry, and get a stand-in."""
    blank = job.trainer.blank_variables(*job.example)
    if entry is None:
        ones = np.ones(job.trainer.recipe.epochs)
        return Fitted(seed, blank, ones, ones, 1, ones)
    arrays, record = entry
    stored = checkpoints.unflatten(arrays, "weights", blank)
    variables = jax.tree.map(lambda array, like: array.astype(like.dtype), stored, blank)
    return Fitted(seed, variables, arrays["losses"], arrays["dev"], record["group"], arrays.get("seconds"))


def _members(job: Job, progress: Progress, hosts: Hosts) -> Iterator[tuple[tuple[str, str], Fitted]]:
    """Yields the key and the result of each seed of a group that has finished."""
    state, size = progress.state, len(progress.losses)
    seconds = None if progress.seconds is None else progress.seconds / size
    for index, seed in enumerate(np.asarray(state.seed).tolist()):
        if job.keep_best and not hosts.process_id and not np.isfinite(progress.dev[index]).any():
            raise IntegrityError(
                f"No epoch of {job.name} seed {seed} has a finite loss on dev, so none is the best."
            )
        variables = of_seed(progress.best if job.keep_best else state.variables, index)
        fitted = Fitted(seed, variables, progress.losses[index], progress.dev[index], size, seconds)
        held = of_seed(state.optimizer.hyperparams, index)  # They are rounded to the weights' dtype.
        matching = [
            rates for rates in job.seed_rates if all(x.dtype.type(rates[k]) == x for k, x in held.items())
        ]
        yield from ((job.key(seed, rates), fitted) for rates in matching or [held])


def _progress_folder(job: Job, root: Path, place: int, key: tuple[str, str]) -> Path:
    """Returns the folder of the group that starts at this place, with any steps that 0.2.0 saved for it."""
    folder = root / f"{key[0]}-{key[1][:12]}".replace(" ", "-")
    earlier = job.folder(root, job.seeds[place], place)
    if snapshots.steps(earlier) and not folder.exists():
        earlier.rename(folder)
        earlier.mkdir()  # It still tells which release began the job.
    return folder


def _resume(job: Job, folder: Path | None, name: str) -> Progress | None:
    arrays = snapshots.latest(folder) if folder else None
    if arrays is None:
        return None
    progress = jax.tree.map(np.array, checkpoints.unflatten(arrays, _PREFIX, job.random_start(job.seeds[:1])))
    epochs, steps = divmod(steps_done(progress.state), job.trainer.steps_per_epoch)
    _log.info("%s: resuming after epoch %d%s", name, epochs, f" and {steps} more step(s)" if steps else "")
    return progress


def _as_on_first_host(job: Job, progress: Progress, hosts: Hosts) -> Progress:
    """Takes over process 0's state, whose group may have other seeds and another size."""
    if hosts.processes == 1:
        return progress
    size = int(hosts.from_first(len(progress.losses)))
    if size != len(progress.losses):
        progress = job.random_start([0] * size)
    state, seconds = hosts.from_first((progress.state, progress.seconds))
    return progress._replace(state=state, seconds=seconds)


def _train(
    job: Job,
    progress: Progress,
    name: str,
    folder: Path | None,
    save_seconds: float | int,
    hosts: Hosts,
    watch: Watch | None,
) -> Progress:
    trainer, saved_at = job.trainer, time.monotonic()
    if steps_done(progress.state) == trainer.steps:
        return progress
    updates = _timed(trainer.run(progress.state, job.batches, job.shared, hosts))
    first = next(updates)  # This compiles. A stop need not wait for that, since there is nothing to save yet.
    monitor = Monitor(job, name, progress.state, watch)
    if hosts.process_id:
        job = dataclasses.replace(job, evaluate=None, keep_best=False)
    with stopping.postponed():
        try:
            with hosts.in_contact():
                for state, losses, seconds in chain([first], updates):
                    progress = _record(job, progress, state, losses, seconds)
                    monitor.report(losses, progress.dev)
                    stopped = hosts.gather(np.array(stopping.requested()))
                    last = stopped.any() or steps_done(state) == trainer.steps
                    if folder and (last or time.monotonic() - saved_at >= save_seconds):
                        save_progress(folder, progress)
                        saved_at = time.monotonic()
                    if last:
                        break
        except LostContact:
            if folder and steps_done(progress.state) not in snapshots.steps(folder):
                save_progress(folder, progress)
            raise
        if stopped.any():
            hosts.gather(np.array(True))  # All wait until process 0 has saved.
            if not stopping.requested():
                raise IntegrityError(
                    f"Process {stopped.argmax()} was stopped. The work so far is saved. "
                    "Start all of them again to go on."
                )
    return progress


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
    epoch, start = divmod(steps_done(progress.state), job.trainer.steps_per_epoch)
    end = start + losses.shape[1]
    progress.step_losses[:, start:end] = losses
    if progress.seconds is not None:
        progress.seconds[epoch] += seconds
    if end == job.trainer.steps_per_epoch:
        progress.losses[:, epoch] = progress.step_losses.mean(1)
        spacing = -(-epochs // job.evaluations)
        if job.evaluate and (epochs - 1 - epoch) % spacing == 0:
            progress.dev[:, epoch] = [job.evaluate(of_seed(state.variables, i)) for i in range(len(losses))]
            if job.keep_best:
                _keep_best(job, progress, state, epoch)
    return progress._replace(state=state)


def _keep_best(job: Job, progress: Progress, state: State, epoch: int) -> None:
    dev = progress.dev[:, epoch]
    is_best = np.isfinite(dev) & ~(progress.dev[:, :epoch] <= dev[:, None]).any(1)
    for kept, latest in zip(jax.tree.leaves(progress.best), jax.tree.leaves(state.variables), strict=True):
        kept[is_best] = np.asarray(latest)[is_best]
    _log.info("%s, epoch %d: %s on dev", job.name, epoch + 1, ", ".join(f"{loss:.4f}" for loss in dev))
