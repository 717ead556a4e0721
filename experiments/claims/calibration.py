"""The claims about the readers, on each split that was scored."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from treeheap_jax.experiments import CalibrationResults
from treeheap_jax.experiments.calibration import Comparison
from treeheap_jax.readers import READERS
from treeheap_jax.readers.definitions import BASELINE, CONTROL_TREES

from ..output.tables import Claim


class _Lead(NamedTuple):
    """A reader's NLL is at least `least` below its rival's, with an interval above zero."""

    name: str
    statement: str
    reader: str
    against: str
    least: float
    control: str | None = None  # What the rival has in place of a tree.


_LEADS = (
    _Lead(
        "backoff_beats_temperature",
        "backoff is 1.3 below the best temperature",
        "backoff",
        "temperature",
        1.3,
    ),
    _Lead("backoff_uses_four", "backoff improves from m = 2 to 4", "backoff", "backoff", 0.0),
    _Lead("chain_beats_kneser_ney", "chain is 0.05 below the best kneser_ney", "chain", "kneser_ney", 0.05),
    _Lead(
        "chain_needs_tree", "chain beats the same reader on a random tree", "chain", "chain", 0.0, "random"
    ),
    _Lead(
        "chain_needs_hierarchy", "chain beats the same reader on flat classes", "chain", "chain", 0.0, "flat"
    ),
)


def judge(results: CalibrationResults) -> Iterator[Claim]:
    for split in results.scores:
        rows = [row for row in results.comparisons if row.split == split and _is_judged(row)]
        yield from _remedies(split, rows)
        by_pair = {
            (row.reader, row.against, row.against_tree if row.against_tree in CONTROL_TREES else None): row
            for row in rows
            if row.measure == "nll"
        }
        for lead in _LEADS:
            if row := by_pair.get((lead.reader, lead.against, lead.control)):
                figures = {"mean": row.mean, "low": row.low, "high": row.high}
                holds = row.mean >= lead.least and row.low > 0
                yield Claim(f"{lead.name}_{split}", f"On {split}, {lead.statement}", holds, figures)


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
        statement = f"On {split}, at m = 4, {remedy} improves NLL, top-1 and ECE on {BASELINE}"
        yield Claim(f"{remedy}_succeeds_{split}", statement, min(by_measure.values()) > 0, by_measure)
