"""`posterior`: guesses a masked token from the bins of its neighbours, against random trees and the prior."""

from collections.abc import Iterator, Mapping
from functools import partial
from operator import itemgetter

import pandas as pd

from treeheap_jax.experiments import PosteriorConfig, PosteriorResults, run_posterior
from treeheap_jax.models.stored import Saved
from treeheap_jax.storage.runs import FinishedRun

from ..experiment import SEVERAL_HOSTS, Experiment
from ..explanations import Explanations
from ..findings import Answer, Contest, held_out_text, kept_scores, lead_columns, lowest, paired_lead, verdict
from ..output.rows import mean_of, select
from ..output.tables import Claim, Figures, Output, tables_of
from ..output.wording import Lead, claim_needs, counted, number, percent
from ..plotting import plots
from ..plotting.drawing import Drawing
from ..plotting.plots import Tables
from . import idea

TASK = "guessing a hidden token from its neighbours' bins in a tree"

_MARGINS = {"margin_at_16": (16, 0.02, True), "margin_at_4": (4, 0.01, False)}  # K, least, needs an interval.
_FALLS = {"entropy_falls": "entropy", "nll_falls": "NLL"}
_BASELINES = {"random trees": "a random tree", "prior": "the prior", "uncompressed": "`uncompressed`"}
_LEAST_FALL = 0.05
_GROUPS = "groups of context tokens, K"
_PANELS = {"nll": "NLL of the hidden token", "entropy": "Uncertainty (entropy) of the guess"}


def present(results: PosteriorResults, saved: Mapping[str, Saved]) -> Output:
    tables, views = tables_of(results), []
    most = max(score.contexts for score in results.scores)
    for prefix in ("", "sealed_") if results.sealed_scores else ("",):
        views += [
            tables[f"{prefix}scores"].view(
                f"{prefix}scores (random trees are in {prefix}scores.csv)",
                "arm bins contexts nll entropy top1 top5 mrr ece",
                where=lambda row: row["arm"] != "random",
            ),
            tables[f"{prefix}margins"].view(
                f"{prefix}margins: random-tree NLL minus learned NLL, 95% intervals",
                where=lambda row: row["contexts"] == most,
            ),
        ]
    return Output(tables | idea.tables_of(results.example), views, judge(results))


def judge(results: PosteriorResults) -> Iterator[Claim]:
    """Tests the published claims, as far as the run has their scales and contexts."""
    yield Claim.stated(state_claim, "beats_prior", results.gain > 0, {"gain": results.gain})

    margins = {row.bins: row for row in results.margins if (row.contexts, row.unit) == (4, "line")}
    for name, (bins, least, needs_interval) in _MARGINS.items():
        if row := margins.get(bins):
            holds = row.mean >= least and (row.low > 0 or not needs_interval)
            yield Claim.stated(state_claim, name, holds, {"mean": row.mean, "low": row.low, "high": row.high})

    by_contexts = {row.contexts: row for row in results.scores if (row.arm, row.bins) == ("learned", 16)}
    if {1, 4} <= by_contexts.keys():
        for name, measure in _FALLS.items():
            fall = getattr(by_contexts[1], measure.lower()) - getattr(by_contexts[4], measure.lower())
            yield Claim.stated(state_claim, name, fall >= _LEAST_FALL, {"fall": fall})


def state_claim(name: str, figures: Figures) -> str:
    if name == "beats_prior":
        found = Lead.of(figures, "gain").than("the prior's")
        return f"On dev, at the largest K and m, the learned tree's NLL is {found}. The claim needs any gain."
    if name in _FALLS:
        found = Lead.of(figures, "fall").than("with m = 1")
        needs = claim_needs(_LEAST_FALL, interval=False)
        return f"On dev, at K = 16, the {_FALLS[name]} with m = 4 is {found}. {needs}"
    bins, least, needs_interval = _MARGINS[name]
    found = Lead.of(figures).than("that of random trees")
    needs = claim_needs(least, needs_interval)
    return f"On dev, at K = {bins}, m = 4, the learned tree's NLL is {found}. {needs}"


def answer(run: FinishedRun) -> Answer:
    tables = run.results["tables"]
    split, prefix = ("sealed", "sealed_") if "sealed_scores" in tables else ("dev", "")
    scores = tables[f"{prefix}scores"]
    bins, m = (max(row[key] for row in select(scores, arm="learned")) for key in ("bins", "contexts"))
    finest = {"arm": "learned", "bins": bins, "contexts": m}
    (uncompressed,) = select(scores, arm="uncompressed", contexts=m)
    tree = "learned tree" if run.results["flags"]["tree"] in ("spectral", "information") else "given tree"
    models = {
        tree: finest,
        "random trees": finest | {"arm": "random"},
        "prior": finest | {"bins": 1},
        "uncompressed": finest | {"arm": "uncompressed", "bins": uncompressed["bins"]},
    }
    nll = {name: mean_of(scores, "nll", **labels) for name, labels in models.items()}

    margin = {"bins": bins, "contexts": m, "unit": "line"}
    leads, kept = {"random trees": Lead.of(select(tables[f"{prefix}margins"], **margin)[0])}, kept_scores(run)
    names = {name: "{arm}-K{bins}-m{contexts}".format(**labels) for name, labels in models.items()}
    for name in ("prior", "uncompressed"):
        leads[name] = paired_lead(run, kept, names[tree], names[name], split, nll[name] - nll[tree])

    against_prior = leads["prior"].than("the prior's")
    strongest = lowest(leads, nll.__getitem__)
    contest = Contest(f"the {tree}", _BASELINES[strongest], [leads[strongest]])
    ending = f"The strongest baseline is {contest.rival}."
    if strongest == "uncompressed":
        ending = (
            f"The strongest baseline, `uncompressed`, has {number(nll[strongest])}, which is "
            f"{leads[strongest].reversed().than(f'that of the {tree}')}."
        )
    word = verdict(leads["random trees"], leads["prior"])
    if word == "Yes." and leads["uncompressed"].high < 0:
        word = "Yes, but less than the words themselves."
    details = []
    for name, subject in ((tree, f"The {tree}"), ("uncompressed", "`uncompressed`")):
        best = lowest(select(scores, arm=models[name]["arm"], bins=models[name]["bins"]), itemgetter("nll"))
        if best["contexts"] != m and best["nll"] is not None:
            fewer = counted(best["contexts"], "neighbour")
            details.append(f"{subject} does better with {fewer}: {number(best['nll'])}.")
    controls = len(select(scores, **models["random trees"]))
    top1 = {name: mean_of(scores, "top1", **labels) for name, labels in models.items()}
    return Answer(
        question="Does a tree that sorts words into a few groups help to guess a hidden token from its "
        "neighbours?",
        verdict=word,
        finding=f"Told only the bins of {counted(m, 'neighbour')}, out of {bins} bins, the {tree} has an NLL "
        f"of {number(nll[tree])}. That is {against_prior}, and "
        f"{leads['random trees'].than('that of random trees')}. {ending}",
        contest=contest,
        details=[
            f"The {tree}'s first guess is right {percent(top1[tree], 1)} of the time, the prior's "
            f"{percent(top1['prior'], 1)} and a random tree's {percent(top1['random trees'], 1)}.",
            *details,
            f"There {'is' if controls == 1 else 'are'} {counted(controls, 'random tree')}.",
        ],
        split=split,
        main=[
            {"model": name, "bins": labels["bins"], "nll": nll[name], "top1": top1[name]}
            | lead_columns(leads.get(name))
            for name, labels in models.items()
        ],
        headline={f"{prefix}scores": finest, f"{prefix}margins": margin},
        model=names[tree],
        dev_nll=mean_of(tables["scores"], "nll", **finest),
    )


def figures(tables: Tables) -> dict[str, Drawing]:
    scores = tables["scores"]
    drawn = {"scales": _scales(scores), "margins": _margins(tables["margins"])}
    if not idea.can_draw(tables):
        return drawn
    top1 = scores[scores.arm == "learned"].sort_values(["bins", "contexts"]).top1.iloc[-1]
    return {"idea": idea.of_context_tree(tables, top1)} | drawn


def _scales(scores: pd.DataFrame) -> Drawing:
    figure, panels = plots.panels(list(_PANELS.values()), _GROUPS, "nats")
    for axes, measure in zip(panels, _PANELS, strict=True):
        for index, (m, rows) in enumerate(scores.groupby("contexts")):
            for arm, trees, dashes in (("learned", "learned tree", "-"), ("random", "random trees", ":")):
                label = f"{trees}, {counted(m, 'neighbour')}"
                style = plots.look(index) | {"linestyle": dashes, "label": label}
                plots.curve(axes, rows[rows.arm == arm], "bins", measure, **style)
        plots.doubling_axis(axes, scores[scores.arm == "learned"].bins.tolist())
    plots.legend(figure)
    return Drawing(
        figure,
        "A hidden token of a dev line is guessed from the groups that its nearest neighbours fall in. From "
        f"left to right, the tree splits the tokens into more groups. {plots.NLL} Entropy is how unsure the "
        "guess is, whether or not it is right. Solid lines are the learned tree. Dotted lines are the mean "
        "of the random trees with groups of the same sizes, and a band runs from the lowest of those to the "
        "highest.",
    )


def _margins(margins: pd.DataFrame) -> Drawing:
    figure, (axes,) = plots.panels(["The learned tree's lead over random trees"], _GROUPS, "NLL saved, nats")
    axes.axhline(0, color="black", linewidth=0.8)
    for index, (m, rows) in enumerate(margins[margins.unit == "line"].groupby("contexts")):
        plots.curve(axes, rows, "bins", "mean", label=counted(m, "neighbour"), **plots.look(index))
        low, high = rows.low.astype(float), rows.high.astype(float)
        axes.fill_between(rows.bins, low, high, color=plots.look(index)["color"], alpha=0.2)
    plots.doubling_axis(axes, margins.bins.tolist())
    plots.legend(figure)
    return Drawing(
        figure,
        "The random trees' NLL on dev minus the learned tree's, as the tree splits the tokens into more "
        "groups. Higher is better, and at 0 the learned groups are worth no more than random ones. A band is "
        "the 95% interval from resampling the dev lines.",
    )


EXPERIMENT = Experiment(
    name="posterior",
    config=PosteriorConfig,
    run=run_posterior,
    present=present,
    execution_flags=SEVERAL_HOSTS,
    answer=answer,
    state_claim=state_claim,
    figures=figures,
    explanations=Explanations.read(__file__, "bins.toml", "idea.toml", "posterior.toml"),
    scoring=partial(held_out_text, only_targets=True),
    task=TASK,
    measures=("nll", "top1"),
    model_names=lambda config: ("learned", "uncompressed"),
)
