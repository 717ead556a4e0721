"""`posterior`: the learned tree against random trees, the prior and a model without a tree."""

from collections.abc import Sequence

from treeheap_jax.storage.results import Row
from treeheap_jax.storage.runs import FinishedRun

from ...output.rows import mean_of, select
from ...output.wording import Lead, counted, number, percent
from ..pairing import kept_scores, paired_lead
from .base import Answer, lead_columns, lowest, verdict


def answer(run: FinishedRun) -> Answer:
    tables = run.results["tables"]
    split, prefix = ("sealed", "sealed_") if "sealed_scores" in tables else ("dev", "")
    scores = tables[f"{prefix}scores"]
    bins, m = (max(row[key] for row in select(scores, arm="learned")) for key in ("bins", "contexts"))
    own = {"arm": "learned", "bins": bins, "contexts": m}
    (uncompressed,) = select(scores, arm="uncompressed", contexts=m)
    tree = "learned tree" if run.results["flags"]["tree"] in ("spectral", "information") else "given tree"
    models = {
        tree: own,
        "random trees": own | {"arm": "random"},
        "prior": own | {"bins": 1},
        "uncompressed": own | {"arm": "uncompressed", "bins": uncompressed["bins"]},
    }
    nll = {name: mean_of(scores, "nll", **labels) for name, labels in models.items()}

    margin = {"bins": bins, "contexts": m, "unit": "line"}
    leads, kept = {"random trees": Lead.of(select(tables[f"{prefix}margins"], **margin)[0])}, kept_scores(run)
    for name in ("prior", "uncompressed"):
        pair = ("{arm}-K{bins}-m{contexts}".format(**labels) for labels in (own, models[name]))
        leads[name] = paired_lead(run, kept, next(pair), next(pair), split, nll[name] - nll[tree])

    against_prior = leads["prior"].than("the prior's")
    strongest = lowest(leads, nll.__getitem__)
    if strongest == "uncompressed":
        ending = f"It is {leads[strongest].than('that of the strongest baseline, `uncompressed`')}."
    else:
        ending = f"The strongest baseline is {'the prior' if strongest == 'prior' else 'a random tree'}."
    word = verdict(leads["random trees"], leads["prior"])
    if word == "Yes." and leads["uncompressed"].high < 0:
        word = "Yes, but less than the words themselves."
    for name, subject in ((tree, f"The {tree}"), ("uncompressed", "`uncompressed`")):
        ending += _with_fewer_neighbours(subject, scores, models[name])
    controls = len(select(scores, **models["random trees"]))
    top1 = {name: mean_of(scores, "top1", **labels) for name, labels in models.items()}
    return Answer(
        question="Does a tree that sorts words into a few groups help to guess a hidden token from its "
        "neighbours?",
        verdict=word,
        finding=f"Told only the bins of {counted(m, 'neighbour')}, out of {bins} bins, the {tree} has an NLL "
        f"of {number(nll[tree])}. That is {against_prior}, and "
        f"{leads['random trees'].than('that of random trees')}. {ending} Its first guess is right "
        f"{percent(top1[tree], 1)} of the time, the prior's {percent(top1['prior'], 1)} and a random tree's "
        f"{percent(top1['random trees'], 1)}.",
        details=[f"There {'is' if controls == 1 else 'are'} {counted(controls, 'random tree')}."],
        split=split,
        main=[
            {"model": name, "bins": labels["bins"], "nll": nll[name], "top1": top1[name]}
            | lead_columns(leads.get(name))
            for name, labels in models.items()
        ],
        headline={f"{prefix}scores": own, f"{prefix}margins": margin},
        model=f"learned-K{bins}-m{m}",
        dev_nll=mean_of(tables["scores"], "nll", **own),
    )


def _with_fewer_neighbours(subject: str, scores: Sequence[Row], labels: Row) -> str:
    """A sentence if the model with these labels would have done better on fewer, and otherwise nothing."""
    best = lowest(select(scores, arm=labels["arm"], bins=labels["bins"]), lambda row: row["nll"])
    if best["contexts"] == labels["contexts"] or best["nll"] is None:
        return ""
    return f" {subject} does better with {counted(best['contexts'], 'neighbour')}: {number(best['nll'])}."
