"""The published claims about the posterior, as far as the run has their scales and contexts."""

from collections.abc import Iterator

from treeheap_jax.experiments import PosteriorResults

from ..output.tables import Claim, Figures
from ..output.wording import Lead

_MARGINS = {"margin_at_16": (16, 0.02, True), "margin_at_4": (4, 0.01, False)}  # K, least, needs an interval.
_FALLS = {"entropy_falls": "entropy", "nll_falls": "NLL"}
_LEAST_FALL = 0.05


def judge(results: PosteriorResults) -> Iterator[Claim]:
    yield Claim.stated(state, "beats_prior", results.gain > 0, {"gain": results.gain})

    margins = {row.bins: row for row in results.margins if (row.contexts, row.unit) == (4, "line")}
    for name, (bins, least, needs_interval) in _MARGINS.items():
        if row := margins.get(bins):
            holds = row.mean >= least and (row.low > 0 or not needs_interval)
            yield Claim.stated(state, name, holds, {"mean": row.mean, "low": row.low, "high": row.high})

    by_contexts = {row.contexts: row for row in results.scores if (row.arm, row.bins) == ("learned", 16)}
    if {1, 4} <= by_contexts.keys():
        for name, measure in _FALLS.items():
            fall = getattr(by_contexts[1], measure.lower()) - getattr(by_contexts[4], measure.lower())
            yield Claim.stated(state, name, fall >= _LEAST_FALL, {"fall": fall})


def state(name: str, figures: Figures) -> str:
    if name == "beats_prior":
        found = Lead.of(figures, "gain").than("the prior's")
        return f"On dev, at the largest K and m, the learned tree's NLL is {found}. The claim needs any gain."
    if name in _FALLS:
        found = Lead.of(figures, "fall").than("with m = 1")
        return (
            f"On dev, at K = 16, the {_FALLS[name]} with m = 4 is {found}. "
            f"The claim needs it at least {_LEAST_FALL} lower."
        )
    bins, least, needs_interval = _MARGINS[name]
    found = Lead.of(figures).than("that of random trees")
    return (
        f"On dev, at K = {bins}, m = 4, the learned tree's NLL is {found}. "
        f"The claim needs it at least {least} lower"
        + (", with an interval that excludes zero." if needs_interval else ".")
    )
