"""Trains the models of a `translation` run. Only dev pairs are held out to them."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from .. import training
from ..sentence.loss import Candidates
from ..translation.audits import mean_nll
from ..translation.loss import Shared, pair_loss
from ..translation.pairs import PairBatches, Pairs
from ..translation.trained import TrainedTranslator
from .config import Execution
from .prepare import data_identity
from .results import Curve
from .translation_data import TranslationData

_DECIDE_THE_DATA = "max_tokens", "block_lines", "batch_size", "candidates", "label_smoothing", "audit_tokens"


class Entrant(NamedTuple):
    """One model of a run."""

    name: str
    seed: int
    model: TrainedTranslator
    tokens_per_second: float  # Of the targets, in training.
    curve: Curve
    group: int  # How many seeds were trained at once.

    @property
    def full_name(self) -> str:
        return f"{self.name}-seed{self.seed}"


def train(data: TranslationData, execution: Execution, name: str, dev_sample: Pairs) -> Iterator[Entrant]:
    config, numbers, counts = data.config, data.training, data.target_counts()
    module = config.network_of(name, data.symbols, data.text.corpus.lengths[2 * numbers + 1])
    batches, writable = PairBatches(data.corpus_lines, numbers, config.batch_size), data.writable(counts)

    def with_weights(variables: Any) -> TrainedTranslator:
        return TrainedTranslator(module, variables, writable)

    job = training.Job(
        name,
        training.Trainer(module, pair_loss, config.recipe, batches.steps_per_epoch),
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
    for fitted in training.fit(job, execution.resume_dir, execution.checkpoint_seconds, config.seed_group):
        assert fitted.seconds is not None
        speed = data.training_tokens / float(np.median(fitted.seconds))
        curve = Curve(fitted.losses, fitted.dev)
        yield Entrant(name, fitted.seed, with_weights(fitted.variables), speed, curve, fitted.group)
