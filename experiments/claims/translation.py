"""How the tree pair stands against its rival and its control, and whether the decoders read their sources."""

from collections.abc import Iterator

from treeheap_jax.experiments import TranslationResults

from ..output.tables import Claim, Figures
from ..output.wording import number, percent
from .sentence import claim_of, state_lead

_LEAST_DAMAGE = 2.0
_LEAST_DISTINCT = 0.99
_CLAIMS = {
    "beats_transformer": ("transformer", "BLEU"),
    "beats_transformer_nll": ("transformer", "NLL"),
    "upper_levels_earn": ("nearest_leaves", "NLL"),
}


def judge(results: TranslationResults) -> Iterator[Claim]:
    """Comparisons are judged on sealed, if it was opened."""
    last = {(row.against, row.measure): row for row in results.comparisons if row.model == "tree"}
    for name, (rival, measure) in _CLAIMS.items():
        if row := last.get((rival, measure.lower())):
            yield claim_of(state, name, row)
    if damages := [row.damage for row in results.audits if row.audit == "shuffled_sources"]:
        yield Claim.stated(state, "reads_the_source", min(damages) >= _LEAST_DAMAGE, {"least": min(damages)})
    least = min(run.distinct for run in results.runs)
    yield Claim.stated(state, "outputs_distinct", least >= _LEAST_DISTINCT, {"least": least})


def state(name: str, figures: Figures) -> str:
    if name == "reads_the_source":
        return (
            f"Shuffled sources cost the least affected model {number(figures['least'])} nats a token. "
            f"The claim needs at least {_LEAST_DAMAGE:g}."
        )
    if name == "outputs_distinct":
        return (
            f"{percent(figures['least'], 1)} of the most repetitive model's translations are distinct. "
            f"The claim needs at least {_LEAST_DISTINCT:.0%}."
        )
    return state_lead("tree", *_CLAIMS[name], figures)
