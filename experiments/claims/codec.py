"""The claims about the codec, all judged on dev.

One holds if all its comparisons have intervals above zero. With one seed there are no intervals, and the
means must be above zero.
"""

from collections.abc import Iterator
from statistics import fmean

from treeheap_jax.experiments.codec import Baseline, CodecRun
from treeheap_jax.experiments.codec_comparisons import Comparison

from ..output.tables import Claim


def judge(comparisons: list[Comparison], runs: list[CodecRun], baselines: list[Baseline]) -> Iterator[Claim]:
    def between(arm: str, rival: str) -> list[Comparison]:
        return [row for row in comparisons if (row.arm, row.against) == (arm, rival)]

    largest = max((row.dim for row in comparisons), default=0)
    at_largest = [row for row in between("evidence_fold", "prior") if row.dim == largest]
    yield from _claim("beats_prior", f"at d = {largest} evidence_fold beats the prior", at_largest)
    statement = "evidence_fold beats residual_a19 at every d"
    yield from _claim("beats_residual", statement, between("evidence_fold", "residual_a19"))
    by_size = [row for row in comparisons if row.against.startswith("dim=")]
    yield from _claim("improves_with_size", "each arm improves with the size of the root", by_size)

    if multiscale := between("evidence_fold", "evidence_multiscale"):
        yield from _claim("multiscale_loses", "evidence_multiscale loses to evidence_fold", multiscale)
        rises = {
            label: fmean(run.dev_depth_rise for run in runs if run.arm == f"evidence_{label}")
            for label in ("multiscale", "fold")
        }
        statement = "On dev, the depth curve of evidence_multiscale rises less than that of evidence_fold"
        yield Claim("multiscale_smooths", statement, rises["multiscale"] < rises["fold"], rises)

    learned = [row for row in comparisons if (row.topology, row.against) == ("learned", "topology=frequency")]
    yield from _claim("learned_topology", "the learned topology beats frequency order", learned)
    statement = "compact beats evidence_fold within its parameters"
    yield from _claim("compact", statement, between("compact", "evidence_fold"))
    budgets = {row.dim: row.parameters or 0 for row in baselines if row.name == "low_rank"}
    within = all(run.parameters <= budgets[run.dim] for run in runs if run.arm == "addressed")
    statement = "addressed beats low_rank within its parameters"
    yield from _claim("addressed", statement, between("addressed", "low_rank"), within)


def _claim(name: str, statement: str, rows: list[Comparison], also: bool = True) -> Iterator[Claim]:
    """The claim, judged on its weakest comparison, or nothing if the run has none."""
    if not rows:
        return
    weakest = min(rows, key=_least_lead)
    figures = {"arm": weakest.arm, "dim": weakest.dim, "seeds": weakest.seeds, "mean": weakest.mean}
    if weakest.seeds > 1:
        figures |= {"low": weakest.low, "high": weakest.high}
    if len(rows) > 1:
        statement += ", at its weakest"
    yield Claim(name, f"On dev, {statement}", also and _least_lead(weakest) > 0, figures)


def _least_lead(row: Comparison) -> float:
    return row.low if row.seeds > 1 else row.mean
