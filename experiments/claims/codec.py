"""The claims about the codec, all judged on dev.

One holds if all its comparisons have intervals above zero. With one seed there are no intervals, and the
means must be above zero.
"""

from collections.abc import Iterator
from statistics import fmean

from treeheap_jax.experiments.codec import Baseline, CodecRun
from treeheap_jax.experiments.codec_comparisons import Comparison

from ..output.tables import Claim, Figures
from ..output.wording import Lead, number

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
        rises = {
            label: fmean(run.dev_depth_rise for run in runs if run.arm == f"evidence_{label}")
            for label in ("multiscale", "fold")
        }
        yield Claim.stated(state, "multiscale_smooths", rises["multiscale"] < rises["fold"], rises)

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
        return (
            f"On {split}, from one level of READ to the next, the NLL of `evidence_multiscale` rises by "
            f"{number(figures['multiscale'], 4)} in all, and that of `evidence_fold` by "
            f"{number(figures['fold'], 4)}. The claim needs the first to be smaller."
        )
    (rival, where), lead = _RIVALS[name], Lead.of(figures)
    interval = (
        ", and an interval over seeds that excludes zero."
        if lead.has_interval
        else ". One seed gives no interval."
    )
    order = " in the learned order" if name == "learned_topology" else ""
    return (
        f"On {split}, the NLL of `{figures['arm']}` at d = {figures['dim']}{order} is {lead.than(rival)}. "
        f"The claim needs it lower {where}{interval}"
    )


def _claim(name: str, rows: list[Comparison], also: bool = True) -> Iterator[Claim]:
    """The claim, judged on its weakest comparison, or nothing if the run has none."""
    if not rows:
        return
    weakest = min(rows, key=_least_lead)
    figures = {"arm": weakest.arm, "dim": weakest.dim, "seeds": weakest.seeds, "mean": weakest.mean}
    if weakest.seeds > 1:
        figures |= {"low": weakest.low, "high": weakest.high}
    yield Claim.stated(state, name, also and _least_lead(weakest) > 0, figures)


def _least_lead(row: Comparison) -> float:
    return row.low if row.seeds > 1 else row.mean
