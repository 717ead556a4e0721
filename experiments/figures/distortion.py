"""Where each design loses its NLL: on test, or on dev if the run has no test."""

import numpy as np
from matplotlib.figure import Figure

from . import plots
from .plots import Tables

_PARTS = ["fold", "read", "capacity"]


def figures(tables: Tables) -> dict[str, Figure]:
    split, table = ("test", "parts") if tables["parts"].total.notna().all() else ("dev", "dev_parts")
    means = tables[table].groupby(["arm", "dim", "topology", "recipe"], sort=False)[_PARTS].mean()
    figure, (axes,) = plots.panels([f"Where the {split} NLL is lost"], "nats")
    figure.set_figheight(max(3.0, 1.5 + 0.8 * len(means)))
    for i, part in enumerate(_PARTS):
        axes.barh(np.arange(len(means)) + 0.27 * (i - 1), means[part], 0.25, label=part)
    axes.set_yticks(range(len(means)), ["{}, d = {}\n{}, {}".format(*design) for design in means.index])
    axes.invert_yaxis()
    axes.axvline(0, color="black", linewidth=0.8)
    figure.legend(loc="outside lower center", ncols=3)
    return {"parts": figure}
