"""Trains a codec with the shared trainer. A batch is a set of targets, each weighted by its pairs."""

import dataclasses
import logging
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from ..arithmetic import takes_integers
from ..errors import IntegrityError
from ..storage import checkpoints, snapshots
from ..training import Job, Loss, Recipe, State, Trainer, shuffled_rows
from ..training.job import Progress
from ..training.loop import save_progress
from .base import Codec, Frame

MODEL_SEED = 20261001
_log = logging.getLogger(__name__)


class Tables(NamedTuple):
    """Holds the arrays that stay on the devices while a codec trains."""

    inputs: Float[Array | np.ndarray, "targets inputs"]
    frame: Frame
    counts: Float[Array | np.ndarray, "targets contexts"]


class TrainState(NamedTuple):
    """Holds a codec's training between two epochs. Every array has a leading axis over the seeds."""

    params: Any
    optimizer: Any
    seed: Int[Array | np.ndarray, " seeds"]
    epoch: Int[Array | np.ndarray, " seeds"]  # Epochs finished. With the seed, it fixes the next batch order.


def _pair_loss(
    codec: Codec, variables: Any, rows: Int[Array, " rows"], tables: Tables, key: PRNGKeyArray
) -> Loss:
    counts = tables.counts.at[rows].get(mode="fill", fill_value=0)  # type: ignore[union-attr]
    inputs = tables.inputs[rows % len(tables.inputs)]  # A padding row has no counts, so any input will do.
    per_pair: Any = codec.apply(variables, inputs, tables.frame, counts, method="objective")
    return Loss(counts.sum() * per_pair, counts.sum())


def codec_trainer(codec: Codec, recipe: Recipe, targets: int) -> Trainer:
    """Returns a codec's trainer, which takes `shuffled_rows` of the targets as batches and shares `Tables`.

    Recipes that differ only in their rates get the same compiled program.
    """
    any_rates = dataclasses.replace(recipe, **Recipe().hyperparams())  # type: ignore[arg-type]
    return _trainer(codec, any_rates, targets).with_rates(**recipe.hyperparams())


@cache
def _trainer(codec: Codec, recipe: Recipe, targets: int) -> Trainer:
    return Trainer(codec, _pair_loss, recipe, recipe.steps_per_epoch(targets), same_parts_everywhere=False)


def init_state(
    codec: Codec,
    recipe: Recipe,
    seeds: Sequence[int],
    inputs: Float[Array | np.ndarray, "targets inputs"],
    frame: Frame,
) -> TrainState:
    """Returns fresh weights and optimiser state for each seed. A seed's do not depend on the other seeds."""
    state = codec_trainer(codec, recipe, len(inputs)).init(seeds, inputs[:1], frame)
    return TrainState(state.variables, state.optimizer, state.seed, epoch=state.step)


@takes_integers("counts")
def train(
    codec: Codec,
    recipe: Recipe,
    state: TrainState,
    inputs: Float[Array | np.ndarray, "targets inputs"],
    frame: Frame,
    counts: Float[Array | np.ndarray, "targets contexts"],
) -> Iterator[tuple[TrainState, np.ndarray]]:
    """Yields the state and each seed's mean loss after every epoch that remains.

    `inputs` are what is folded, usually `smooth(counts)`. A non-finite value raises `IntegrityError`.
    """
    trainer, batches = codec_trainer(codec, recipe, len(inputs)), shuffled_rows(len(inputs), recipe.batch)
    # This recipe's rates apply, whichever recipe the state began with.
    rates = jax.tree.map(
        lambda held, value: np.full(held.shape, value, held.dtype),
        state.optimizer.hyperparams,
        recipe.hyperparams(),
    )
    epoch = np.asarray(state.epoch)
    start = State(
        state.params, state.optimizer._replace(hyperparams=rates), state.seed, epoch * trainer.steps_per_epoch
    )
    losses = np.zeros((len(epoch), 0), np.float32)
    for reached, latest in trainer.run(start, batches, Tables(inputs, frame, counts)):
        losses = np.hstack([losses, latest])
        if losses.shape[1] == trainer.steps_per_epoch:
            epoch = epoch + 1
            yield TrainState(reached.variables, reached.optimizer, reached.seed, epoch), losses.mean(1)
            losses = losses[:, :0]


def released_progress(job: Job, resume_dir: Path) -> dict[int, list[Path]]:
    """Finds the unfinished training that release 0.1.0 saved, by each group's first seed and latest first."""
    folders = {seed: resume_dir / f"{job.name} seed {seed}".replace(" ", "-") for seed in job.seeds}
    return {
        seed: paths for seed, folder in folders.items() if (paths := sorted(folder.glob("epoch-*"))[::-1])
    }


def migrate_progress(job: Job, resume_dir: Path) -> None:
    """Converts release 0.1.0's unfinished training, so that `training.fit` resumes it. The old files stay."""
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
