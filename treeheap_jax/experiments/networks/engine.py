"""Runs any task's networks in two steps: `fit` trains the models, and `evaluate` scores and compares them."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, groupby
from typing import Any

import numpy as np

from ...evaluation import paired
from ...evaluation.event_scores import EventScores, Model
from ...evaluation.paired import Comparison
from ...progress import stage
from ...sentence.catalogue import count_parameters
from ...sentence.leaks import random_weights, require_no_leak
from ...trees import Tree
from ..config import Execution
from ..results import Results, RunContext
from .task import RunModel, Scored, Task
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
    runs: list[Any]  # A record for each model and split.


def fit(
    task: Task[Any], execution: Execution, check: Callable[[], None] = lambda: None
) -> tuple[list[RunModel], dict[str, int]]:
    """Trains each network, or loads it if it is stored. Returns them, and facts about the hosts.

    Before any step it checks the batch sizes, connects the hosts, calls `check` and tests for leaks.
    """
    config, lengths = task.config, np.sort(task.sample_lengths).tolist()
    predicting_tokens = config.network_names if config.PREDICTS_TOKENS else []
    if predicting_tokens and task.WHOLE_LINES:
        require_batches_fit(task, execution)
    with training_together(config, task.text, execution.hosts) as host_facts:
        check()
        for name in predicting_tokens:
            network = task.network(name)
            untrained = task.with_weights(network, random_weights(network, np.random.default_rng(0)))
            for length in {lengths[len(lengths) // 2], lengths[-1]} - {0}:
                require_no_leak(name, untrained, length)
        networks = [model for name in config.network_names for model in train_network(task, name, execution)]
    return networks, host_facts


def evaluate(
    task: Task[Any], models: Sequence[RunModel], host_facts: dict[str, int]
) -> tuple[NetworkResults, dict[str, list[Any]]]:
    """Audits, scores and compares the models. Returns the results, and by split each model's `Scored`."""
    config, scored, comparisons = task.config, dict[str, list[Scored]](), list[Comparison]()
    models = sorted(models, key=lambda model: config.model_names.index(model.name))
    with stage("audits"):
        audits = list(_audits(task, models)) if config.audits else []
    for split, held_out in task.splits.items():
        with stage(f"scores on {split}"):
            scored[split] = [task.score(model, held_out) for model in models]
        with stage("bootstrap"):
            comparisons += _comparisons(task, scored[split], held_out)

    facts = task.text.facts | {"seed_group": max(model.group for model in models)} | host_facts | task.facts
    no_tree = Tree(np.zeros(task.vocabulary.contexts, np.int32), 0)
    run_context = RunContext(config, task.text.tokenizer, task.vocabulary, no_tree, facts)
    every = [seed for split in scored.values() for seed in split]
    results = NetworkResults(
        basis=run_context,
        event_scores=_event_scores(task, run_context, scored),
        checks={"scores_finite": all(np.isfinite(seed.nll).all() for seed in every)},
        notes=[*task.notes(), *_notes(task, models)],
        models={model.full_name: task.stored(run_context, model) for model in models},
        curves={model.full_name: model.curve for model in models if model.curve},
        comparisons=comparisons,
        audits=audits,
        runs=[seed.run for seed in every],
    )
    return results, scored


def _comparisons(task: Task[Any], scored: Sequence[Scored], held_out: Any) -> Iterator[Comparison]:
    """Compares each model with those after it."""
    by_name = {name: list(seeds) for name, seeds in groupby(scored, lambda seed: seed.model.name)}
    for (name, ours), (rival, theirs) in combinations(by_name.items(), 2):
        for measure, bounds in task.leads(ours, theirs, held_out).items():
            over_seeds = math.nan, math.nan
            if sign := task.SIGNS.get(measure):
                merits = (
                    {seed.model.seed: sign * getattr(seed.run, measure) for seed in side}
                    for side in (ours, theirs)
                )
                over_seeds = paired.over_seeds(*merits)[1:]
            labels = {"model": name, "against": rival, "split": held_out.split, "measure": measure}
            yield Comparison.of(bounds, over_seeds, **labels)


def _event_scores(task: Task[Any], run_context: RunContext, scored: dict[str, list[Scored]]) -> EventScores:
    """Packs every token's scores. A control stands for the run only if it has no other model."""
    config = task.config
    eligible = {*config.model_names} - {*config.controls} or config.controls
    models = [
        Model(model.name, {"model": model.name}, model.name, model.name in eligible, model.seed)
        for model in (seed.model for seed in scored["dev"])
    ]
    held_out = task.splits
    splits = {split: task.split_scores(run_context, held_out[split], scored[split]) for split in held_out}
    by_byte = {
        split: found for split in held_out if (found := task.scores_by_byte(held_out[split], scored[split]))
    }
    return EventScores(models, splits, by_byte=by_byte)


def _audits(task: Task[Any], models: Sequence[RunModel]) -> Iterator[Audit]:
    """Audits each network. A control counts as one more audit of the tree with its seed."""
    config, intact = task.config, dict[tuple[str, int | None], float]()
    for model in (model for model in models if model.name in config.network_names):
        name, seed = model.name, model.seed
        if name not in config.controls:
            for audit, nll in task.audit(model.model):
                yield Audit(name, seed, audit, nll, nll - intact.setdefault((name, seed), nll))
        elif ("tree", seed) in intact:
            nll = model.model.mean_nll(task.sample.inputs)
            yield Audit("tree", seed, name, nll, nll - intact["tree", seed])


def _notes(task: Task[Any], models: Sequence[RunModel]) -> Iterator[str]:
    config = task.config
    sizes = {model.name: model.model.parameters for model in models if model.name in config.network_names}
    for name, size in sizes.items():
        wanted = sizes.get("tree", size) if config.init_from else count_parameters(task.network("tree"))
        if abs(size / wanted - 1) > _SIZE_TOLERANCE:
            yield f"{name} has {size:,} parameters, and tree {wanted:,}. Compare with care."
    if config.tree != "information" and "path" not in (config.embedding, config.output_layer):
        yield "`tree` has no effect on this run. It serves `embedding=path` and `output_layer=path`."
    if config.audits and "tree" in sizes and not sizes.keys() & config.controls:
        yield f"To see what the upper levels earn in training, add {','.join(config.controls)} to `models`."
