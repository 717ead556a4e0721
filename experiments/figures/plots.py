"""What all figures share."""

from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

Tables = Mapping[str, pd.DataFrame]

COLOURS = matplotlib.color_sequences["tab10"]


def panels(titles: Sequence[str], x: str = "", y: str = "", **options: Any) -> tuple[Figure, list[Axes]]:
    """A figure with one panel for each title, at most four to a row."""
    columns = min(len(titles), 4)
    rows = -(-len(titles) // columns)
    figure = Figure((max(6.5, 4.2 * columns), 3.8 * rows), layout="constrained")
    grid = list(figure.subplots(rows, columns, squeeze=False, **options).flat)
    for axes, title in zip(grid, titles, strict=False):
        axes.set(title=title, xlabel=x, ylabel=y, axisbelow=True)
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
    for spare in grid[len(titles) :]:
        spare.remove()
    return figure, grid[: len(titles)]


def curve(axes: Axes, rows: pd.DataFrame, x: str, y: str, **style: Any) -> None:
    """A line through the mean of `y` at each value of `x`."""
    means = rows[y].astype(float).groupby(rows[x], sort=False).mean()
    axes.plot(means.index, means.to_numpy(), marker="o", markersize=4, **style)


def bars(title: str, nats: pd.Series) -> Figure:
    """A labelled bar for each item, from the top down."""
    figure, (axes,) = panels([title], "nats")
    axes.bar_label(axes.barh(nats.index.tolist(), nats.astype(float)), fmt="%.2f", padding=2, fontsize=8)
    axes.margins(x=0.1)
    axes.invert_yaxis()
    figure.set_figheight(1.5 + 0.25 * len(nats))
    return figure


def doubling_axis(axes: Axes, values: Sequence[int]) -> None:
    axes.set_xscale("log", base=2)
    ticks = sorted(set(values))
    ticks = ticks[:: -(-len(ticks) // 8)]
    axes.set_xticks(ticks, [str(value) for value in ticks])
    axes.minorticks_off()
