"""Draws the panels, curves and bars that all figures are made of."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ..output import terminal
from .drawing import Drawing, styled

Tables = Mapping[str, pd.DataFrame]
Style = dict[str, Any]  # Keywords for matplotlib.

COLOURS = matplotlib.color_sequences["tab10"]
NLL = "NLL is the negative log probability of the true token, in nats, so lower is better."

_MARKERS = "osD^vP<>Xp"
_MOST_MARKERS = 20  # On a curve.
_WIDTHS = 6.0, 8.0, 9.5  # By the number of columns. These and the next three are in inches.
_LEGEND_CHARACTER = 0.07
_LEGEND_KEY = 0.65
_LEGEND_ROW = 0.22
_LABEL_WIDTH = 44  # In characters.
_LABEL_LINES = 3
_ABOVE: Style = {"xytext": (0, 5), "textcoords": "offset points", "ha": "center", "fontsize": 9}


def panels(titles: Sequence[str], x: str = "", y: str = "", **options: Any) -> tuple[Figure, list[Axes]]:
    """Makes a figure with one panel for each title, as wide as a page of a paper or a little wider."""
    columns = 2 if len(titles) == 4 else min(len(titles), len(_WIDTHS))
    rows = -(-len(titles) // columns)
    figure = Figure((_WIDTHS[columns - 1], 3.2 * rows), layout="constrained")
    grid = list(figure.subplots(rows, columns, squeeze=False, **options).flat)
    for axes, title in zip(grid, titles, strict=False):
        dress(axes, title, x, y)
    for spare in grid[len(titles) :]:
        spare.remove()
    return figure, grid[: len(titles)]


def dress(axes: Axes, title: str, x: str = "", y: str = "") -> None:
    axes.set(title=title, xlabel=x, ylabel=y, axisbelow=True)
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)


def look(index: int) -> Style:
    """Returns a colour with a matching marker, so that curves can be told apart in grey too."""
    lap, place = divmod(index, len(COLOURS))
    return {"color": COLOURS[place], "marker": _MARKERS[place], "linestyle": ("-", "-.")[lap % 2]}


def curve(axes: Axes, rows: pd.DataFrame, x: str, y: str, **style: Any) -> None:
    """Draws a line through the mean of `y` at each value of `x`, in a band from its lowest to its highest."""
    values = rows[y].astype(float).groupby(rows[x], sort=False)
    means = values.mean()
    style.setdefault("markersize", 4)
    (line,) = axes.plot(means.index, means.to_numpy(), markevery=1 + len(means) // _MOST_MARKERS, **style)
    if len(rows) > len(means):
        # Its edge keeps a band over a single x in sight.
        axes.fill_between(means.index, values.min(), values.max(), color=line.get_color(), alpha=0.2)


def bars(axes: Axes, values: pd.Series, by: pd.Series, digits: int = 2) -> None:
    """Draws a labelled bar for the mean of each group, from the top down, with a whisker over its range."""
    groups = values.astype(float).groupby(by, sort=False).agg(["mean", "min", "max", "count"])
    axes.barh(range(len(groups)), groups["mean"], 0.7, color=COLOURS[0], alpha=0.75)
    for place, (mean, low, high, count) in enumerate(groups.itertuples(index=False)):
        if count > 1:
            axes.plot([low, high], [place, place], color="black", linewidth=1, marker="|", markersize=5)
        beside: Style = {"xytext": (4, 0), "textcoords": "offset points", "va": "center", "fontsize": 9}
        axes.annotate(f"{mean:z.{digits}f}", (max(high, 0), place), **beside)
    axes.set_yticks(range(len(groups)), groups.index)
    axes.set_ylim(len(groups) - 0.4, -0.6)
    axes.margins(x=0.15)
    axes.grid(False, axis="y")


def bar_chart(title: str, unit: str, values: pd.Series, by: pd.Series, digits: int = 2) -> Figure:
    figure, (axes,) = panels([title], unit)
    bars(axes, values, by, digits)
    figure.set_size_inches(7, 1.1 + 0.28 * by.nunique())
    return figure


def dots(rows: Sequence[Mapping[str, Any]], measure: str, caption: str) -> Drawing:
    """Draws a dot for each row's `value`, from the top down, with a bar from `low` to `high` if it has those.

    Each row has a `label`. `measure` names the axis, and should say which way is better.
    """
    labels = [
        textwrap.fill(terminal.printable(str(row["label"])), _LABEL_WIDTH, max_lines=_LABEL_LINES)
        for row in rows
    ]
    with styled():
        figure, (axes,) = panels([""], measure)
        for place, row in enumerate(rows):
            if row.get("low") is not None and row.get("high") is not None:
                axes.plot([row["low"], row["high"]], [place, place], color=COLOURS[0], marker="|")
            if row["value"] is not None:
                axes.plot(row["value"], place, color=COLOURS[0], marker="o")
                axes.annotate(terminal.cell(row["value"]), (row["value"], place), **_ABOVE)
        axes.set_yticks(range(len(rows)), labels)
        axes.set_ylim(len(rows) - 0.5, -0.8)
        axes.margins(x=0.12)
        axes.locator_params("x", nbins=5)
        lines = max((label.count("\n") + 1 for label in labels), default=1)
        figure.set_size_inches(7.5, 1.0 + (0.2 + 0.14 * lines) * len(rows))
        return Drawing(figure, caption)


def legend(figure: Figure, title: str | None = None) -> None:
    """Adds one legend for all panels. It goes below them, where it hides nothing."""
    handles: dict[str, Any] = {}
    for axes in figure.axes:
        artists, labels = axes.get_legend_handles_labels()
        handles |= zip(labels, artists, strict=True)
    if not handles:
        return
    widest = _LEGEND_KEY + _LEGEND_CHARACTER * max(map(len, handles))
    figure.set_figwidth(max(figure.get_figwidth(), widest))
    rows = -(-len(handles) // int(figure.get_figwidth() / widest))
    columns = -(-len(handles) // rows)
    figure.legend(handles.values(), handles.keys(), loc="outside lower center", ncols=columns, title=title)
    figure.set_figheight(figure.get_figheight() + _LEGEND_ROW * (rows + bool(title)))


def doubling_axis(axes: Axes, values: Sequence[int]) -> None:
    axes.set_xscale("log", base=2)
    ticks = sorted(set(values))
    ticks = ticks[:: -(-len(ticks) // 8)]
    axes.set_xticks(ticks, [str(value) for value in ticks])
    axes.minorticks_off()


def counting_axis(axes: Axes) -> None:
    """Puts ticks only at whole numbers, as epochs and depths need."""
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))


def seed_spread(rows: pd.DataFrame, mark: str = "band") -> str:
    """Returns a caption's sentence on the spread that `curve` or `bars` shows, with a space before it."""
    seeds = rows.seed.nunique()
    if seeds > 1:
        return f" Values are means of {seeds} seeds, and a {mark} runs from the lowest seed to the highest."
    return " There is one seed, so no spread is shown." if seeds else ""
