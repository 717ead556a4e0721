"""Lends the networks of a finished run of release 0.2.0, which kept no store, to a run in its workdir."""

import logging

import numpy as np

from ..errors import IntegrityError
from ..storage import checkpoints
from ..storage.architecture import architecture
from ..storage.results import plain
from ..storage.runs import FinishedRun
from ..storage.trained import TrainedModels
from ..training import Fitted, Job
from ..training.loop import to_entry

_log = logging.getLogger(__name__)


def lend_networks(run: FinishedRun, job: Job, store: TrainedModels) -> None:
    """Commits the job's seeds that the run has trained. It must have the same text and training settings."""
    for seed in job.seeds:
        if f"{job.name}-seed{seed}" in run.results["checkpoints"] and not store.has(*job.key(seed)):
            try:
                if fitted := _fitted(run, job, seed):
                    store.save(*job.key(seed), *to_entry(fitted))
            except IntegrityError as error:
                _log.warning("%s Its network is trained again.", error)


def _fitted(run: FinishedRun, job: Job, seed: int) -> Fitted | None:
    """Rebuilds a seed's result from its checkpoint and the tables, unless the network has changed since."""
    arrays, about, _ = run.checkpoint(f"{job.name}-seed{seed}")
    if about["architecture"] != plain(architecture(job.trainer.model)):
        return None
    epochs, scores = (
        [row for row in run.results["tables"][table] if (row["model"], row["seed"]) == (job.name, seed)]
        for table in ("training", "runs")
    )
    losses, dev = (np.array([row[column] for row in epochs], float) for column in ("loss", "dev_nll"))
    facts = run.results["data"]
    seconds = np.full(len(epochs), facts["training_tokens"] / scores[0]["tokens_per_second"])
    variables = checkpoints.unflatten(arrays, "weights", job.trainer.blank_variables(*job.example))
    return Fitted(seed, variables, losses, dev, facts["seed_group"], seconds)
