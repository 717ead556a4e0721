"""The task of `probe`: to predict the label of a row, or of each of its words."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import jax
import numpy as np
from jaxtyping import Int

from ...data.corpus import rank_tokens
from ...errors import InputError
from ...evaluation import paired
from ...evaluation.event_scores import LABELS, SplitScores
from ...evaluation.paired import Bounds
from ...models import StoredModel
from ...probes.classifier import Classifier, TrainedClassifier, label_loss
from ...probes.rows import UNSEEN, Labelled, LabelledBatches, LabelledCorpus, placed_labels
from ...probes.tasks import TASKS
from ...sentence.base import SentenceNetwork
from ...sentence.batches import LineBatches
from ...sentence.catalogue import count_parameters, width_for
from ...sentence.lines import Lines, require_short_enough
from ...sentence.tree import has_levels
from ...storage.architecture import architecture
from ...storage.checkpoints import PROBE_INPUT, PROBE_ROWS, nest
from ...storage.digests import json_sha256
from ...text import Tokenized
from ...text.labelled import UNLABELLED, LabelledLine
from ..results import RunContext
from .probe_config import PASSES, STEPS, ProbeConfig
from .task import HeldOut, RunModel, Scored, Task, evenly_spaced

_MOST_CLASSES = 1_000
_FEW_CLASSES = 16  # More must occur twice each on average, or the labels are taken for no classes.


@dataclass(frozen=True)
class ProbeRun:
    task: str  # `file` for the user's own.
    model: str
    seed: int
    parameters: int
    split: str  # `dev`, `sealed`, or a test such as `length_512`.
    length: int | None  # Of a generated task's rows.
    accuracy: float
    chance: float
    nll: float
    labels: int  # Those that are scored.
    best_step: int
    tokens_per_second: float
    checkpoint: str


@dataclass(frozen=True, eq=False)
class LabelTask(Task[ProbeConfig]):
    SIDES, EXAMPLES = 1, "rows"
    SIGNS: ClassVar = {"accuracy": 1, "nll": -1}

    @classmethod
    def prepare(cls, config: ProbeConfig, text: Tokenized) -> "LabelTask":
        require_short_enough(text.corpus.lengths, "Cut the rows with `max_tokens`.")
        return cls(config, text, rank_tokens(text.corpus, 1, 1))

    # The rows and their labels.

    @cached_property
    def _rows(self) -> list[LabelledLine]:
        return [row for rows in self.config.rows.values() for row in rows]

    @cached_property
    def classes(self) -> tuple[str, ...]:
        """Returns the training labels, the commonest first, and then the class of all others."""
        labels = [self._rows[number].label for number in self.training]
        times = Counter(labels if self.config.per_row else " ".join(labels).split())
        if not self.config.per_row:
            del times[UNLABELLED]
        if not 2 <= len(times) <= min(_MOST_CLASSES, max(_FEW_CLASSES, times.total() / 2)):
            raise InputError(
                f"The {len(labels):,} training rows have {len(times):,} distinct label(s). A task needs "
                f"from 2 to {_MOST_CLASSES:,} that recur. Check `column` and `label`. To label words, give "
                "each row as many labels as it has words."
            )
        return *sorted(times, key=lambda label: (-times[label], label)), UNSEEN

    @cached_property
    def labelled(self) -> LabelledCorpus:
        return LabelledCorpus(self.corpus_lines, self._placed(self._rows, self.text.corpus.lengths))

    def _placed(self, rows: Sequence[LabelledLine], lengths: np.ndarray) -> Int[np.ndarray, " symbols"]:
        return placed_labels(
            rows, lengths, self.text.tokenizer.keeping_unknown(), self.classes, self.config.per_row
        )

    @cached_property
    def test_lengths(self) -> dict[str, int]:
        """Returns the length of each test of a generated task, by the name of its split."""
        lengths = {*self.config.test_lengths} - {self.config.train_length} if self.config.task else ()
        return {f"length_{length}": length for length in sorted(lengths)}

    @property
    def split_names(self) -> list[str]:
        return [*super().split_names, *self.test_lengths]

    def held_out(self, split: str) -> HeldOut:
        config = self.config
        if split in self.test_lengths:
            drawn = [
                *config.generated("test", (self.test_lengths[split],), config.test_symbols).rows(Counter())
            ]
            ids, lengths, *_ = self.text.tokenizer.encode_lines([row.text for row in drawn])
            lines = Lines.of(self.vocabulary.ranks[ids], lengths, self.symbols - 1)
            rows, numbers = Labelled.of(lines, self._placed(drawn, lengths)), np.arange(len(drawn))
        else:
            rows = self.labelled.take(numbers := self.numbers_of(split))
        rows = rows.second_halves() if config.task else rows
        if not rows.lines.scored.any():
            raise InputError(f"The rows of {split} have no label to score. Add rows, or labels.")
        return HeldOut(split, rows, numbers)

    @cached_property
    def _choosing_rows(self) -> Int[np.ndarray, " rows"]:
        """Returns the labelled rows of dev that are no longer than a training row, by their place in dev."""
        rows = np.unique(self.splits["dev"].inputs.lines.scored_rows)
        return rows[self.lengths[self.splits["dev"].numbers[rows], 0] <= self.lengths[self.training].max()]

    @cached_property
    def sample(self) -> HeldOut:
        """Returns the rows by which weights are chosen. If all of dev is longer, they are training rows."""
        source, rows = self.splits["dev"], self._choosing_rows
        if not len(rows):
            source = HeldOut("training", self.labelled.take(self.training), self.training)
            rows = np.unique(source.inputs.lines.scored_rows)
        wanted = -(-len(rows) * self.config.audit_tokens // int(self.lengths[source.numbers[rows]].sum()))
        rows = rows[evenly_spaced(len(rows), wanted)]
        return HeldOut(source.split, source.inputs.take(rows), source.numbers[rows])

    # Training.

    def batches(self) -> LabelledBatches:
        return self._batches

    @cached_property
    def _batches(self) -> LabelledBatches:
        config = self.config
        passes = max((config.steps or STEPS) * config.batch_size // self.training_tokens, PASSES)
        worth_a_shape = 0 if config.task else self.worth_a_shape(passes)
        return LabelledBatches(self.labelled, self.training, config.batch_size, worth_a_shape)

    def steps_per_epoch(self, batches: LineBatches) -> int:
        config = self.config
        steps = config.steps or max(STEPS, 0 if config.task else PASSES * batches.steps_per_epoch)
        return -(-steps // config.epochs)

    @property
    def facts(self) -> dict[str, Any]:
        steps, classes = self.steps_per_epoch(self._batches) * self.config.epochs, len(self.classes) - 1
        return {
            "training_tokens": self.training_tokens,
            "steps": steps,
            "classes": classes,
            "per_row": self.config.per_row,
        }

    def network(self, name: str) -> Classifier:
        """Builds the classifier. A tree that gives only its root has no READ, so its cell is made wider."""
        network, config = super().network(name), self.config

        def on(network: SentenceNetwork) -> Classifier:
            return Classifier.of(network, self.classes, config.per_row, config.is_frozen)

        if config.per_row and has_levels(network) and not config.init_from:
            wanted = count_parameters(on(network).clone(per_row=False))
            if width := width_for(wanted, lambda width: on(network.clone(fold_hidden=width)), network.dim):
                network = network.clone(fold_hidden=round(width))
        return on(network)

    def identity(self, name: str) -> str:
        return json_sha256([super().identity(name), architecture(self.network(name).network)])

    def loss(self) -> tuple[Any, np.ndarray]:
        return label_loss, np.array(self.config.label_smoothing, np.float32)

    def with_weights(self, network: Any, variables: Any) -> TrainedClassifier:
        return TrainedClassifier.of(network, variables)

    def sample_nll(self, network: SentenceNetwork, variables: Any) -> float:
        """Returns the loss of the smoothed labels. By the plain NLL, an overconfident round would be best."""
        rows, smoothing = self.sample.inputs, self.config.label_smoothing
        log_q = self.with_weights(network, variables).log_posteriors(rows).astype(np.float64)
        of_gold = np.take_along_axis(log_q, rows.target.gold[:, None], 1)
        return float(-(1 - smoothing) * of_gold.mean() - smoothing * log_q.mean())

    # Measures.

    def score(self, model: RunModel, held_out: HeldOut) -> Scored:
        config, split, scores = self.config, held_out.split, model.model.scores(held_out.inputs)
        columns = model.columns(split, scores)
        run = ProbeRun(
            **{
                name: columns[name]
                for name in ("model", "seed", "split", "nll", "tokens_per_second", "checkpoint")
            },
            task=config.task or "file",
            parameters=model.model.parameters,
            length=self.test_lengths.get(split, config.train_length) if config.task else None,
            accuracy=float(np.mean(scores.rank == 1)),
            # On a file it is the accuracy of always guessing the commonest training label.
            chance=TASKS[config.task].chance
            if config.task
            else float(np.mean(held_out.inputs.target.gold == 0)),
            labels=columns["tokens"],
            best_step=columns["best_epoch"] * self.steps_per_epoch(self._batches),
        )
        return Scored(model, scores, run)

    def leads(self, ours: Sequence[Scored], theirs: Sequence[Scored], held_out: HeldOut) -> dict[str, Bounds]:
        def merits(seeds: Sequence[Scored]) -> np.ndarray:
            return np.mean([np.stack([seed.tokens.rank == 1, -seed.nll]) for seed in seeds], 0)

        key, rows = jax.random.key(self.config.seed), held_out.example_of_tokens
        return {
            measure: paired.by_line(key, gains, np.ones_like(gains), rows, self.config.resamples)
            for measure, gains in zip(self.SIGNS, merits(ours) - merits(theirs), strict=True)
        }

    def event_definition(self) -> dict[str, Any]:
        return {"task": LABELS} | {
            name: getattr(self.config, name) for name in ("block_lines", "score_repeats")
        }

    def split_scores(
        self, run_context: RunContext, held_out: HeldOut, scored: Sequence[Scored]
    ) -> SplitScores:
        """Packs the scores of the labels. Those are the same events under any tokenizer."""
        corpus, facts, rows = self.text.corpus, self.text.facts, held_out.example_of_tokens
        is_test = held_out.split in self.test_lengths
        text = facts.get(f"{held_out.split}_corpus_sha256", facts["corpus_sha256"])
        packed = SplitScores.of_tokens(
            rows if is_test else corpus.line_in_source(rows),
            held_out.inputs.target.gold,
            self.classes,
            [seed.tokens.nll for seed in scored],
            self.event_definition() | {"scored_text_sha256": text},
        )
        repeated = np.zeros(len(rows), bool) if is_test else corpus.is_repeated(rows)
        return packed._replace(
            rank=np.array([seed.tokens.rank for seed in scored], np.int32), repeated=repeated
        )

    def stored(self, run_context: RunContext, model: RunModel) -> StoredModel:
        few = self.sample.inputs.take(np.arange(min(PROBE_ROWS, len(self.sample.numbers))))
        return run_context.stored(
            "classifier", model.model, self.labels(model), nest(PROBE_INPUT, few.to_arrays())
        )

    def notes(self) -> Iterable[str]:
        if self.sample.split == "training":
            yield "All dev rows are longer than those of training, so training rows chose the weights."
        for split, held_out in self.splits.items():
            if unseen := int(np.sum(held_out.inputs.target.gold == len(self.classes) - 1)):
                yield f"{unseen:,} label(s) of {split} do not occur in training, and count as wrong."
