"""Where each design loses its NLL: on test, or on dev if the run has no test."""

import numpy as np

from . import plots
from .drawing import Drawing
from .plots import Tables

_PARTS = {"fold": "in FOLD", "read": "in READ", "capacity": "to the root's size"}


def figures(tables: Tables) -> dict[str, Drawing]:
    split, table = ("test", "parts") if tables["parts"].total.notna().all() else ("dev", "dev_parts")
    designs = tables[table].groupby(["arm", "dim", "topology", "recipe"], sort=False)[list(_PARTS)]
    means, lows, highs = designs.mean(), designs.min(), designs.max()
    figure, (axes,) = plots.panels([f"Where the {split} NLL is lost"], "nats")
    figure.set_size_inches(7, max(2.6, 1.2 + 0.8 * len(means)))
    for index, (part, where) in enumerate(_PARTS.items()):
        places = np.arange(len(means)) + 0.27 * (index - 1)
        axes.barh(places, means[part], 0.25, label=f"lost {where}")
        if tables[table].seed.nunique() > 1:
            axes.hlines(places, lows[part], highs[part], color="black", linewidth=1)
    labels = ["{}, a root of {}\n{} order, {} recipe".format(*design) for design in means.index]
    axes.set_yticks(range(len(means)), labels)
    axes.invert_yaxis()
    axes.axvline(0, color="black", linewidth=0.8)
    plots.legend(figure)
    caption = (
        "How far each codec's NLL lies above that of the full counts, in three parts that add up. FOLD's "
        "part is what a freely trained root for each token would save. READ's is what a plain matrix "
        "factorisation of the same size would save beyond that. The rest is due to the root's size. Shorter "
        f"is better, and a part may be negative.{plots.over_seeds(tables[table], 'whisker')}"
    )
    return {"parts": Drawing(figure, caption)}
