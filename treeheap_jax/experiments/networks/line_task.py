"""The task of `sentence`: to predict a line's tokens from both sides, or from the left."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import numpy as np
from jaxtyping import Bool

from ...data.corpus import Corpus, count_tokens, rank_tokens
from ...data.events import Events, locate_events
from ...errors import InputError
from ...evaluation import measures, paired
from ...evaluation.measures import Scores
from ...evaluation.paired import Bounds
from ...models import StoredModel
from ...readers import Reader
from ...sentence import audits
from ...sentence.base import SentenceNetwork
from ...sentence.batches import LineBatches
from ...sentence.counted import fitted_numbers
from ...sentence.lines import Lines, join_scores, require_short_enough
from ...sentence.loss import Shared, line_loss
from ...sentence.trained import TrainedNetwork
from ...storage.checkpoints import PROBE_INPUT, PROBE_ROWS, nest
from ...text import Tokenized
from ..results import RunContext
from .sentence_config import SentenceConfig
from .task import HeldOut, RunModel, Scored, Task, evenly_spaced


@dataclass(frozen=True)
class SentenceRun:
    model: str
    task: str
    seed: int | None
    split: str
    parameters: int  # With the embeddings, and without n-gram counts.
    tokens: int  # Those that are scored.
    unknown: int  # Read as the unknown token, and not scored.
    nll: float
    perplexity: float
    top1: float
    ece: float
    new_tokens: int  # In the lines that do not occur in training.
    new_nll: float
    sample_nll: float  # On the sample of dev that the learning curves and audits use. NaN for sealed.
    best_epoch: int | None
    tokens_per_second: float
    checkpoint: str


def token_measures(tokens: Scores) -> dict[str, Any]:
    """Returns the columns of a `SentenceRun` that sum up its tokens' scores, beside the NLL."""
    nll, summary = np.mean(tokens.nll, dtype=np.float64), measures.summarize(tokens)
    return {
        "perplexity": float(np.exp(min(nll, 700))),
        "top1": float(summary.top1),
        "ece": float(summary.ece),
    }


def count_distinct(corpus: Corpus) -> int:
    """Counts the distinct tokens of the training text, and refuses one with too few."""
    if (seen := int(np.count_nonzero(count_tokens(corpus)))) < 2:
        raise InputError("Too little text: the training lines hold fewer than two distinct tokens. Add text.")
    return seen


def token_leads(
    ours: Sequence[Scored],
    theirs: Sequence[Scored],
    units: np.ndarray,
    is_new: np.ndarray,
    config: SentenceConfig,
) -> dict[str, Bounds]:
    """Returns one model's leads over another, with intervals that resample the tokens' `units`."""
    key, seeds = jax.random.key(config.seed), len(config.seeds)
    # A model without seeds is repeated, so that each seed of the other has a partner.
    sides = [join_scores([seed.tokens for seed in side] * (seeds // len(side))) for side in (ours, theirs)]
    (leads,) = paired.improvements(key, [sides], np.tile(units, seeds), config.resamples)
    del leads["entropy"]
    if is_new.any():
        gains = (np.mean([seed.nll for seed in theirs], 0) - np.mean([seed.nll for seed in ours], 0))[is_new]
        leads["new_nll"] = paired.by_line(key, gains, np.ones_like(gains), units[is_new], config.resamples)
    return leads


def note_on_leaves(task: Task[SentenceConfig]) -> Iterable[str]:
    if "nearest_leaves" in task.config.model_names:
        network: Any = task.network("nearest_leaves")
        yield f"nearest_leaves reads a window of {network.reach} leaves. Set it with `leaves`."


@dataclass(frozen=True, eq=False)
class LineTask(Task[SentenceConfig]):
    for_events: Corpus  # As `calibration` reads it, so that both have the same targets and events.

    SIDES, EXAMPLES, BATCHES = 1, "lines", LineBatches
    SIGNS: ClassVar = {"nll": -1, "new_nll": -1}

    @classmethod
    def prepare(cls, config: SentenceConfig, text: Tokenized) -> "LineTask":
        corpus = text.corpus
        require_short_enough(corpus.lengths)
        if config.task == "gap":
            corpus = corpus.narrowed(text.tokenizer.left_out, config.event_tokens)
        seen = count_distinct(corpus)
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

    def held_out(self, split: str) -> HeldOut:
        config, numbers = self.config, self.numbers_of(split)
        if config.task == "next":
            return HeldOut(split, self.corpus_lines.take(numbers), numbers)
        # For gaps it has only the lines with an event, and only the events are scored.
        line, column = locate_events(
            self.for_events, self.vocabulary, config.events, self.parts_of(split), *config.event_rule.values()
        )
        numbers = np.unique(line).astype(np.int64)
        lines = self.corpus_lines.take(numbers)
        seen = np.flatnonzero(lines.symbols != self.left_out)
        starts = np.searchsorted(seen, lines.starts[np.searchsorted(numbers, line)])
        return HeldOut(split, lines.with_scored(seen[starts + column]), numbers)

    @property
    def fitting_lines(self) -> Lines:
        """Returns the positions of dev on which the counted models fit their weights: at most `events`."""
        dev = self.splits["dev"].inputs
        return dev.only(evenly_spaced(len(dev.gold), self.config.events))

    def is_new(self, held_out: HeldOut) -> Bool[np.ndarray, " scored"]:
        """Says for each scored token whether its line is absent from training and, if sealed, from dev."""
        return ~self.text.corpus.is_repeated(held_out.example_of_tokens)

    def events(self, lines: Lines) -> Events:
        """Returns the scored positions as a reader takes them."""
        return lines.events(self.vocabulary.contexts, self.config.window, self.left_out)

    def loss(self) -> tuple[Any, Shared]:
        return line_loss, self._shared

    def with_weights(self, network: SentenceNetwork, variables: Any) -> TrainedNetwork:
        return TrainedNetwork(network, variables, self.targets, self.unknown)

    def score(self, model: RunModel, held_out: HeldOut) -> Scored:
        scorer, corpus, split = model.model, self.text.corpus, held_out.split
        if isinstance(scorer, Reader):
            tokens, parameters = scorer.score(self.events(held_out.inputs)), fitted_numbers(scorer)
        else:
            tokens, parameters = scorer.scores(held_out.inputs), scorer.parameters
        nll = np.asarray(tokens.nll, np.float64)
        is_new, in_sample = self.is_new(held_out), np.isin(held_out.example_of_tokens, self.sample.numbers)
        line_of_unknown = np.searchsorted(np.cumsum(corpus.lengths, dtype=np.int64), corpus.unknown, "right")
        run = SentenceRun(
            **model.columns(split, tokens),
            task=self.config.task,
            parameters=parameters,
            unknown=int(np.isin(line_of_unknown, self.numbers_of(split)).sum()),
            **token_measures(tokens),
            new_tokens=int(is_new.sum()),
            new_nll=float(nll[is_new].mean()) if is_new.any() else math.nan,
            sample_nll=float(nll[in_sample].mean()) if split == "dev" else math.nan,
        )
        return Scored(model, tokens, run)

    def leads(self, ours: Sequence[Scored], theirs: Sequence[Scored], held_out: HeldOut) -> dict[str, Bounds]:
        return token_leads(ours, theirs, held_out.example_of_tokens, self.is_new(held_out), self.config)

    def audit(self, network: TrainedNetwork) -> Iterable[tuple[str, float]]:
        return audits.audit(network, self.sample.inputs)

    def event_definition(self) -> dict[str, Any]:
        config = self.config
        if config.task == "next":
            return {"task": "next tokens", "rule": {}}
        cut = min(filter(None, (config.event_tokens, config.max_tokens)), default=None)
        return {"task": "hidden tokens", "rule": config.event_rule | {"max_tokens": cut}}

    def stored(self, run_context: RunContext, model: RunModel) -> StoredModel:
        few = self.sample.inputs.only(slice(PROBE_ROWS))
        labels = self.labels(model) | {"task": self.config.task}
        if isinstance(model.model, Reader):
            probe = nest(PROBE_INPUT, self.events(few)._asdict())
            return run_context.stored("reader", model.model, labels | {"reader": model.name}, probe)
        return run_context.stored("sentence", model.model, labels, nest(PROBE_INPUT, few.to_arrays()))

    def notes(self) -> Iterable[str]:
        config, cut = self.config, self.config.event_tokens
        if config.task == "gap" and self.vocabulary.targets < config.target_vocab:
            yield f"Training has only {self.vocabulary.targets:,} distinct tokens, so all are targets."
        if config.task == "gap" and cut and (long := int((self.lengths > cut).sum())):
            yield (
                f"{long:,} line(s) have more than {cut} tokens. Every model reads them whole. "
                f"Events stand among their first {cut}: see `event_tokens`."
            )
        yield from note_on_leaves(self)
        for split, held_out in self.splits.items():
            if not self.is_new(held_out).any():
                yield f"new_nll is blank on {split}: all its scored lines also occur in training."
