"""The posterior by scale, and its margin over random trees."""

from itertools import cycle

from matplotlib.figure import Figure

from . import plots
from .plots import Tables


def figures(tables: Tables) -> dict[str, Figure]:
    scores, margins = tables["scores"], tables["margins"]
    sizes = margins.bins.unique().tolist()
    by_scale, panels = plots.panels(["NLL of the hidden token", "Entropy of the posterior"], "bins K", "nats")
    for axes, measure in zip(panels, ("nll", "entropy"), strict=True):
        for colour, (m, rows) in zip(cycle(plots.COLOURS), scores.groupby("contexts"), strict=False):
            for arm, dashes in (("learned", "-"), ("random", ":")):
                style = {"color": colour, "linestyle": dashes, "label": f"{arm}, m = {m}"}
                plots.curve(axes, rows[rows.arm == arm], "bins", measure, **style)
        plots.doubling_axis(axes, sizes)
    panels[0].legend(fontsize=8)

    margin, (axes,) = plots.panels(["Margin over random trees, with 95% intervals by line"], "bins K", "nats")
    for m, rows in margins[margins.unit == "line"].groupby("contexts"):
        plots.curve(axes, rows, "bins", "mean", label=f"m = {m}")
        axes.fill_between(rows.bins, rows.low.astype(float), rows.high.astype(float), alpha=0.25)
    plots.doubling_axis(axes, sizes)
    axes.legend()
    return {"scales": by_scale, "margins": margin}
