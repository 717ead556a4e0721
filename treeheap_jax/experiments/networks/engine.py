"""Runs any task's networks in two steps: `fit` trains the models, and `evaluate` scores and compares them."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from ...evaluation import paired
from ...evaluation.event_scores import EventScores, Model
from ...evaluation.paired import Comparison
from ...progress import stage
from ..config import Execution
from ..results import Results, RunContext
from .task import HeldOut, RunModel, Scored, Task
from .training import require_batches_fit, train_network, training_together

COMPARISON_COLUMNS = (
    "model",
    "against",
    "split",
    "measure",
    "mean",
    "low",
    "high",
    "seeds_low",
    "seeds_high",
)

_SIZE_TOLERANCE = 0.05


@dataclass(frozen=True)
class Audit:
    """A network's NLL on the sample of dev under one audit, and how far that is above its `intact` NLL."""

    model: str
    seed: int | None
    audit: str
    nll: float
    damage: float


@dataclass(frozen=True, kw_only=True, eq=False)
class NetworkResults(Results):
    comparisons: list[Comparison]
    audits: list[Audit]
    runs: list[Any] = field(default_factory=list)  # A record for each model and split.

    def extended(self, kind: type, notes: Sequence[str], **fields: Any) -> Any:
        """Returns these results as a task's subclass, with its further fields and notes."""
        shared = {held.name: getattr(self, held.name) for held in dataclasses.fields(self)}
        return kind(**shared | fields | {"notes": [*notes, *self.notes]})


class Evaluation(NamedTuple):
    """The models' results on one split."""

    held_out: Any
    scored: list[Any]  # A `Scored` for each model.
    comparisons: list[Comparison]


def run(task: Task[Any], execution: Execution) -> tuple[NetworkResults, list[Evaluation]]:
    """Trains and evaluates the task's models. Returns the results that all tasks have, and each split's."""
    config = task.config
    with stage(task.EXAMPLES):
        splits = [task.held_out(split) for split in ("dev", "sealed")[: 1 + config.open_sealed]]
    if config.network_names:
        require_batches_fit(task, execution, [held_out.split for held_out in splits])
    models, host_facts = fit(task, splits[0], execution)
    sample = splits[0].sample(config.audit_tokens).inputs
    with stage("audits"):
        audits = list(_audits(task, models, sample)) if config.audits else []
    evaluations = [evaluate(task, models, held_out) for held_out in splits]  # Nothing is chosen from here on.

    seed_group = max(model.group for model in models)
    run_context = task.run_context(seed_group=seed_group, audit_tokens=len(sample.gold), **host_facts)
    finite = all(np.isfinite(scored.nll).all() for split in evaluations for scored in split.scored)
    results = NetworkResults(
        basis=run_context,
        event_scores=event_scores(task, run_context, evaluations),
        checks={"scores_finite": finite},
        notes=list(_notes(task, models)),
        models={model.full_name: task.stored(run_context, model, sample) for model in models},
        curves={model.full_name: model.curve for model in models if model.curve},
        comparisons=[row for split in evaluations for row in split.comparisons],
        audits=audits,
    )
    return results, evaluations


def fit(task: Task[Any], dev: HeldOut, execution: Execution) -> tuple[list[RunModel], dict[str, int]]:
    """Trains the models that `execution` does not hold yet. Returns all, and facts about the hosts."""
    config, sample = task.config, dev.sample(task.config.audit_tokens)
    with training_together(config, task.text, execution.hosts) as host_facts:
        task.check(dev, execution)
        networks = [
            model for name in config.network_names for model in train_network(task, name, sample, execution)
        ]
    models = task.with_counted_models(networks, dev, execution)
    return sorted(models, key=lambda model: config.model_names.index(model.name)), host_facts


def evaluate(task: Task[Any], models: Sequence[RunModel], held_out: HeldOut) -> Evaluation:
    """Scores the models on one split, and compares each with those after it."""
    with stage(f"scores on {held_out.split}"):
        scored = [task.score(model, held_out) for model in models]
    by_name: dict[str, list[Scored]] = {}
    for seed in scored:
        by_name.setdefault(seed.model.name, []).append(seed)
    with stage("bootstrap"):
        comparisons = [
            Comparison.of(
                bounds,
                _over_seeds(ours, theirs, measure),
                model=name,
                against=rival,
                split=held_out.split,
                measure=measure,
            )
            for (name, ours), (rival, theirs) in combinations(by_name.items(), 2)
            for measure, bounds in task.leads(ours, theirs, held_out).items()
        ]
    return Evaluation(held_out, scored, comparisons)


def _over_seeds(ours: Sequence[Scored], theirs: Sequence[Scored], measure: str) -> tuple[float, float]:
    """Returns the ends of the lead's 95% interval over the seeds. They are NaN if there is none."""
    if measure not in ours[0].merits:
        return math.nan, math.nan
    sides = ({seed.model.seed: seed.merits[measure] for seed in side} for side in (ours, theirs))
    return paired.over_seeds(*sides)[1:]


def event_scores(task: Task[Any], run_context: RunContext, evaluations: Sequence[Evaluation]) -> EventScores:
    """Packs every token's scores. A control stands for the run only if it has no other model."""
    controls, models = task.config.controls, [scored.model for scored in evaluations[0].scored]
    only_controls = all(model.name in controls for model in models)
    rows = [
        Model(
            model.name,
            {"model": model.name},
            model.name,
            only_controls or model.name not in controls,
            model.seed,
        )
        for model in models
    ]
    splits = {
        held_out.split: run_context.token_scores(
            *(task.examples, held_out.split, held_out.inputs.gold, held_out.example_of_tokens),
            nll=[model.tokens.nll for model in scored],
            rank=[model.tokens.rank for model in scored],
            **task.event_definition(),
        )
        for held_out, scored, _ in evaluations
    }
    return EventScores(rows, splits)


def _audits(task: Task[Any], models: Sequence[RunModel], sample: Any) -> Iterator[Audit]:
    """Audits each network. A control counts as one more audit of the tree with its seed."""
    config, intact = task.config, dict[tuple[str, int | None], float]()
    for model in (model for model in models if model.name in config.network_names):
        name, seed = model.name, model.seed
        if name not in config.controls:
            for audit, nll in task.audit(model.model, sample):
                yield Audit(name, seed, audit, nll, nll - intact.setdefault((name, seed), nll))
        elif ("tree", seed) in intact:
            nll = model.model.mean_nll(sample)
            yield Audit("tree", seed, name, nll, nll - intact["tree", seed])


def _notes(task: Task[Any], models: Sequence[RunModel]) -> Iterator[str]:
    config = task.config
    sizes = {model.name: model.model.parameters for model in models if model.name in config.network_names}
    for name, size in sizes.items():
        if abs(size / sizes.get("tree", size) - 1) > _SIZE_TOLERANCE:
            yield f"{name} has {size:,} parameters, and tree {sizes['tree']:,}. Compare with care."
    if config.audits and "tree" in sizes and not sizes.keys() & config.controls:
        yield f"To see what the upper levels earn in training, add {','.join(config.controls)} to `models`."
