"""The readers' NLL and their reliability diagrams, on the last split that was scored."""

from matplotlib.figure import Figure

from . import plots
from .plots import Tables

FEWEST_SHOWN = 20  # Events in a bin of a reliability diagram.


def figures(tables: Tables) -> dict[str, Figure]:
    rows, points = tables["readers"], tables["reliability"]
    split = rows.split.iloc[-1]
    rows = rows[rows.split == split]
    widest = rows.loc[rows.groupby(["reader", "tree"], sort=False).contexts.idxmax()]
    points = points[(points.split == split) & (points.events >= FEWEST_SHOWN)]

    names = widest.reader.unique().tolist()
    diagram, panels = plots.panels([f"{name}, on {split}" for name in names], "confidence", "top-1")
    for name, tree, m in zip(widest.reader, widest.tree, widest.contexts, strict=True):
        own = points[(points.reader == name) & (points.tree == tree) & (points.contexts == m)]
        plots.curve(panels[names.index(name)], own, "confidence", "top1", label=f"{tree}, {m} contexts")
    for axes in panels:
        axes.plot([0, 1], [0, 1], color="grey", linestyle=":")
        axes.legend(fontsize=8, loc="upper left")

    nlls = widest.nll.set_axis(widest.reader + " (" + widest.tree + ")")
    ladder = plots.bars(f"NLL on {split}, with each reader's most contexts", nlls)
    return {"readers": ladder, "reliability": diagram}
