"""The top of a context tree, drawn with the most frequent tokens under each node."""

import numpy as np
from matplotlib.figure import Figure

from . import terminal
from .prepare import Prepared
from .results import Row

_DEPTH = 5
_TOKENS = 10


def leaf_rows(data: Prepared) -> list[Row]:
    tree, pieces, rows = data.tree.cut(min(data.tree.depth, _DEPTH)), data.text.tokenizer.pieces, []
    for leaf in range(2**tree.depth):
        ids = data.vocabulary.ids[np.flatnonzero(tree.leaves == leaf)]
        tokens = " ".join(pieces[i] for i in ids[:_TOKENS])
        rows.append({"path": f"{leaf:0{tree.depth}b}", "contexts": len(ids), "tokens": tokens})
    return rows


def draw(rows: list[Row]) -> Figure:
    figure = Figure((11, 0.8 + 0.3 * len(rows)), layout="constrained")
    axes, depth = figure.subplots(), len(rows[0]["path"])
    for level in range(depth):
        span = 2 ** (depth - level)
        for middle in np.arange(2**level) * span + (span - 1) / 2:
            low, high = middle - span / 4, middle + span / 4
            axes.plot([level + 1, level, level, level + 1], [low, low, high, high], color="grey", linewidth=1)
    for i, row in enumerate(rows):
        words = terminal.printable(row["tokens"].replace(" ", "   "))[:125]
        axes.text(depth + 0.2, i, f"{row['path']}  ({row['contexts']})   {words}", va="center", fontsize=9)
    axes.set(
        xlim=(-0.2, 7 * depth),
        ylim=(len(rows) - 0.5, -0.5),
        title="The tree: path, (contexts), most frequent tokens. \u2581 starts a word",
    )
    axes.axis("off")
    return figure
