"""Whether an occurrence's own neighbours help: on sealed if it was opened, and for the weakest codec."""

from collections.abc import Iterator

from treeheap_jax.experiments import OccurrenceResults
from treeheap_jax.experiments.codec.occurrence import RIVALS

from ..output.tables import Claim, Figures
from ..output.wording import Lead

_CLAIMS = {f"beats_{rival}": rival for rival in RIVALS}


def judge(results: OccurrenceResults) -> Iterator[Claim]:
    split = results.comparisons[-1].split
    for name, rival in _CLAIMS.items():
        rows = [row for row in results.comparisons if (row.against, row.split) == (rival, split)]
        weakest = min(rows, key=lambda row: row.low)
        figures = {"split": split, "mean": weakest.mean, "low": weakest.low, "high": weakest.high}
        yield Claim.stated(state, name, weakest.low > 0, figures)


def state(name: str, figures: Figures) -> str:
    found = Lead.of(figures).than(f"that of `{_CLAIMS[name]}`")
    return (
        f"On {figures['split']}, the NLL of `occurrence` is {found}. "
        "The claim needs it lower for every codec, with an interval that excludes zero."
    )
