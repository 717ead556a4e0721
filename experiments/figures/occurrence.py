"""The dev NLL by the weight of an occurrence's left neighbours."""

from matplotlib.figure import Figure

from . import plots
from .plots import Tables

_MOST_PANELS = 12


def figures(tables: Tables) -> dict[str, Figure]:
    weights = tables["weights"]
    names = weights.codec.unique().tolist()[:_MOST_PANELS]
    figure, panels = plots.panels(names, "weight of the left neighbours", "dev NLL of the right neighbours")
    for axes, name in zip(panels, names, strict=True):
        rows = weights[weights.codec == name]
        for arm, own in rows.groupby("arm", sort=False):
            plots.curve(axes, own, "weight", "nll", label=arm)
        axes.axhline(rows.nll.iloc[0], color="grey", linestyle=":", label="type")
        axes.title.set_fontsize(9)
    panels[0].legend()
    return {"weights": figure}
