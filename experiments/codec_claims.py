"""Paired comparisons of codec runs over their seeds, and the claims that rest on them."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import stats

from .results import Row, distinct, mean_of, select
from .run import Run
from .sweep import Case

_RIVALS = {
    "residual_a19": ("a19",),
    "evidence_fold": ("prior", "residual_a19", "evidence_multiscale"),
    "compact": ("evidence_fold",),
    "addressed": ("low_rank",),
}


def seed_interval(differences: np.ndarray) -> Row:
    """Student's 95% interval of the mean. A bootstrap of a few seeds would be too narrow."""
    mean, seeds = differences.mean(), len(differences)
    half = stats.t.ppf(0.975, seeds - 1) * stats.sem(differences) if seeds > 1 else np.nan
    return {"seeds": seeds, "mean": mean, "low": mean - half, "high": mean + half}


def compare(runs: list[Row], baselines: list[Row]) -> list[Row]:
    """`against` is another arm, a baseline, or the same arm with one other setting. Positive is better."""

    def nlls(case: Case) -> np.ndarray:
        fixed = [row for row in select(baselines, name=case.arm) if row["dim"] in (None, case.dim)]
        return np.array([row["test_nll"] for row in fixed or select(runs, **case._asdict())])

    return [
        {"arm": case.arm, "against": against} | case._asdict() | seed_interval(nlls(rival) - nlls(case))
        for case in dict.fromkeys(Case(*(row[key] for key in Case._fields)) for row in runs)
        for against, rival in _rivals(case, sorted(distinct(runs, "dim")))
        if rival != case and len(nlls(rival))
    ]


def _rivals(case: Case, dims: list[int]) -> Iterator[tuple[str, Case]]:
    yield from ((arm, case._replace(arm=arm)) for arm in _RIVALS.get(case.arm, ()))
    yield from ((f"dim={low}", case._replace(dim=low)) for low, high in pairwise(dims) if high == case.dim)
    yield "topology=frequency", case._replace(topology="frequency")
    yield "recipe=published", case._replace(recipe="published")


def judge(run: Run, comparisons: list[Row], runs: list[Row], baselines: list[Row]) -> None:
    """A claim holds if all its comparisons have intervals above zero or, with one seed, means above zero."""

    def claim(name: str, statement: str, rows: list[Row], also: bool = True) -> None:
        if rows:
            worst = min(rows, key=lambda row: row["mean"] if row["low"] is None else row["low"])
            holds = also and (worst["mean"] if worst["low"] is None else worst["low"]) > 0
            keys = ("arm", "dim", "seeds", "mean") + ("low", "high") * (worst["seeds"] > 1)
            run.claim(
                name, statement + ", at its weakest" * (len(rows) > 1), holds, **{k: worst[k] for k in keys}
            )

    def against(rival: str, arm: str = "evidence_fold", **wanted: Any) -> list[Row]:
        return select(comparisons, arm=arm, against=rival, **wanted)

    largest = max(distinct(runs, "dim"))
    claim("beats_prior", f"At d = {largest} evidence_fold beats the prior", against("prior", dim=largest))
    claim("beats_residual", "evidence_fold beats residual_a19 at every d", against("residual_a19"))
    by_size = [row for row in comparisons if row["against"].startswith("dim=")]
    claim("improves_with_size", "Each arm improves with the size of the root", by_size)
    claim("multiscale_loses", "evidence_multiscale loses to evidence_fold", against("evidence_multiscale"))
    if against("evidence_multiscale"):
        plain, smooth = (
            mean_of(runs, "depth_rise", arm=arm) for arm in ("evidence_fold", "evidence_multiscale")
        )
        statement = "The depth curve of evidence_multiscale rises less than that of evidence_fold"
        run.claim("multiscale_smooths", statement, smooth < plain, multiscale=smooth, fold=plain)
    learned = select(comparisons, against="topology=frequency", topology="learned")
    claim("learned_topology", "The learned topology beats frequency order", learned)
    claim("compact", "compact beats evidence_fold within its parameters", against("evidence_fold", "compact"))
    within = all(
        row["parameters"] <= mean_of(baselines, "parameters", dim=row["dim"])
        for row in select(runs, arm="addressed")
    )
    statement = "addressed beats low_rank within its parameters"
    claim("addressed", statement, against("low_rank", "addressed"), within)
