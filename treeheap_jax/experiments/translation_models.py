"""Trains the models of a `translation` run. Only dev pairs are held out to them."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .. import training
from ..sentence.batches import regroup
from ..sentence.loss import Candidates
from ..translation.audits import mean_nll
from ..translation.loss import Shared, pair_loss
from ..translation.pairs import PairBatches, Pairs
from ..translation.trained import TrainedTranslator
from .config import Execution
from .entrants import Entrant, trained_entrants
from .prepare import data_identity
from .translation_data import TranslationData

_DECIDE_THE_DATA = "max_tokens", "block_lines", "batch_size", "candidates", "label_smoothing", "audit_tokens"

TranslationEntrant = Entrant[TrainedTranslator]


def train(
    data: TranslationData, execution: Execution, name: str, dev_sample: Pairs
) -> Iterator[TranslationEntrant]:
    config, numbers, counts = data.config, data.training, data.target_counts()
    module = config.network_of(name, data.symbols, data.text.corpus.lengths[2 * numbers + 1])
    batches, writable = PairBatches(data.corpus_lines, numbers, config.batch_size), data.writable(counts)

    def with_weights(variables: Any) -> TrainedTranslator:
        return TrainedTranslator(module, variables, writable)

    job = training.Job(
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
        evaluate=lambda variables: mean_nll(with_weights(variables), dev_sample),
        data_identity=data_identity(data.text, config, _DECIDE_THE_DATA),
        keep_best=True,
    )
    return trained_entrants(job, execution, config.seed_group, with_weights, data.training_tokens)
