"""`pyramid`: measures retrieval, the mass pyramid and the coarse-to-fine recursion, against two controls."""

import dataclasses
import math
from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from treeheap_jax.experiments import PyramidConfig, PyramidResults, run_pyramid
from treeheap_jax.experiments.results import RunContext
from treeheap_jax.models.stored import Saved
from treeheap_jax.storage.runs import FinishedRun

from ..explanations import Explanations
from ..findings import Answer, lowest
from ..output import terminal
from ..output.rows import distinct, mean_of, select
from ..output.tables import Claim, Figures, Output, Table, tables_of
from ..output.wording import counted, number, percent
from ..plotting import fonts, plots
from ..plotting.drawing import Drawing
from ..plotting.plots import Style, Tables
from . import posterior

_SHOWN_DEPTH = 5
_SHOWN_TOKENS = 10
_MEASURES = ("total_gain", "front_loading", "top4_js", "quadratic_r2")
_CONTROLS = {"random": "random trees", "permutation": "permutations"}
_STATEMENTS = {
    "front_loading": (
        "The share of the learned tree's gain that its first two splits give is {learned}, against {random} "
        "for random trees and {permutation} for permutations. Its total gain is {total_gain}. The claim "
        "needs a share at least 0.15 above random trees' and 0.10 above permutations', of a total gain of at "
        "least 0.10."
    ),
    "top4_reconstruction": (
        "With only four splits kept, the learned tree's Jensen-Shannon divergence from the whole is "
        "{learned}, against {random} for random trees and {permutation} for permutations. The claim needs it "
        "at least 5% lower than both, and above zero."
    ),
    "parent_predicts_child": (
        "A parent's split predicts its child's with an R² of {learned}, against {random} for random trees "
        "and {permutation} for permutations. The claim needs at least 0.10, and at least 0.02 above both."
    ),
}
_TREES = {"learned": "learned tree", "random": "random trees", "permutation": "learned leaves, shuffled"}
_BY_DEPTH = {
    "gain": ("Gain for the hidden token", "nats"),
    "detail_energy": ("Unevenness of the splits", "detail energy"),
    "cross_entropy": ("Cost of the splits on dev", "cross-entropy, nats"),
}
_BANDS = "A control's line is the mean of its trees, and its band runs from the lowest to the highest."
_WIDTH = 9.0  # In inches, as is the x axis.
_PER_LEVEL = 0.25
_TEXT_SIZE = 10


def present(results: PyramidResults, saved: Mapping[str, Saved]) -> Output:
    tables = tables_of(results) | {"leaves": _leaves(results.basis)}
    views = [
        tables["topologies"].view("topologies"),
        tables["depths"].view(
            "depths (the controls are in depths.csv)", where=lambda row: row["arm"] == "learned"
        ),
        tables["retrieval"].view(
            "retrieval (more controls are in retrieval.csv)", where=lambda row: row["replicate"] == 0
        ),
    ]
    if results.sealed:
        tables |= tables_of(results.sealed, "sealed_")
        del tables["sealed_reconstruction"]  # It does not depend on the held-out text.
        views.append(tables["sealed_topologies"].view("sealed_topologies"))
    return Output(tables, views, judge(results))


def _leaves(run_context: RunContext) -> Table:
    """Lists the top of the tree, with the most frequent tokens under each of its nodes."""
    tree, rows = run_context.tree.cut(min(run_context.tree.depth, _SHOWN_DEPTH)), []
    for leaf in range(2**tree.depth):
        ids = run_context.vocabulary.ids[np.flatnonzero(tree.leaves == leaf)]
        tokens = " ".join(run_context.tokenizer.pieces[i] for i in ids[:_SHOWN_TOKENS])
        rows.append((f"{leaf:0{tree.depth}b}", len(ids), tokens))
    return Table(("path", "contexts", "tokens"), rows)


def judge(results: PyramidResults) -> Iterator[Claim]:
    """Tests the published claims. A control's figure is the mean over its trees, undefined if any is."""
    by_arm = pd.DataFrame(results.topologies).groupby("arm", sort=False)
    means = by_arm.agg(lambda column: column.mean(skipna=False))
    front, js, r2, gain = means.front_loading, means.top4_js, means.quadratic_r2, means.total_gain["learned"]
    lead = front["learned"] - front
    is_early = lead["random"] >= 0.15 and lead["permutation"] >= 0.10 and gain >= 0.10
    yield Claim.stated(state_claim, "front_loading", is_early, {**front, "total_gain": gain})
    rebuilds = 1e-6 < js["learned"] <= 0.95 * js[[*_CONTROLS]].min(skipna=False)
    yield Claim.stated(state_claim, "top4_reconstruction", rebuilds, dict(js))
    predicts = r2["learned"] >= 0.10 and r2["learned"] >= r2[[*_CONTROLS]].max(skipna=False) + 0.02
    yield Claim.stated(state_claim, "parent_predicts_child", predicts, dict(r2))


def state_claim(name: str, figures: Figures) -> str:
    decimals = 4 if name == "top4_reconstruction" else 3
    measured = {key: number(figures.get(key), decimals) for key in ("learned", *_CONTROLS, "total_gain")}
    return _STATEMENTS[name].format(**measured)


def answer(run: FinishedRun) -> Answer:
    """Answers on dev, where the claims are judged too."""
    rows = run.results["tables"]["topologies"]
    means = {arm: {key: mean_of(rows, key, arm=arm) for key in _MEASURES} for arm in distinct(rows, "arm")}
    gain, share = ({arm: means[arm][key] for arm in means} for key in ("total_gain", "front_loading"))
    strongest = lowest(_CONTROLS, lambda arm: -share[arm])

    finding = (
        f"The learned tree's gain over the prior is {number(gain['learned'])} nat, against "
        f"{number(gain['random'])} for random trees. "
    )
    if math.isnan(share["learned"]):
        finding += "Its splits lose too much of what they gain for any share of that total to mean something."
    else:
        finding += f"Its first two splits give {percent(share['learned'])} of that total. " + (
            "The controls' shares are undefined."
            if math.isnan(share[strongest])
            else f"The highest share of a control is {percent(share[strongest])}, for {_CONTROLS[strongest]}."
        )
    if any(map(math.isnan, share.values())):
        word = "This run cannot tell."
    elif run.results["claims"]["front_loading"]["holds"]:
        word = "It seems so."
    else:
        word = "Not by the published test." if share["learned"] > share[strongest] else "It seems not."
    trees = counted(len(select(rows, arm="random")), "tree")
    return Answer(
        question="Do a learned tree's first, coarsest splits give more of its gain than other trees' do?",
        verdict=word,
        finding=finding,
        details=[f"These measures have no intervals. Each control's figure is the mean of {trees}."],
        main=[{"arm": arm} | measures for arm, measures in means.items()],
        headline={"topologies": {"arm": "learned"}, "sealed_topologies": {"arm": "learned"}},
    )


def figures(tables: Tables) -> dict[str, Drawing]:
    return {
        "depths": _depths(tables["depths"]),
        "retrieval": _retrieval(tables["retrieval"], tables["reconstruction"]),
        "tree": _tree(tables["leaves"]),
    }


def _depths(depths: pd.DataFrame) -> Drawing:
    figure, panels = plots.panels([title for title, _ in _BY_DEPTH.values()], "depth in the tree")
    for axes, (measure, (_, unit)) in zip(panels, _BY_DEPTH.items(), strict=True):
        for index, (arm, label) in enumerate(_TREES.items()):
            plots.curve(axes, depths[depths.arm == arm], "depth", measure, label=label, **plots.look(index))
        axes.set_ylabel(unit)
        plots.counting_axis(axes)
    plots.legend(figure)
    return Drawing(
        figure,
        "What each level of the tree adds. Left: how much its splits raise the log probability of a hidden "
        "token, so higher is better. Middle: how unevenly they divide a token's neighbours between their two "
        "sides, where 0 is half and half. Right: how well the splits from training predict those of the dev "
        f"lines, where lower is better. {_BANDS}",
    )


def _retrieval(retrieved: pd.DataFrame, rebuilt: pd.DataFrame) -> Drawing:
    titles = "Finding a token from its neighbours", "Keeping only the largest splits"
    figure, (ranks, divergences) = plots.panels(titles)
    for index, (arm, label) in enumerate(_TREES.items()):
        plots.curve(ranks, retrieved[retrieved.arm == arm], "bins", "mrr", label=label, **plots.look(index))
        plots.curve(divergences, rebuilt[rebuilt.arm == arm], "k", "js", **plots.look(index))
    plots.doubling_axis(ranks, retrieved.bins.tolist())
    plots.counting_axis(divergences)
    ranks.set(xlabel="groups of context tokens, K", ylabel="mean reciprocal rank")
    divergences.set(xlabel="splits kept", ylabel="Jensen-Shannon divergence")
    plots.legend(figure)
    return Drawing(
        figure,
        "Left: each token is looked for among all targets, given only the groups that its neighbours in the "
        "dev lines fall in. Higher is better, and 1 means that it always comes first. Right: how far a "
        "token's distribution over the leaves moves when all but its largest splits are made even. Lower is "
        f"better. {_BANDS}",
    )


def _tree(rows: pd.DataFrame) -> Drawing:
    """Draws the top of the context tree, with the most frequent tokens under each node."""
    figure, depth = Figure((_WIDTH, 0.28 * (len(rows) + 2))), len(rows.path.iloc[0])
    axes = figure.add_axes((0, 0, 1, 1), xlim=(-0.1, _WIDTH - 0.1), ylim=(len(rows), -2))
    axes.axis("off")
    for level in range(depth):
        span, parent, child = 2 ** (depth - level), level * _PER_LEVEL, (level + 1) * _PER_LEVEL
        for middle in np.arange(2**level) * span + (span - 1) / 2:
            low, high = middle - span / 4, middle + span / 4
            axes.plot([child, parent, parent, child], [low, low, high, high], color="grey", linewidth=1)
    left = depth * _PER_LEVEL + 0.1
    table = [("path", "tokens", "the most frequent of them"), *rows[["path", "contexts", "tokens"]].values]
    for place, (path, count, tokens) in enumerate(table, -1):
        style: Style = {"va": "center", "size": _TEXT_SIZE, "color": "black" if place >= 0 else "dimgrey"}
        words = terminal.printable(tokens.replace(" ", "   ") if place >= 0 else tokens)
        axes.text(left, place, path, **style)
        axes.text(left + 1.05, place, str(count), ha="right", **style)
        axes.text(left + 1.25, place, fonts.shortened(words, _TEXT_SIZE, _WIDTH - left - 1.5), **style)
    return Drawing(
        figure,
        "The top of the context tree, with its root on the left. Each row is one group of tokens: its path "
        "from the root, how many tokens it holds, and the most frequent of them. The mark \u2581 stands for "
        "a space, and so starts a word.",
    )


EXPERIMENT = dataclasses.replace(
    posterior.EXPERIMENT,
    name="pyramid",
    config=PyramidConfig,
    run=run_pyramid,
    present=present,
    answer=answer,
    state_claim=state_claim,
    figures=figures,
    explanations=Explanations.read(__file__, "bins.toml", "pyramid.toml"),
    measures=("nll",),
)
