"""Finds how many steps a rival takes in the time of the tree's."""

import dataclasses
import time
from collections.abc import Iterator
from itertools import islice, repeat
from typing import Any

import numpy as np

from ... import allocator, training
from ...errors import InputError
from ...progress import stage
from ...storage.digests import json_sha256
from ..config import Execution

_ROUNDS, _STEPS = 7, 3


def steps_in_equal_time(rival: training.Job, tree: training.Job, execution: Execution) -> int:
    """Returns the rival's steps in an epoch, from the median ratio of interleaved timings on one batch.

    The number is stored, so a run that is resumed or repeated trains the same model.
    """
    if execution.processes > 1:
        raise InputError(
            "`equal_time` times the networks on one host. Leave it out, and set `steps` instead."
        )

    @allocator.keeping_freed_memory()
    def measure() -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        batch = next(tree.batches(0, 0))
        rounds = islice(
            zip(_timed(tree, batch), _timed(rival, batch), strict=True), 1, None
        )  # The first compiles.
        ratio = np.median([of_tree / of_rival for of_tree, of_rival in rounds])
        return {"steps": np.array(max(round(ratio * tree.trainer.steps_per_epoch), 1))}, {}

    name, identity = f"the pace of {rival.name}", json_sha256([rival.key(0), tree.key(0)])
    with stage(name):
        return int(execution.trained.fetch(name, identity, measure)[0]["steps"])


def _timed(job: training.Job, batch: Any) -> Iterator[float]:
    """Takes a few steps at a time, and yields their seconds."""
    real = job.trainer
    recipe = dataclasses.replace(real.recipe, epochs=1 + _ROUNDS)
    trainer = training.Trainer(real.model, real.loss, recipe, _STEPS, keys=real.keys)
    start = time.perf_counter()
    for _ in trainer.run(trainer.init([0], *job.example), lambda seed, step: repeat(batch), job.shared):
        yield time.perf_counter() - start
        start = time.perf_counter()
