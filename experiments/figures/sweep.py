"""For each axis of a sweep, the dev NLL along it, with each trial's interval against the best."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from . import plots
from .plots import Tables

_LABEL_CHARACTERS = 24


def figures(tables: Tables) -> dict[str, Figure]:
    trials = tables["trials"]
    names = trials.columns[: trials.columns.get_loc("trial")].tolist()
    finished = trials[trials.status == "finished"]
    return {f"by_{name}": _along(finished, name, names) for name in names if len(finished)}


def _along(trials: pd.DataFrame, name: str, names: list[str]) -> Figure:
    """A line for each setting of the other axes or, if those are too many, for the ones nearest the best."""
    figure, (axes,) = plots.panels(
        ["Dev NLL, with 95% intervals of the difference from the best"], name, "nats"
    )
    # No line may join trials that scored different events.
    others = [other for other in names if other != name] + ["event_set"] * (trials.event_set.nunique() > 1)
    lines = [rows for _, rows in trials.groupby(others, sort=False)] if others else [trials]
    shown = sorted(lines, key=lambda rows: rows.nll.min())[: len(plots.COLOURS)]
    places = _set_ticks(axes, trials[name])
    for rows in (rows for rows in lines if any(rows is kept for kept in shown)):
        rows = rows.assign(place=rows[name].map(places)).sort_values("place")
        bars = [(rows.high - rows["mean"]).astype(float).abs(), (rows["mean"] - rows.low).astype(float).abs()]
        label = ", ".join(f"{other} = {_short(rows[other].iloc[0])}" for other in others)
        axes.errorbar(rows.place, rows.nll, bars, marker="o", markersize=4, capsize=3, label=label)
    best = trials[trials.best]
    label = "the best" if trials.event_set.max() == 1 else "the best of its events"
    axes.scatter(best[name].map(places), best.nll, s=130, facecolors="none", edgecolors="black", label=label)
    title = f"the best {len(shown)} of {len(lines)}" if len(shown) < len(lines) else None
    figure.legend(fontsize=8, loc="outside right upper", title=title)
    figure.set_figwidth(8.5)
    return figure


def _set_ticks(axes: Axes, column: pd.Series) -> dict[object, float]:
    """Returns each value's place. Amounts go on a scale, a logarithmic one if they span enough."""
    values = column.unique().tolist()
    is_amount = column.dtype.kind in "if" and "seed" not in str(column.name)
    places = {value: value if is_amount else place for place, value in enumerate(values)}
    if is_amount and 0 < 8 * min(values) <= max(values):
        axes.set_xscale("log")
    ticks = sorted(values, key=places.__getitem__)[:: -(-len(values) // 12)]
    axes.set_xticks([places[value] for value in ticks], [_short(value) for value in ticks])
    axes.minorticks_off()
    return places


def _short(value: object) -> str:
    text = f"{value:g}" if isinstance(value, float) else str(value)
    return text if len(text) <= _LABEL_CHARACTERS else f"…{text[-_LABEL_CHARACTERS:]}"
