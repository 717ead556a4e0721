"""The top of a context tree, drawn with the most frequent tokens under each node."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ..output import terminal


def draw(rows: pd.DataFrame) -> Figure:
    figure = Figure((11, 0.8 + 0.3 * len(rows)), layout="constrained")
    axes, depth = figure.subplots(), len(rows.path.iloc[0])
    for level in range(depth):
        span = 2 ** (depth - level)
        for middle in np.arange(2**level) * span + (span - 1) / 2:
            low, high = middle - span / 4, middle + span / 4
            axes.plot([level + 1, level, level, level + 1], [low, low, high, high], color="grey", linewidth=1)
    for i, row in enumerate(rows.to_dict("records")):
        words = terminal.printable(row["tokens"].replace(" ", "   "))[:125]
        axes.text(depth + 0.2, i, f"{row['path']}  ({row['contexts']})   {words}", va="center", fontsize=9)
    axes.set(
        xlim=(-0.2, 7 * depth),
        ylim=(len(rows) - 0.5, -0.5),
        title="The tree: path, (contexts), most frequent tokens. \u2581 starts a word",
    )
    axes.axis("off")
    return figure
