"""How the sentence model stands against its rivals and its controls: on sealed, if it was opened."""

import math
from collections.abc import Iterator, Sequence

from treeheap_jax.experiments.sentence_comparisons import Comparison

from ..output.tables import Claim

_CLAIMS = {
    ("tree", "transformer"): ("beats_transformer", "The tree beats a Transformer of its size"),
    ("tree", "kneser_ney"): ("beats_kneser_ney", "The tree beats Kneser-Ney"),
    ("tree", "chain"): ("beats_chain", "The tree beats `chain`"),
    ("tree_chain", "tree"): ("chain_adds", "The product with `chain` beats the tree alone"),
    ("tree", "nearest_leaves"): ("upper_levels_earn", "The tree beats as many nearest leaves"),
    ("tree", "mean_fold"): ("cell_earns", "FOLD's cell beats the plain mean"),
}


def judge(comparisons: Sequence[Comparison]) -> Iterator[Claim]:
    last = {(row.model, row.against): row for row in comparisons if row.measure == "nll"}
    return (claim_of(last[pair], *claim) for pair, claim in _CLAIMS.items() if pair in last)


def claim_of(row: Comparison, name: str, statement: str) -> Claim:
    """It needs both intervals above zero, or the one by line if there is a single seed."""
    figures = {"split": row.split, "mean": row.mean, "low": row.low, "high": row.high}
    if not math.isnan(row.seeds_low):
        figures["seeds_low"] = row.seeds_low
    return Claim(name, statement, row.low > 0 and not row.seeds_low <= 0, figures)
