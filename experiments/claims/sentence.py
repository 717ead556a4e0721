"""How the sentence model stands against its rivals and its controls: on sealed, if it was opened."""

import math
from collections.abc import Iterator, Sequence

from treeheap_jax.experiments.networks.sentence_comparisons import Comparison

from ..output.tables import Claim, Figures, State
from ..output.wording import Lead, number

_CLAIMS = {
    "beats_transformer": ("tree", "transformer"),
    "beats_kneser_ney": ("tree", "kneser_ney"),
    "beats_chain": ("tree", "chain"),
    "chain_adds": ("tree_chain", "tree"),
    "upper_levels_earn": ("tree", "nearest_leaves"),
    "cell_earns": ("tree", "mean_fold"),
}


def judge(comparisons: Sequence[Comparison]) -> Iterator[Claim]:
    last = {(row.model, row.against): row for row in comparisons if row.measure == "nll"}
    return (claim_of(state, name, last[pair]) for name, pair in _CLAIMS.items() if pair in last)


def state(name: str, figures: Figures) -> str:
    return state_lead(*_CLAIMS[name], "NLL", figures)


def claim_of(state: State, name: str, row: Comparison) -> Claim:
    """It holds if both intervals are above zero, fails if both are below, and is otherwise unsettled.

    With a single seed there is only the interval by line.
    """
    figures = {"split": row.split, "mean": row.mean, "low": row.low, "high": row.high}
    if not math.isnan(row.seeds_low):
        figures["seeds_low"] = row.seeds_low
    holds, fails = row.low > 0 and not row.seeds_low <= 0, row.high <= 0 and not row.seeds_high > 0
    return Claim.stated(state, name, holds, figures, unsettled=not (holds or fails))


def state_lead(model: str, rival: str, measure: str, figures: Figures) -> str:
    better, decimals = ("lower", 3) if measure == "NLL" else ("higher", 2)
    found = Lead.of(figures).than(f"that of `{rival}`", better, decimals)
    measured = f"On {figures['split']}, the {measure} of `{model}` is {found}."
    if "seeds_low" not in figures:
        return f"{measured} The claim needs it {better}, with an interval that excludes zero."
    return (
        f"{measured} Over the seeds, the interval of its lead starts at "
        f"{number(figures['seeds_low'], decimals)}. The claim needs it {better}, with both intervals "
        "excluding zero."
    )
