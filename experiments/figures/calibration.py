"""The readers' NLL and their reliability diagrams, on the last split that was scored."""

from matplotlib.figure import Figure

from . import plots
from .plots import Tables

_FEWEST_SHOWN = 20  # Events in a bin of a reliability diagram.


def figures(tables: Tables) -> dict[str, Figure]:
    rows, points = tables["readers"], tables["reliability"]
    split = rows.split.iloc[-1]
    rows = rows[rows.split == split]
    widest = rows.loc[rows.groupby(["reader", "tree"], sort=False).contexts.idxmax()]
    points = points[(points.split == split) & (points.events >= _FEWEST_SHOWN)]

    names = widest.reader.unique().tolist()
    diagram, panels = plots.panels([f"{name}, on {split}" for name in names], "confidence", "top-1")
    for name, tree, m in zip(widest.reader, widest.tree, widest.contexts, strict=True):
        own = points[(points.reader == name) & (points.tree == tree) & (points.contexts == m)]
        plots.curve(panels[names.index(name)], own, "confidence", "top1", label=f"{tree}, {m} contexts")
    for axes in panels:
        axes.plot([0, 1], [0, 1], color="grey", linestyle=":")
        axes.legend(fontsize=8, loc="upper left")

    ladder, (axes,) = plots.panels([f"NLL on {split}, with each reader's most contexts"], "nats")
    bars = axes.barh((widest.reader + " (" + widest.tree + ")").tolist(), widest.nll.astype(float))
    axes.bar_label(bars, fmt="%.2f", padding=2, fontsize=8)
    axes.margins(x=0.1)
    axes.invert_yaxis()
    ladder.set_figheight(1.5 + 0.25 * len(widest))
    return {"readers": ladder, "reliability": diagram}
