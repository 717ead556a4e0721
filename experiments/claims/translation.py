"""How the tree pair stands against its rival and its control, and whether the decoders read their sources."""

from collections.abc import Iterator

from treeheap_jax.experiments import TranslationResults

from ..output.tables import Claim
from .sentence import claim_of

_LEAST_DAMAGE = 2.0
_LEAST_DISTINCT = 0.99
_CLAIMS = {
    ("transformer", "bleu"): ("beats_transformer", "The tree beats a Transformer of its size in BLEU"),
    ("transformer", "nll"): ("beats_transformer_nll", "The tree beats a Transformer of its size in NLL"),
    ("nearest_leaves", "nll"): ("upper_levels_earn", "The tree beats as many nearest leaves in NLL"),
}


def judge(results: TranslationResults) -> Iterator[Claim]:
    """Comparisons are judged on sealed, if it was opened."""
    last = {(row.against, row.measure): row for row in results.comparisons if row.model == "tree"}
    yield from (claim_of(last[key], *claim) for key, claim in _CLAIMS.items() if key in last)
    if damages := [row.damage for row in results.audits if row.audit == "shuffled_sources"]:
        statement = f"Shuffled sources cost every model at least {_LEAST_DAMAGE:g} nats a token"
        yield Claim("reads_the_source", statement, min(damages) >= _LEAST_DAMAGE, {"least": min(damages)})
    least = min(run.distinct for run in results.runs)
    statement = f"At least {_LEAST_DISTINCT:.0%} of every model's translations are distinct"
    yield Claim("outputs_distinct", statement, least >= _LEAST_DISTINCT, {"least": least})
