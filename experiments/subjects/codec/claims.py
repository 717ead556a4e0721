"""The claims about the codec, all judged on dev.

A claim holds if all its comparisons have intervals over the seeds above zero, and fails if any has its
interval below zero. Otherwise it is unsettled. One seed gives no interval, so a fixed margin stands in.
"""

import math
from collections.abc import Iterator
from statistics import fmean

import numpy as np

from treeheap_jax.evaluation.paired import Comparison, student_interval
from treeheap_jax.experiments.codec.run import Baseline, CodecRun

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
    def between(arm: str, rival: str) -> list[Comparison]:
        return [row for row in comparisons if (row.arm, row.against) == (arm, rival)]

    largest = max((row.dim for row in comparisons), default=0)
    yield from _claim("beats_prior", [row for row in between("evidence_fold", "prior") if row.dim == largest])
    yield from _claim("beats_residual", between("evidence_fold", "residual_a19"))
    yield from _claim("improves_with_size", [row for row in comparisons if row.against.startswith("dim=")])

    if multiscale := between("evidence_fold", "evidence_multiscale"):
        yield from _claim("multiscale_loses", multiscale)
        yield _smoothing_claim(runs)

    learned = [row for row in comparisons if (row.topology, row.against) == ("learned", "topology=frequency")]
    yield from _claim("learned_topology", learned)
    yield from _claim("compact", between("compact", "evidence_fold"))
    budgets = {row.dim: row.parameters or 0 for row in baselines if row.name == "low_rank"}
    within = all(run.parameters <= budgets[run.dim] for run in runs if run.arm == "addressed")
    yield from _claim("addressed", between("addressed", "low_rank"), within)


def state(name: str, figures: Figures) -> str:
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


def _claim(name: str, rows: list[Comparison], also: bool = True) -> Iterator[Claim]:
    """Yields the claim, judged on its weakest comparison, or nothing if the run has none."""
    if not rows:
        return
    weakest = min(rows, key=lambda row: _weakness(Lead(row.mean, row.low, row.high), row.seeds))
    lead = Lead(weakest.mean, weakest.low, weakest.high)
    yield _judged(name, lead, weakest.seeds, {"arm": weakest.arm, "dim": weakest.dim}, also)


def _smoothing_claim(runs: list[CodecRun]) -> Claim:
    """Compares the two arms' rises seed by seed, each averaged over its designs."""
    seeds = list(dict.fromkeys(run.seed for run in runs))

    def rises(arm: str) -> np.ndarray:
        return np.array(
            [
                fmean(run.dev_depth_rise for run in runs if (run.arm, run.seed) == (arm, seed))
                for seed in seeds
            ]
        )

    multiscale, fold = rises("evidence_multiscale"), rises("evidence_fold")
    figures = {"multiscale": fmean(multiscale), "fold": fmean(fold)}
    return _judged("multiscale_smooths", Lead(*student_interval(fold - multiscale)), len(seeds), figures)


def _judged(name: str, lead: Lead, seeds: int, labels: Figures, also: bool = True) -> Claim:
    noise = {"low": lead.low, "high": lead.high} if seeds > 1 else {"margin": _ONE_SEED_MARGIN}
    figures, (low, high) = {**labels, "seeds": seeds, "mean": lead.mean, **noise}, _bounds(lead, seeds)
    holds, fails = also and low > 0, not also or high <= 0
    return Claim.stated(state, name, holds, figures, unsettled=not (holds or fails))


def _bounds(lead: Lead, seeds: int) -> tuple[float, float]:
    """Returns the range in which the true lead may lie. An undefined lead may lie anywhere."""
    low, high = lead[1:] if seeds > 1 else (lead.mean - _ONE_SEED_MARGIN, lead.mean + _ONE_SEED_MARGIN)
    return (-math.inf, math.inf) if math.isnan(low) else (low, high)


def _weakness(lead: Lead, seeds: int) -> tuple[bool, float]:
    """Sorts first the leads that refute a claim, and then by how low they may be."""
    low, high = _bounds(lead, seeds)
    return high > 0, low
