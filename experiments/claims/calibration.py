"""The claims about the readers, on each split that was scored."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from treeheap_jax.evaluation.paired import Comparison
from treeheap_jax.experiments import CalibrationResults
from treeheap_jax.readers.base import READERS
from treeheap_jax.readers.definitions import BASELINE, CONTROL_TREES

from ..output.tables import Claim, Figures
from ..output.wording import Lead


class _Target(NamedTuple):
    """A reader's NLL is at least `least` below its rival's, with an interval above zero."""

    reader: str
    against: str
    than: str  # The rival, in words.
    least: float = 0.0
    control: str | None = None  # What the rival has in place of a tree.


_TARGETS = {
    "backoff_beats_temperature": _Target("backoff", "temperature", "that of the best `temperature`", 1.3),
    "backoff_uses_four": _Target("backoff", "backoff", "with m = 2"),
    "chain_beats_kneser_ney": _Target("chain", "kneser_ney", "that of the best `kneser_ney`", 0.05),
    "chain_needs_tree": _Target("chain", "chain", "on a random tree", control="random"),
    "chain_needs_hierarchy": _Target("chain", "chain", "on flat word classes", control="flat"),
}


def judge(results: CalibrationResults) -> Iterator[Claim]:
    for split in results.scores:
        rows = [row for row in results.comparisons if row.split == split and _is_judged(row)]
        yield from _remedies(split, rows)
        by_pair = {
            (row.reader, row.against, row.against_tree if row.against_tree in CONTROL_TREES else None): row
            for row in rows
            if row.measure == "nll"
        }
        for name, target in _TARGETS.items():
            if row := by_pair.get((target.reader, target.against, target.control)):
                figures = {"mean": row.mean, "low": row.low, "high": row.high}
                yield Claim.stated(
                    state, f"{name}_{split}", row.mean >= target.least and row.low > 0, figures
                )


def state(name: str, figures: Figures) -> str:
    name, _, split = name.rpartition("_")
    if name.endswith("_succeeds"):
        nll = Lead.of(figures, "nll").than(f"that of `{BASELINE}`")
        top1 = Lead.of(figures, "top1").than("the latter's", "higher")
        ece = Lead.of(figures, "ece").than("the latter's")
        return (
            f"On {split}, at m = 4, the NLL of `{name.removesuffix('_succeeds')}` is {nll}. Its top-1 is "
            f"{top1}, and its ECE {ece}. The claim needs a lower NLL, a higher top-1 and a lower ECE."
        )
    target = _TARGETS[name]
    contexts = "" if target.reader == "chain" else " at m = 4"
    least = f"at least {target.least} " if target.least else ""
    return (
        f"On {split}, the NLL of `{target.reader}`{contexts} is {Lead.of(figures).than(target.than)}. "
        f"The claim needs it {least}lower, with an interval that excludes zero."
    )


def _is_judged(row: Comparison) -> bool:
    """The claims are about `chain`, and about the other readers at m = 4, each on its learned tree."""
    return (row.contexts == 4 or row.reader == "chain") and row.tree not in ("uncompressed", *CONTROL_TREES)


def _remedies(split: str, rows: list[Comparison]) -> Iterator[Claim]:
    gains: dict[str, dict[str, float]] = defaultdict(dict)
    for row in rows:
        if READERS[row.reader].remedy and row.against == BASELINE and row.measure != "entropy":
            gains[row.reader][row.measure] = row.mean
    gains.pop("naive", None)  # It is what the remedies remedy.
    for remedy, by_measure in gains.items():
        yield Claim.stated(state, f"{remedy}_succeeds_{split}", min(by_measure.values()) > 0, by_measure)
