"""The top of a context tree, drawn with the most frequent tokens under each node."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ..output import terminal
from . import fonts
from .drawing import Drawing
from .plots import Style

_WIDTH = 9.0  # In inches, as is the x axis.
_PER_LEVEL = 0.25
_TEXT_SIZE = 10


def draw(rows: pd.DataFrame) -> Drawing:
    figure, depth = Figure((_WIDTH, 0.28 * (len(rows) + 2))), len(rows.path.iloc[0])
    axes = figure.add_axes((0, 0, 1, 1), xlim=(-0.1, _WIDTH - 0.1), ylim=(len(rows), -2))
    axes.axis("off")
    for level in range(depth):
        span, parent, child = 2 ** (depth - level), level * _PER_LEVEL, (level + 1) * _PER_LEVEL
        for middle in np.arange(2**level) * span + (span - 1) / 2:
            low, high = middle - span / 4, middle + span / 4
            axes.plot([child, parent, parent, child], [low, low, high, high], color="grey", linewidth=1)
    left = depth * _PER_LEVEL + 0.1
    table = [
        ("path", "tokens", "the most frequent of them"),
        *rows[["path", "contexts", "tokens"]].to_numpy(),
    ]
    for place, (path, count, tokens) in enumerate(table, -1):
        style: Style = {"va": "center", "size": _TEXT_SIZE, "color": "black" if place >= 0 else "dimgrey"}
        words = terminal.printable(tokens.replace(" ", "   ") if place >= 0 else tokens)
        axes.text(left, place, path, **style)
        axes.text(left + 1.05, place, str(count), ha="right", **style)
        axes.text(left + 1.25, place, fonts.shortened(words, _TEXT_SIZE, _WIDTH - left - 1.5), **style)
    return Drawing(
        figure,
        "The top of the context tree, with its root on the left. Each row is one group of tokens: its path "
        "from the root, how many tokens it holds, and the most frequent of them. The mark \u2581 stands for "
        "a space, and so starts a word.",
    )
