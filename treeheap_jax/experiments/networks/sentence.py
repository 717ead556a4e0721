"""`sentence`: the tree and its rivals learn from the same lines, and predict the same held-out tokens."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from ...evaluation import measures
from ...evaluation.measures import Scores
from ...progress import stage
from ...readers import Reader
from ...text import Tokenized
from ..config import Execution
from ..example import Example
from ..prepare import read_text
from . import engine
from .config import SentenceConfig
from .counted import LineTaskWithCounts
from .examples import Sample, samples_of, tree_example
from .line_task import HeldOutLines, LineTask
from .task import Scored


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


@dataclass(frozen=True, kw_only=True, eq=False)
class SentenceResults(engine.NetworkResults):
    scores: dict[str, dict[str, Scores]] = field(repr=False)  # Each token's, by split and checkpoint.
    samples: list[Sample] = field(repr=False)  # Of each model's first seed.
    example: Example = field(repr=False)  # It is empty unless the run has a `tree` that fills gaps.


def run_sentence(
    config: SentenceConfig, execution: Execution | None = None, *, text: Tokenized | None = None
) -> SentenceResults:
    """Trains and compares the models. Each network is kept as it was after its best epoch on dev."""
    execution = execution or Execution()
    task = LineTaskWithCounts.prepare(config, text or read_text(config, execution))
    results, evaluations = engine.run(task, execution)
    dev, scored, _ = evaluations[0]
    with stage("samples"):
        first = {seed.model.name: seed for seed in scored if seed.model.seed in (None, config.seeds[0])}
        samples = samples_of(task, dev, [results.models[seed.model.full_name] for seed in first.values()])
        has_example = "tree" in first and config.task == "gap"
        example = tree_example(task, results.basis, dev, first["tree"]) if has_example else Example()
    return results.extended(
        SentenceResults,
        list(_notes(task, [split.held_out for split in evaluations])),
        runs=[_row(config, split.held_out, scored) for split in evaluations for scored in split.scored],
        scores={
            split.held_out.split: {scored.model.full_name: scored.tokens for scored in split.scored}
            for split in evaluations
        },
        samples=samples,
        example=example,
    )


def _row(config: SentenceConfig, held_out: HeldOutLines, scored: Scored) -> SentenceRun:
    model, nll, summary = scored.model, scored.nll, measures.summarize(scored.tokens)
    in_sample = np.isin(held_out.example_of_tokens, held_out.sample(config.audit_tokens).numbers)
    is_reader = isinstance(model.model, Reader)
    return SentenceRun(
        model=model.name,
        task=config.task,
        seed=model.seed,
        split=held_out.split,
        parameters=sum(map(np.size, model.model.free_params.values()))
        if is_reader
        else model.model.parameters,
        tokens=len(nll),
        unknown=held_out.unknown,
        nll=float(nll.mean()),
        perplexity=float(np.exp(min(nll.mean(), 700))),
        top1=float(summary.top1),
        ece=float(summary.ece),
        new_tokens=int(held_out.is_new.sum()),
        new_nll=-scored.merits.get("new_nll", math.nan),
        sample_nll=float(nll[in_sample].mean()) if held_out.split == "dev" else math.nan,
        best_epoch=model.best_epoch,
        tokens_per_second=model.tokens_per_second,
        checkpoint=model.full_name,
    )


def _notes(task: LineTask, splits: Sequence[HeldOutLines]) -> Iterator[str]:
    config, corpus = task.config, task.text.corpus
    if config.task == "gap" and task.vocabulary.targets < config.target_vocab:
        yield f"Training has only {task.vocabulary.targets:,} distinct tokens, so all are targets."
    if config.task == "gap" and (long := int((corpus.lengths > (config.event_tokens or math.inf)).sum())):
        yield (
            f"{long:,} line(s) have more than {config.event_tokens} tokens. Every model reads them whole. "
            f"Events stand among their first {config.event_tokens}: see `event_tokens`."
        )
    for held_out in splits:
        if not held_out.is_new.any():
            yield f"new_nll is blank on {held_out.split}: all its scored lines also occur in training."
