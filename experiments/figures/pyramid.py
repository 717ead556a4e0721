"""The pyramid by depth, retrieval and reconstruction, and the top of the tree."""

import pandas as pd

from . import plots, tree
from .drawing import Drawing
from .plots import Tables

_TREES = {"learned": "learned tree", "random": "random trees", "permutation": "learned leaves, shuffled"}
_BY_DEPTH = {
    "gain": ("Gain for the hidden token", "nats"),
    "detail_energy": ("Unevenness of the splits", "detail energy"),
    "cross_entropy": ("Cost of the splits on dev", "cross-entropy, nats"),
}
_CONTROLS = "A control's line is the mean of its trees, and its band runs from the lowest to the highest."


def figures(tables: Tables) -> dict[str, Drawing]:
    return {
        "depths": _depths(tables["depths"]),
        "retrieval": _retrieval(tables["retrieval"], tables["reconstruction"]),
        "tree": tree.draw(tables["leaves"]),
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
        f"lines, where lower is better. {_CONTROLS}",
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
        f"better. {_CONTROLS}",
    )
