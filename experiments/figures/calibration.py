"""The readers' NLL and their reliability diagrams, on the last split that was scored."""

import pandas as pd
from matplotlib.axes import Axes

from . import plots
from .drawing import Drawing
from .plots import Tables

FEWEST_SHOWN = 20  # Events in a bin of a reliability diagram.
RELIABILITY_AXES = "probability of the first choice", "share that is right"
RELIABILITY = (
    "Guesses are sorted into ranges by the probability of their first choice, and each point shows how often "
    "that choice was right. On the dotted diagonal a model is right as often as it expects, and below it the "
    f"model is overconfident. Ranges with fewer than {FEWEST_SHOWN} guesses are left out."
)

_TREES = {
    "none": "no tree",
    "uncompressed": "single tokens, no groups",
    "random": "random tree",
    "flat": "flat classes, no tree",
    "spectral": "spectral tree",
    "information": "information tree",
}


def figures(tables: Tables) -> dict[str, Drawing]:
    rows, points = tables["readers"], tables["reliability"]
    split = rows.split.iloc[-1]
    rows = rows[rows.split == split]
    widest = rows.loc[rows.groupby(["reader", "tree"], sort=False).contexts.idxmax()]
    trees = widest.tree.map(lambda tree: _TREES.get(tree, "the given tree"))
    widest = widest.assign(label=trees + ", " + widest.contexts.map(lambda m: plots.counted(m, "neighbour")))
    names = widest.reader + ": " + widest.label
    ladder = Drawing(
        plots.bar_chart(f"Each reader on {split}", "NLL, nats", widest.nll, names),
        "A reader is a way to guess a hidden token from its neighbours. Each bar is one reader with one way "
        f"of grouping the tokens, given the most neighbours that it was tried with. {plots.NLL}",
    )
    return {"readers": ladder, "reliability": _reliability(widest, points, split)}


def diagonal(axes: Axes) -> None:
    axes.plot([0, 1], [0, 1], color="grey", linestyle=":", label="as often right as expected")


def _reliability(readers: pd.DataFrame, points: pd.DataFrame, split: str) -> Drawing:
    points = points[(points.split == split) & (points.events >= FEWEST_SHOWN)]
    names, labels = readers.reader.unique().tolist(), readers.label.unique().tolist()
    figure, panels = plots.panels(names, *RELIABILITY_AXES)
    for name, tree, m, label in readers[["reader", "tree", "contexts", "label"]].itertuples(index=False):
        own = points[(points.reader == name) & (points.tree == tree) & (points.contexts == m)]
        style = plots.look(labels.index(label))
        plots.curve(panels[names.index(name)], own, "confidence", "top1", label=label, **style)
    for axes in panels:
        diagonal(axes)
    plots.legend(figure)
    return Drawing(figure, f"Whether each reader's confidence can be trusted, on {split}. {RELIABILITY}")
