"""Several runs, or a sweep's trials, on one axis."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from ..output import terminal
from . import plots
from .drawing import Drawing, styled

_LABEL_WIDTH = 44  # In characters.
_LABEL_LINES = 3
_ABOVE: plots.Style = {"xytext": (0, 5), "textcoords": "offset points", "ha": "center", "fontsize": 9}


def joint(rows: Sequence[Mapping[str, Any]], measure: str, caption: str | None = None) -> Drawing:
    """A dot for each row's `value`, from the top down, with a bar from `low` to `high` if it has those.

    Each row has a `label`. `measure` names the axis, and should say which way is better.
    """
    labels = [
        textwrap.fill(terminal.printable(str(row["label"])), _LABEL_WIDTH, max_lines=_LABEL_LINES)
        for row in rows
    ]
    with styled():
        figure, (axes,) = plots.panels([""], measure)
        for place, row in enumerate(rows):
            if row.get("low") is not None and row.get("high") is not None:
                axes.plot([row["low"], row["high"]], [place, place], color=plots.COLOURS[0], marker="|")
            if row["value"] is not None:
                axes.plot(row["value"], place, color=plots.COLOURS[0], marker="o")
                axes.annotate(terminal.cell(row["value"]), (row["value"], place), **_ABOVE)
        axes.set_yticks(range(len(rows)), labels)
        axes.set_ylim(len(rows) - 0.5, -0.8)
        axes.margins(x=0.12)
        axes.locator_params("x", nbins=5)
        lines = max((label.count("\n") + 1 for label in labels), default=1)
        figure.set_size_inches(7.5, 1.0 + (0.2 + 0.14 * lines) * len(rows))
        bars = any(row.get("low") is not None for row in rows)
        usual = f"{measure}. Each dot is one run." + (" A bar is its 95% interval." if bars else "")
        return Drawing(figure, caption or usual)
