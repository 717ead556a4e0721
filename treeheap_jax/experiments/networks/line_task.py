"""The task of `sentence`: to predict a line's tokens from both sides, or from the left."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Int, Integer

from ...data.corpus import Corpus, count_tokens, rank_tokens
from ...data.events import Events, locate_events
from ...errors import InputError
from ...evaluation import paired
from ...models import StoredModel
from ...readers import Reader
from ...sentence import audits
from ...sentence.base import SentenceNetwork
from ...sentence.batches import LineBatches
from ...sentence.leaks import random_weights, require_no_leak
from ...sentence.lines import Lines, join_scores, require_short_enough
from ...sentence.loss import Candidates, Shared, line_loss
from ...sentence.trained import TrainedNetwork
from ...storage.checkpoints import PROBE_INPUT, PROBE_ROWS, nest
from ...text import Tokenized
from ..config import Execution
from ..results import RunContext
from .config import SentenceConfig
from .task import HeldOut, RunModel, Scored, Task


@dataclass(frozen=True, eq=False)
class HeldOutLines(HeldOut):
    is_new: Bool[np.ndarray, " scored"]  # The token's line does not occur in training or, if sealed, in dev.
    unknown: int  # How many of the split's tokens were read as the unknown one, and not scored.


@dataclass(frozen=True, eq=False)
class LineTask(Task[SentenceConfig]):
    for_events: Corpus  # As `calibration` reads it, so that both have the same targets and events.

    @classmethod
    def prepare(cls, config: SentenceConfig, text: Tokenized) -> "LineTask":
        corpus = text.corpus
        require_short_enough(corpus.lengths)
        if config.task == "gap":
            corpus = corpus.narrowed(text.tokenizer.left_out, config.event_tokens)
        seen = int(np.count_nonzero(count_tokens(corpus)))
        if seen < 2:
            raise InputError(
                "Too little text: the training lines hold fewer than two distinct tokens. Add text."
            )
        vocabulary = rank_tokens(corpus, min(config.target_vocab, seen), min(config.context_vocab, seen))
        if config.task == "next":
            vocabulary = vocabulary._replace(targets=corpus.pieces)
        return cls(config, text, vocabulary, corpus)

    @property
    def targets(self) -> int:
        return self.vocabulary.targets if self.config.task == "gap" else self.symbols

    @property
    def left_out(self) -> int | None:
        """Returns the rank that the gap's n-gram readers do not see."""
        return None if self.text.tokenizer.left_out is None else self.unknown

    @property
    def widths(self) -> Integer[np.ndarray, " examples"]:
        return self.text.corpus.lengths

    @property
    def training_tokens(self) -> int:
        return int(self.widths[self.training].sum())

    def network(self, name: str) -> SentenceNetwork:
        return self.config.network_of(name, self.symbols, self.widths[self.training])

    def batches(self, trim: bool = True) -> LineBatches:
        return LineBatches(self.corpus_lines, self.training, self.config.batch_size, trim)

    def loss(self) -> tuple[Any, Shared]:
        counts = np.append(count_tokens(self.text.corpus)[self.vocabulary.ids], len(self.training))
        return line_loss, Shared(
            Candidates.for_counts(counts, self.config.candidates), np.array(self.unknown, np.int32)
        )

    def with_weights(self, network: SentenceNetwork, variables: Any) -> TrainedNetwork:
        return TrainedNetwork(network, variables, self.targets, self.unknown)

    def check(self, dev: HeldOut, execution: Execution) -> None:
        lengths = np.sort(dev.sample(self.config.audit_tokens).inputs.lengths - 1)
        for name in self.config.network_names:
            network = self.network(name)
            untrained = self.with_weights(network, random_weights(network, np.random.default_rng(0)))
            for length in {int(lengths[len(lengths) // 2]), int(lengths[-1])}:
                require_no_leak(name, untrained, length)

    def held_out(self, split: str) -> HeldOutLines:
        corpus, numbers = self.text.corpus, self.numbers_of(split)
        ends = np.cumsum(corpus.lengths, dtype=np.int64)
        unknown = int(np.isin(np.searchsorted(ends, corpus.unknown, "right"), numbers).sum())
        if self.config.task == "gap":
            numbers, lines = self._lines_with_events(split)
        else:
            lines = self.corpus_lines.take(numbers)
        return HeldOutLines(split, lines, numbers, ~corpus.is_repeated(numbers[lines.scored_rows]), unknown)

    def events(self, lines: Lines) -> Events:
        """Returns the scored positions as a reader takes them."""
        return lines.events(self.vocabulary.contexts, self.config.window, self.left_out)

    def score(self, model: RunModel, held_out: HeldOutLines) -> Scored:
        scorer, lines = model.model, held_out.inputs
        tokens = scorer.score(self.events(lines)) if isinstance(scorer, Reader) else scorer.scores(lines)
        nll = np.asarray(tokens.nll, np.float64)
        new = {"new_nll": -float(nll[held_out.is_new].mean())} if held_out.is_new.any() else {}
        return Scored(model, tokens, {"nll": -float(nll.mean())} | new)

    def leads(
        self, ours: Sequence[Scored], theirs: Sequence[Scored], held_out: HeldOutLines
    ) -> dict[str, paired.Bounds]:
        key, resamples, seeds = (
            jax.random.key(self.config.seed),
            self.config.resamples,
            len(self.config.seeds),
        )
        lines, new = held_out.example_of_tokens, held_out.is_new
        # A model without seeds is repeated, so that each seed of the other has a partner.
        sides = [
            join_scores([seed.tokens for seed in side] * (seeds // len(side))) for side in (ours, theirs)
        ]
        (leads,) = paired.improvements(key, [sides], np.tile(lines, seeds), resamples)
        del leads["entropy"]
        if new.any():
            gains = (np.mean([seed.nll for seed in theirs], 0) - np.mean([seed.nll for seed in ours], 0))[new]
            leads["new_nll"] = paired.by_line(key, gains, np.ones_like(gains), lines[new], resamples)
        return leads

    def audit(self, model: TrainedNetwork, inputs: Lines) -> Iterable[tuple[str, float]]:
        return audits.audit(model, inputs)

    def event_definition(self) -> dict[str, Any]:
        config = self.config
        if config.task == "next":
            return {"task": "next tokens", "rule": {}}
        cut = min(filter(None, (config.event_tokens, config.max_tokens)), default=None)
        return {"task": "hidden tokens", "rule": config.event_rule | {"max_tokens": cut}}

    def stored(self, run_context: RunContext, model: RunModel, sample: Lines) -> StoredModel:
        few = sample.with_scored(np.flatnonzero(sample.scored)[:PROBE_ROWS])
        few, labels = few.take(np.unique(few.scored_rows)), self.labels(model) | {"task": self.config.task}
        if isinstance(model.model, Reader):
            probe = nest(PROBE_INPUT, self.events(few)._asdict())
            return run_context.stored("reader", model.model, labels | {"reader": model.name}, probe)
        return run_context.stored("sentence", model.model, labels, nest(PROBE_INPUT, few.to_arrays()))

    def _lines_with_events(self, split: str) -> tuple[Int[np.ndarray, " lines"], Lines]:
        """Returns the numbers of the lines with an event, and those lines with only the events scored."""
        config = self.config
        line, column = locate_events(
            self.for_events, self.vocabulary, config.events, self.parts_of(split), *config.event_rule.values()
        )
        numbers = np.unique(line).astype(np.int64)
        lines = self.corpus_lines.take(numbers)
        seen = np.flatnonzero(lines.symbols != self.left_out)
        starts = np.searchsorted(seen, lines.starts[np.searchsorted(numbers, line)])
        return numbers, lines.with_scored(seen[starts + column])
