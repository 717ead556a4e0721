"""Trains one network of a task from each seed, unless it has been trained already."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ... import training
from ...devices.hosts import Hosts
from ...errors import InputError
from ...sentence.ancestors import loss_with_ancestors, summed
from ...sentence.batches import ROWS
from ...sentence.light_keys import light_key
from ...sentence.trained import SYMBOLS_PER_CALL, scoring_lengths
from ...storage.digests import json_sha256
from ...storage.runs import has_saved_steps
from ...text import Tokenized
from ..config import Config, Execution
from ..results import Curve
from .equal_time import steps_in_equal_time
from .saved_by_0_2_0 import begun_by_0_2_0
from .starting import initial_variables
from .task import RunModel, Task

# Hosts may keep the same files anywhere.
_PATHS = "corpus", "dev_corpus", "sealed_corpus", "tokenizer", "init_from"
_MARKS = 2  # A line stands between two end marks.


def train_network(task: Task[Any], name: str, execution: Execution) -> list[RunModel]:
    """Returns the network of each seed, as it was after its best epoch on the sample of dev."""
    job = _job(task, name)
    if task.config.equal_time and name != "tree":
        job = _job(task, name, steps_in_equal_time(job, _job(task, "tree"), execution))
    elif task.config.PREDICTS_TOKENS and task.WHOLE_LINES:
        job = begun_by_0_2_0(task, job, execution) or job
    return [
        RunModel(
            name,
            fitted.seed,
            task.with_weights(*_as_trained(job.trainer.model, fitted.variables)),
            (job.tokens_per_epoch or 0) / float(np.median(np.asarray(fitted.seconds))),
            Curve(fitted.losses, fitted.dev),
            fitted.group,
            job.trainer.steps,
            float(np.sum(np.asarray(fitted.seconds))),
        )
        for fitted in execution.fit(job, task.config.seed_group)
    ]


def _job(task: Task[Any], name: str, steps_per_epoch: int | None = None) -> training.Job:
    network, batches, (loss, shared) = task.network(name), task.batches(), task.loss()
    if task.config.embedding == "path" and not task.config.init_from:
        network, loss = network.clone(ancestors=task.trees.lineages), partial(loss_with_ancestors, loss)
    usual = task.steps_per_epoch(batches)
    steps = steps_per_epoch or usual
    return training.Job(
        name,
        training.Trainer(network, loss, task.config.recipe, steps, keys=light_key),
        task.config.seeds,
        network.example(),
        batches,
        shared,
        evaluate=lambda variables: task.sample_nll(*_as_trained(network, variables)),
        identity=task.identity(name),
        keep_best=True,
        initial_variables=initial_variables(task, name),
        tokens_per_epoch=task.tokens_per_epoch(batches) * steps // usual,
    )


def _as_trained(network: Any, variables: Any) -> tuple[Any, Any]:
    """Returns a network and its variables as they are scored and stored: with a plain embedding."""
    if not network.ancestors:
        return network, variables
    return network.clone(ancestors=None), jax.device_get(summed(variables))


@contextmanager
def training_together(config: Config, text: Tokenized, hosts: Hosts) -> Iterator[dict[str, int]]:
    """Lets the hosts share the training within this block, after which only process 0 goes on.

    It yields the facts that the run records about them.
    """
    settings = {name: value for name, value in config.record().items() if name not in _PATHS}
    hashes = [text.facts.get(f"{name}_sha256") for name in ("tokens", "init_from_file", "label_file")]
    hosts.meet(json_sha256([hashes, settings]))
    several = hosts.processes > 1
    yield {"processes": hosts.processes, "training_devices": jax.device_count()} if several else {}
    hosts.part()


def require_batches_fit(task: Task[Any], execution: Execution) -> None:
    """Refuses a line of training or of a scored split that would take a batch past `batch_size`.

    A run with saved steps, or with models of release 0.2.0, is let through, since a remedy restarts it.
    """
    saved = execution.resume_dir and has_saved_steps(Path(execution.resume_dir).expanduser())
    if execution.lenders or saved:
        return
    widths = task.lengths.max(1)
    trained, scored = widths[task.training], widths[np.concatenate([*map(task.numbers_of, task.splits)])]
    size = task.config.batch_size
    most_trained = size // ROWS - _MARKS
    most_scored = max(1 << (size.bit_length() - 1), SYMBOLS_PER_CALL) - _MARKS
    needed = ROWS * (int(trained.max()) + _MARKS)
    if scored.max() > most_scored:
        needed = max(needed, int(scoring_lengths(scored.max() + _MARKS)))
    if needed <= size:
        return
    kind, lengths, most = "training", trained, most_trained
    if trained.max() <= most_trained:
        kind, lengths, most = "held-out", scored, most_scored
    remedies = [f"Cut the lines with `max_tokens={most}`"] if most >= 2 else []
    if most_trained >= 2 and task.EXAMPLES == "lines":
        # Any part may fall to training, and it has at most one more token than characters.
        remedies.append(f"break them with `wrap={most_trained - 1}`")
    remedies.append(f"{'or set' if remedies else 'Set'} `batch_size={needed}`, which takes more memory")
    raise InputError(
        f"{(lengths > most).sum():,} {kind} line(s) are too long for `batch_size={size}`, which allows "
        f"{max(most, 0):,} tokens a line. The longest has {lengths.max():,}. {', '.join(remedies)}."
    )
