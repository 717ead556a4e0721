"""The posterior by scale, its margin over random trees, and one gap as an example."""

import pandas as pd

from . import idea, plots
from .drawing import Drawing
from .plots import Tables

_GROUPS = "groups of context tokens, K"
_PANELS = {"nll": "NLL of the hidden token", "entropy": "Uncertainty (entropy) of the guess"}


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
                label = f"{trees}, {plots.counted(m, 'neighbour')}"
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
        plots.curve(axes, rows, "bins", "mean", label=plots.counted(m, "neighbour"), **plots.look(index))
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
