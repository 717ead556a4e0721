"""Paired comparisons between runs, from the scores that each kept for its events."""

import logging
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ..errors import InputError, IntegrityError
from ..evaluation import event_scores, paired
from ..evaluation.event_scores import EventScores, SplitScores
from ..storage.digests import file_sha256
from ..storage.runs import FinishedRun, survey
from .results import Results

Run = str | Path | Results | EventScores

_PREDICTED = {"pairs": "a token's neighbours"}  # For the stored tasks whose names do not say it.


@dataclass(frozen=True)
class Difference:
    """How much better a run's model is than another's, with a 95% interval. Positive is better."""

    workdir: str
    against: str
    model: str
    against_model: str
    split: str
    measure: str  # `nll`, or `top1` where the runs rank candidates.
    unit: str  # What the interval is over: `line`, `group` (of a codec's dev pairs) or `seed`.
    value: float  # The measure itself, averaged over the seeds.
    against_value: float
    mean: float
    low: float
    high: float
    labels: dict[str, Any]
    against_labels: dict[str, Any]


def compare(
    run: Run,
    against: Run,
    *,
    model: str | None = None,
    against_model: str | None = None,
    split: str = "dev",
    resamples: int = 1000,
    seed: int = 0,
) -> list[Difference]:
    """Compares two workdirs, or the results of two experiments, on the events that both scored.

    Each run stands for its best model on dev, or for its best of the given name. A name given for `model`
    alone holds for both. There is an interval by line and, if either has several seeds, one over seeds.
    """
    names = [
        str(one) if isinstance(one, str | Path) else role
        for one, role in ((run, "run"), (against, "against"))
    ]
    own, other = (
        _chosen(one, name, wanted, split)
        for one, name, wanted in zip((run, against), names, (model, against_model or model), strict=True)
    )
    ours, theirs = own.splits[split], other.splits[split]
    if ours.sha256 != theirs.sha256:
        raise InputError(
            f"{names[0]} and {names[1]} scored different events, so they cannot be paired: "
            f"{why_events_differ(ours, theirs)}"
        )
    found = []
    for measure, sign, *sides in _measures(ours, theirs):
        by_seed = [
            {
                one.seed: float(np.average(row, weights=ours.weight))
                for one, row in zip(scores.models, side, strict=True)
            }
            for scores, side in zip((own, other), sides, strict=True)
        ]
        differences = sign * (sides[0].mean(0) - sides[1].mean(0))
        intervals = {
            ours.unit: paired.by_line(jax.random.key(seed), differences, ours.weight, ours.line, resamples)
        }
        if max(map(len, by_seed)) > 1:
            intervals["seed"] = paired.over_seeds(*by_seed[::sign])
        value, against_value = (float(np.mean(list(side.values()))) for side in by_seed)
        found += [
            Difference(
                names[0],
                names[1],
                own.models[0].name,
                other.models[0].name,
                split,
                measure,
                unit,
                value,
                against_value,
                *bounds,
                _labels(own),
                _labels(other),
            )
            for unit, bounds in intervals.items()
        ]
    return found


def why_events_differ(own: SplitScores, other: SplitScores) -> str:
    ours, theirs = own.defined_by, other.defined_by
    if ours["task"] != theirs["task"]:
        first, second = (_PREDICTED.get(task, task) for task in (ours["task"], theirs["task"]))
        return f"one predicts {first}, and the other {second}."
    differing = [name for name in ours if ours[name] != theirs.get(name)]
    causes = [
        f"their {name.removesuffix('_sha256').replace('_', ' ')} differs"
        if name.endswith("_sha256")
        else f"`{name}` is {ours[name]} and {theirs.get(name)}"
        for name in differing
    ]
    if not causes:
        return "their training text differs, and so do their targets and contexts."
    advice = ""
    if {"event_window", "event_contexts"} & set(differing):
        advice = " Give both the same `event_window` and `event_contexts`, which fix the events."
    return f"{', and '.join(causes)}.{advice}"


def stored_scores(run: FinishedRun) -> EventScores:
    """The per-event scores of a finished run, if they are as it wrote them."""
    path, experiment = run.path(event_scores.NAME), run.results["experiment"]
    if experiment == "sweep":
        raise InputError(f"{run.folder} is a sweep. Name two of the folders in its trials/.")
    digest = run.results.get("file_sha256", {}).get(event_scores.NAME)
    if digest is None:
        flagfile, workdir = (shlex.quote(str(one)) for one in (run.path("flags.txt"), run.folder))
        raise InputError(
            f"{run.folder} has no per-event scores, since the first release kept none. Rerun it to add them: "
            f"treeheap {experiment} `flagfile={flagfile}` `workdir={workdir}`"
        )
    if not path.is_file() or file_sha256(path) != digest:
        raise IntegrityError(f"{path} is missing or altered.")
    return EventScores.load(path)


def _chosen(run: Run, name: str, model: str | None, split: str) -> EventScores:
    if isinstance(run, str | Path):
        found = survey(run).finished
        if len(found) > 1:
            raise InputError(f"{run} holds several runs. Name one, such as {found[0].folder}.")
        if not all(found[0].results["checks"].values()):
            logging.getLogger(__name__).warning("%s failed a check, so its scores may be wrong.", run)
        scores = stored_scores(found[0])
    else:
        scores = run.event_scores if isinstance(run, Results) else run
    if split not in scores.splits:
        raise InputError(f"{name} has no scores on {split}. Set `split` to {' or '.join(scores.splits)}.")
    try:
        return scores.only(scores.choose(model), split)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def _measures(own: SplitScores, other: SplitScores) -> Iterator[tuple[str, int, np.ndarray, np.ndarray]]:
    """Each shared measure, 1 if higher is better or else −1, and each side's [seeds, events] values."""
    yield "nll", -1, own.nll.astype(np.float64), other.nll.astype(np.float64)
    if own.rank is not None and other.rank is not None:
        yield "top1", 1, (own.rank == 1).astype(np.float64), (other.rank == 1).astype(np.float64)


def _labels(scores: EventScores) -> dict[str, Any]:
    seeds = [model.seed for model in scores.models if model.seed is not None]
    return scores.models[0].labels | ({"seeds": seeds} if seeds else {})
