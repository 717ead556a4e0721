"""The pyramid by depth, retrieval and reconstruction, and the top of the tree."""

from matplotlib.figure import Figure

from . import plots, tree
from .plots import Tables

_BY_DEPTH = {
    "gain": "Gain in gold log probability",
    "detail_energy": "Detail energy",
    "cross_entropy": "Held-out cross-entropy",
}


def figures(tables: Tables) -> dict[str, Figure]:
    retrieved, rebuilt = tables["retrieval"], tables["reconstruction"]
    by_depth, panels = plots.panels(list(_BY_DEPTH.values()), "depth")
    retrieval, (ranks, divergences) = plots.panels(["Retrieval", "Top-k reconstruction"])
    for colour, (arm, rows) in zip(plots.COLOURS, tables["depths"].groupby("arm", sort=False), strict=False):
        for axes, key in zip(panels, _BY_DEPTH, strict=True):
            plots.curve(axes, rows, "depth", key, label=arm, color=colour)
            axes.scatter(rows.depth, rows[key].astype(float), s=10, color=colour, alpha=0.4)
            axes.set_xticks(rows.depth.unique())
        plots.curve(ranks, retrieved[retrieved.arm == arm], "bins", "mrr", label=arm)
        plots.curve(divergences, rebuilt[rebuilt.arm == arm], "k", "js")
    plots.doubling_axis(ranks, retrieved.bins.tolist())
    ranks.set(xlabel="bins K", ylabel="mean reciprocal rank")
    divergences.set(xlabel="splits kept", ylabel="Jensen-Shannon divergence")
    panels[0].legend()
    ranks.legend()
    return {"depths": by_depth, "retrieval": retrieval, "tree": tree.draw(tables["leaves"])}
