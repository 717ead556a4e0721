"""`sentence`: the tree and its rivals learn from the same lines, and predict the same held-out tokens."""

from dataclasses import dataclass, field
from typing import Any

from ...evaluation.measures import Scores
from ...evaluation.stretches import note_on_blocks
from ...progress import stage
from ...text import Tokenized
from ..config import Execution
from ..context_curves import AtContext, AtPosition, by_context, by_position
from ..example import Example
from ..prepare import read_text
from . import engine
from .counted import counted_models, require_resources
from .document_task import DocumentTask
from .examples import Sample, continued_documents, samples_of, tree_example
from .line_task import LineTask
from .sentence_config import SentenceConfig


@dataclass(frozen=True, kw_only=True, eq=False)
class SentenceResults(engine.NetworkResults):
    scores: dict[str, dict[str, Scores]] = field(repr=False)  # Each token's, by split and checkpoint.
    samples: list[Sample] = field(repr=False)  # Of each model's first seed.
    example: Example = field(repr=False)  # It is empty unless the run has a `tree` that fills gaps.
    # These two are empty unless the run reads documents.
    by_position: list[AtPosition] = field(default_factory=list, repr=False)
    by_context: list[AtContext] = field(default_factory=list, repr=False)


def run_sentence(
    config: SentenceConfig, execution: Execution | None = None, *, text: Tokenized | None = None
) -> SentenceResults:
    """Trains and compares the models. Each network is kept as it was after its best epoch on dev."""
    execution = execution or Execution()
    text = text or read_text(config, execution)
    if config.reads_documents:
        return _run_on_documents(DocumentTask.prepare(config, text), execution)
    task = LineTask.prepare(config, text)
    networks, host_facts = engine.fit(task, execution, check=lambda: require_resources(task, execution))
    models = [*networks, *counted_models(task, networks, execution)]
    results, scored = engine.evaluate(task, models, host_facts)
    with stage("samples"):
        first = {seed.run.model: seed for seed in scored["dev"] if seed.run.seed in (None, config.seeds[0])}
        samples = samples_of(task, [results.models[seed.model.full_name] for seed in first.values()])
        has_example = "tree" in first and config.task == "gap"
        example = tree_example(task, results.basis, first["tree"]) if has_example else Example()
    return SentenceResults(**vars(results), scores=_by_checkpoint(scored), samples=samples, example=example)


def _run_on_documents(task: DocumentTask, execution: Execution) -> SentenceResults:
    config, positions, contexts = task.config, list[AtPosition](), list[AtContext]()
    results, scored = engine.evaluate(task, *engine.fit(task, execution))
    for split, seeds in scored.items():
        models = [(seed.model.name, seed.model.seed, seed.stretches) for seed in seeds]
        positions += by_position(models, split, config.seed, config.resamples)
        results.notes.extend(note_on_blocks(seeds[0].stretches, split.capitalize()))
    networks = [seed.model for seed in scored["dev"]]
    with stage("shorter contexts"):
        for model in networks if config.audits else ():
            scorer, sample = task.scorer(model.model), task.sample_windows
            contexts += by_context(model.name, model.seed, scorer, sample, config.seed, config.resamples)
    with stage("samples"):
        first = [results.models[model.full_name] for model in networks if model.seed == config.seeds[0]]
        samples = continued_documents(task, first)
    shown: dict[str, Any] = {
        "samples": samples,
        "example": Example(),
        "by_position": positions,
        "by_context": contexts,
    }
    return SentenceResults(**vars(results), scores=_by_checkpoint(scored), **shown)


def _by_checkpoint(scored: dict[str, list[Any]]) -> dict[str, dict[str, Scores]]:
    return {split: {seed.model.full_name: seed.tokens for seed in scored[split]} for split in scored}
