"""Whether an occurrence's own neighbours help: on sealed if it was opened, and for the weakest codec."""

from collections.abc import Iterator

from treeheap_jax.experiments import OccurrenceResults
from treeheap_jax.experiments.occurrence import RIVALS

from ..output.tables import Claim


def judge(results: OccurrenceResults) -> Iterator[Claim]:
    split = results.comparisons[-1].split
    for rival in RIVALS:
        rows = [row for row in results.comparisons if (row.against, row.split) == (rival, split)]
        weakest = min(rows, key=lambda row: row.low)
        figures = {"split": split, "mean": weakest.mean, "low": weakest.low, "high": weakest.high}
        yield Claim(f"beats_{rival}", f"An occurrence's own root beats `{rival}`", weakest.low > 0, figures)
