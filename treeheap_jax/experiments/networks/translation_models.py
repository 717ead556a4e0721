"""Trains the models of a `translation` run. Only dev pairs are held out to them."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ... import training
from ...sentence.batches import regroup
from ...sentence.loss import Candidates
from ...translation.audits import mean_nll
from ...translation.networks import PairNetwork
from ...translation.pairs import PairBatches, Pairs, Shared, pair_loss
from ...translation.trained import TrainedTranslator
from ..config import Execution
from ..prepare import data_identity_in_0_2_0
from .engine import REVISED, Entrant, trained_entrants, unless_begun
from .translation_data import TranslationData

_DECIDE_THE_DATA = "max_tokens", "block_lines", "batch_size", "candidates", "label_smoothing", "audit_tokens"

TranslationEntrant = Entrant[TrainedTranslator]


def train(
    data: TranslationData, execution: Execution, name: str, dev_sample: Pairs
) -> Iterator[TranslationEntrant]:
    config, numbers, counts = data.config, data.training, data.target_counts()
    sources, targets = data.text.corpus.lengths.reshape(-1, 2)[numbers].T
    batches, untrimmed = (
        PairBatches(data.corpus_lines, numbers, config.batch_size, trim) for trim in (True, False)
    )
    writable = data.writable(counts)

    def job_of(module: PairNetwork, batches: PairBatches) -> training.Job:
        is_revised = batches.shapes != untrimmed.shapes
        return training.Job(
            name,
            training.Trainer(module, pair_loss, config.recipe, batches.steps_per_epoch, regroup),
            config.seeds,
            module.example(),
            batches,
            Shared(
                Candidates.for_counts(counts, config.candidates),
                np.array(data.unknown, np.int32),
                np.array(config.label_smoothing, np.float32),
            ),
            evaluate=lambda variables: mean_nll(TrainedTranslator(module, variables, writable), dev_sample),
            data_identity=data_identity_in_0_2_0(data.text, config, _DECIDE_THE_DATA)
            + (REVISED if is_revised else ""),
            keep_best=True,
        )

    job = unless_begun(
        job_of(config.network_of(name, data.symbols, targets, sources), batches),
        job_of(config.network_of(name, data.symbols, targets), untrimmed),
        execution,
    )
    assert isinstance(job.trainer.model, PairNetwork)
    with_weights = partial(TrainedTranslator, job.trainer.model, writable=writable)
    return trained_entrants(job, execution, config.seed_group, with_weights, data.training_tokens)
