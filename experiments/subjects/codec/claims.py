"""The claims about the codec, all judged on dev.

A claim holds if all its comparisons have intervals over the seeds above zero, and fails if any has its
interval below zero. Otherwise it is unsettled. One seed gives no interval, so a fixed margin stands in.
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import pandas as pd

from treeheap_jax.evaluation.paired import Comparison, student_interval
from treeheap_jax.experiments.codec.run import Baseline, CodecRun
from treeheap_jax.storage.results import Row

from ...output.rows import select
from ...output.tables import Claim, Figures
from ...output.wording import Lead, number

# In nats. On the default corpus, a lead's standard deviation over seeds is 0.001 to 0.005.
_ONE_SEED_MARGIN = 0.02
_RIVALS = {  # What the arm is compared with, and where it must be better.
    "beats_prior": ("the prior's", "at the largest d"),
    "beats_residual": ("that of `residual_a19`", "at every d"),
    "improves_with_size": ("with the next smaller root", "for every arm and d"),
    "multiscale_loses": ("that of `evidence_multiscale`", "at every d"),
    "learned_topology": ("in frequency order", "for every arm and d"),
    "compact": ("that of `evidence_fold`", "at every d"),
    "addressed": ("that of `low_rank`", "at every d, with no more parameters"),
}


def judge(comparisons: list[Comparison], runs: list[CodecRun], baselines: list[Baseline]) -> Iterator[Claim]:
    """Yields each claim for which the run has comparisons, judged on the weakest of them."""
    between = partial(select, comparisons)
    largest = max((row.dim for row in comparisons), default=0)
    budgets = {row.dim: row.parameters or 0 for row in baselines if row.name == "low_rank"}
    is_too_large = any(run.parameters > budgets[run.dim] for run in runs if run.arm == "addressed")
    covered: dict[str, Sequence[Row]] = {
        "beats_prior": between(arm="evidence_fold", against="prior", dim=largest),
        "beats_residual": between(arm="evidence_fold", against="residual_a19"),
        "improves_with_size": [row for row in comparisons if row.against.startswith("dim=")],
        "multiscale_loses": between(arm="evidence_fold", against="evidence_multiscale"),
        "learned_topology": between(topology="learned", against="topology=frequency"),
        "compact": between(arm="compact", against="evidence_fold"),
        "addressed": between(arm="addressed", against="low_rank"),
    }
    for name, rows in covered.items():
        if rows:
            weakest = min(rows, key=_weakness)
            labels = {key: weakest[key] for key in ("arm", "dim", "seeds")}
            yield _judged(name, Lead.of(weakest), labels, refuted=name == "addressed" and is_too_large)
            if name == "multiscale_loses":
                yield _smoothing_claim(runs)


def state_claim(name: str, figures: Figures) -> str:
    # The first release judged on test, and its statements name no split.
    split = "dev" if figures.get("statement", "On dev").startswith("On dev") else "test"
    if name == "multiscale_smooths":
        gap = f", a gap of {Lead.of(figures).figures(4)}" if "low" in figures else ""
        return (
            f"On {split}, from one level of READ to the next, the NLL of `evidence_multiscale` rises by "
            f"{number(figures['multiscale'], 4)} in all, and that of `evidence_fold` by "
            f"{number(figures['fold'], 4)}{gap}. "
            f"The claim needs the first to be smaller{_beyond_noise(figures)}"
        )
    (rival, where), lead = _RIVALS[name], Lead.of(figures)
    order = " in the learned order" if name == "learned_topology" else ""
    return (
        f"On {split}, the NLL of `{figures['arm']}` at d = {figures['dim']}{order} is {lead.than(rival)}. "
        f"The claim needs it lower {where}{_beyond_noise(figures)}"
    )


def _beyond_noise(figures: Figures) -> str:
    if "low" in figures:
        return ", with an interval over seeds that excludes zero."
    if "margin" in figures:
        return f". One seed gives no interval, and settles only a gap of more than {figures['margin']:g}."
    return ". One seed gives no interval." if "seeds" in figures else "."


def _smoothing_claim(runs: list[CodecRun]) -> Claim:
    """Compares the two arms' rises seed by seed, each averaged over its designs."""
    rises = pd.DataFrame(map(vars, runs)).groupby(["arm", "seed"]).dev_depth_rise
    means = rises.agg(lambda column: column.mean(skipna=False))
    multiscale, fold = (means[arm].to_numpy() for arm in ("evidence_multiscale", "evidence_fold"))
    figures = {"multiscale": multiscale.mean(), "fold": fold.mean(), "seeds": len(fold)}
    return _judged("multiscale_smooths", Lead(*student_interval(fold - multiscale)), figures)


def _judged(name: str, lead: Lead, labels: Figures, refuted: bool = False) -> Claim:
    noise = {"low": lead.low, "high": lead.high} if labels["seeds"] > 1 else {"margin": _ONE_SEED_MARGIN}
    figures = {**labels, "mean": lead.mean, **noise}
    may_hold, low = _weakness(figures)
    holds, fails = not refuted and low > 0, refuted or not may_hold
    return Claim.stated(state_claim, name, holds, figures, unsettled=not (holds or fails))


def _weakness(row: Figures) -> tuple[bool, float]:
    """Returns whether the true lead may be positive, and how low it may be. Refuted leads sort first."""
    mean, low, high = Lead.of(row)
    if row["seeds"] == 1:
        low, high = mean - _ONE_SEED_MARGIN, mean + _ONE_SEED_MARGIN
    return (True, -math.inf) if math.isnan(low) else (high > 0, low)
