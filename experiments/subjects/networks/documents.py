"""Shows where context helps in documents, for `sentence` and `evaluate` alike."""

import pandas as pd
from matplotlib.axes import Axes

from ...output.tables import Table, View
from ...plotting import plots
from ...plotting.drawing import Drawing

_BAND = (
    " On the left, a band spans any seeds. On the right it is the paired 95% interval, averaged over them."
)


def context_view(by_context: Table) -> View:
    title = "by_context: the first seed's NLL on a sample, as it may see less (more in by_context.csv)"
    columns = "model context nll above above_low above_high"
    return by_context.view(title, columns, where=lambda row: row["seed"] == by_context.rows[0]["seed"])


def draw(tables: plots.Tables) -> dict[str, Drawing]:
    """Returns the figures of those of the two tables that have rows."""
    drawn = {}
    if len(rows := tables.get("by_position", pd.DataFrame())):
        rows = rows[rows.split == rows.split.iloc[-1]]
        against = " or ".join(f"`{name}`" for name in rows.against.unique())
        drawn["by_position"] = _curves(
            rows,
            "position",
            "position in the document",
            "Above the first model",
            "Each model's NLL by where a token stands in its document. A point covers all up to the "
            f"next. Positions differ in their text too, so the right panel subtracts the NLL of {against}.",
        )
    if len(rows := tables.get("by_context", pd.DataFrame())):
        drawn["by_context"] = _curves(
            rows,
            "context",
            "tokens that it sees at once",
            "Above its whole context",
            "Each model's NLL on the same sample of tokens, as it may see less. Where a curve is "
            "flat, the model gains nothing from the further text.",
        )
    return drawn


def _curves(rows: pd.DataFrame, x: str, axis: str, difference: str, caption: str) -> Drawing:
    figure, (left, right) = plots.panels([f"NLL by {x}", difference], axis, "nats")
    for index, (model, its_rows) in enumerate(rows.groupby("model", sort=False)):
        plots.curve(left, its_rows, x, "nll", **plots.look(index), label=model)
        _with_interval(right, its_rows, x, plots.look(index))
    for axes in (left, right):
        plots.doubling_axis(axes, rows[x].tolist())
        axes.tick_params("x", labelsize=8)
    plots.legend(figure)
    return Drawing(figure, f"{caption} {plots.NLL}{_BAND}")


def _with_interval(axes: Axes, rows: pd.DataFrame, x: str, style: plots.Style) -> None:
    means = rows[["above", "above_low", "above_high"]].astype(float).groupby(rows[x]).mean()
    axes.plot(means.index, means.above, markersize=4, **style)
    axes.fill_between(means.index, means.above_low, means.above_high, color=style["color"], alpha=0.2)
