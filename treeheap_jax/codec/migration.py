"""Converts the unfinished training that the first release saved, for the shared trainer."""

import logging
from pathlib import Path

import numpy as np

from ..errors import IntegrityError
from ..storage import checkpoints, snapshots
from ..training import Job, State
from ..training.loop import Progress, save_progress
from .training import TrainState

_log = logging.getLogger(__name__)


def released_progress(job: Job, resume_dir: Path) -> dict[int, list[Path]]:
    """By the first seed of each group, the checkpoints that the release saved for it, latest first."""
    folders = {seed: resume_dir / f"{job.name} seed {seed}".replace(" ", "-") for seed in job.seeds}
    return {
        seed: paths for seed, folder in folders.items() if (paths := sorted(folder.glob("epoch-*"))[::-1])
    }


def migrate_progress(job: Job, resume_dir: Path) -> None:
    """Saves each group's latest whole checkpoint where `fit` looks for it. The old files stay."""
    for first_seed, paths in released_progress(job, resume_dir).items():
        folder = job.folder(resume_dir, first_seed)
        for path in paths:
            if snapshots.steps(folder):
                break
            try:
                save_progress(folder, _converted(job, checkpoints.load(path).arrays))
            except IntegrityError as error:
                _log.warning("%s Training goes on without it.", error)


def _converted(job: Job, arrays: dict[str, np.ndarray]) -> Progress:
    fresh = job.start(arrays["state.0.seed"].tolist())
    like = TrainState(
        fresh.state.variables, fresh.state.optimizer.inner_state, fresh.state.seed, fresh.state.step
    )
    old, curves = checkpoints.unflatten(arrays, "state", (like, fresh.losses))
    step = old.epoch * job.trainer.steps_per_epoch
    optimizer = fresh.state.optimizer._replace(count=step, inner_state=old.optimizer)
    return Progress(
        State(old.params, optimizer, old.seed, step), curves[..., 0], curves[..., 1], fresh.step_losses
    )
