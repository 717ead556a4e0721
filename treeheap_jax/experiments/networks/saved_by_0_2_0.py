"""Rebuilds a job whose steps release 0.2.0 saved, since those count in that release's batches and draws."""

import dataclasses
import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Int

from ... import training
from ...sentence.batches import Shape, lines_per_batch
from ..config import Execution
from ..prepare import data_identity_in_0_2_0
from .task import Task

_LINE_LENGTHS = [16, 24, 32, 48, 64, 96, *(2**power for power in range(7, 15))]
_PAIR_LENGTHS = sorted([12, 20, 28, *_LINE_LENGTHS])
_STEPS_WORTH_A_SHAPE = 8
_log = logging.getLogger(__name__)


def begun_by_0_2_0(task: Task[Any], job: training.Job, execution: Execution) -> training.Job | None:
    """Returns the job as release 0.2.0 defined it, or None if that release saved no steps of it.

    Its `nearest_leaves` ignored `coarse_share` and the sources.
    """
    if task.config.init_from or task.config.optimizer != "adamw":
        return None
    config, batches, loss = task.config, task.batches(), job.trainer.loss
    network: Any = job.trainer.model
    names: Sequence[str] = "target_vocab", "context_vocab", "window", "events", "event_tokens"
    lengths, released_loss = _LINE_LENGTHS, loss
    if task.EXAMPLES == "pairs":
        names, lengths = ("label_smoothing",), _PAIR_LENGTHS
        if job.name == "nearest_leaves":
            network = config.network_of(job.name, task.symbols, task.lengths[task.training, -1])
    elif job.name == "nearest_leaves":

        def released_loss(network: Any, *arguments: Any) -> training.Loss:
            return loss(network.clone(coarse_share=0.0), *arguments)

    batches.shapes = _shapes(batches.example_widths, lengths, config.batch_size)
    settings = "max_tokens", "block_lines", "batch_size", "candidates", *names, "audit_tokens"
    released = dataclasses.replace(
        job,
        trainer=training.Trainer(
            network, released_loss, config.recipe, batches.steps_per_epoch, same_parts_everywhere=False
        ),
        batches=batches,
        evaluate=partial(task.sample_nll, network),
        data_identity=data_identity_in_0_2_0(task.text, config, settings),
    )
    resume_dir = execution.resume_dir and Path(execution.resume_dir).expanduser()
    is_stopped = bool(resume_dir and released.folder(resume_dir, job.seeds[0]).exists())
    has_finished_since = any(execution.trained.has(*released.key(seed)) for seed in job.seeds)
    if not execution.hosts.from_first(is_stopped or has_finished_since):
        return None
    _log.info("Release 0.2.0 began to train %s, so it goes on by that release's rules.", job.name)
    return released


def _shapes(widths: Int[np.ndarray, " lines"], lengths: Sequence[int], tokens_per_batch: int) -> list[Shape]:
    """Pads each line to one of the `lengths`, and lets a few shorter lines join the next longer shape."""
    padded = np.array(lengths)[np.searchsorted(lengths, np.sort(widths)[::-1])]
    shapes: list[Shape] = []
    while len(padded):
        length, taken = int(padded[0]), 0
        for shorter, number in reversed([*zip(*np.unique(padded, return_counts=True), strict=True)]):
            if number * (length - shorter) > _STEPS_WORTH_A_SHAPE * tokens_per_batch:
                break
            taken += int(number)
        lines = int(lines_per_batch(length, tokens_per_batch))
        shapes.append(Shape(lines, length, -(-taken // lines)))
        padded = padded[lines * shapes[-1].steps :]
    return shapes
