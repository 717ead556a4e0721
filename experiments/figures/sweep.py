"""A sweep's trials on one axis, and their dev scores along each of its axes."""

from collections.abc import Mapping

import pandas as pd
from matplotlib.axes import Axes

from treeheap_jax.experiments.comparisons import MEASURES, sign_of

from ..output import terminal
from . import plots, runs
from .drawing import Drawing
from .plots import Tables

_LABEL_CHARACTERS = 24
_MOST_TRIALS = 30
_BARS = (
    "A bar is the 95% interval of a trial's difference from the best one, from resampling the dev lines. If "
    "it reaches the best score, the two cannot be told apart."
)
_EVENT_SETS = " Trials of different event sets scored different tokens, and cannot be compared."


def figures(tables: Tables) -> dict[str, Drawing]:
    trials = tables["trials"]
    names = trials.columns[: trials.columns.get_loc("trial")].tolist()
    measure = trials.measure.iloc[0] if "measure" in trials else "nll"  # Release 0.2.0 ranked by NLL alone.
    ranked = trials[trials["mean"].notna()]
    if not len(ranked):
        return {}
    ranked = ranked.assign(value=ranked[measure], loss=-sign_of(measure) * ranked[measure])
    ranked = ranked.astype({"event_set": int})
    return {"trials": _ranked(ranked, names, measure)} | {
        f"by_{name}": _along(ranked, name, names, measure) for name in names
    }


def _ranked(trials: pd.DataFrame, names: list[str], measure: str) -> Drawing:
    """The best trials, which every event set has a share of."""
    several_sets = trials.event_set.nunique() > 1
    trials = trials.assign(place=trials.groupby("event_set").loss.rank(method="first"))
    shown = trials.nsmallest(_MOST_TRIALS, "place").sort_values(["event_set", "place"])
    below, above = _reach_of_bars(shown, measure)
    rows = [
        {
            "label": _setting(row, names + ["event_set"] * several_sets),
            "value": row["value"],
            "low": low,
            "high": high,
        }
        for row, low, high in zip(
            shown.to_dict("records"), shown.value - below, shown.value + above, strict=True
        )
    ]
    which = f"The best {len(shown)} of the" if len(shown) < len(trials) else "The"
    caption = f"{which} sweep's {plots.counted(len(trials), 'ranked trial')}, the best first."
    caption += f" {plots.NLL}" * (measure == "nll") + f" {_BARS}" + _EVENT_SETS * several_sets
    return runs.joint(rows, f"{_axis_label(measure)} ({_better(measure)} is better)", caption)


def _axis_label(measure: str) -> str:
    return f"{MEASURES[measure]} on dev" + ", nats" * (measure == "nll")


def _better(measure: str) -> str:
    return "higher" if sign_of(measure) > 0 else "lower"


def _reach_of_bars(trials: pd.DataFrame, measure: str) -> list[pd.Series]:
    """Returns how far each interval reaches below and above its trial's score."""
    ends = ("low", "high")[:: sign_of(measure)]
    return [(trials[end].astype(float) - trials["mean"]).abs() for end in ends]


def _setting(trial: Mapping[str, object], names: list[str]) -> str:
    return ", ".join(f"{name} = {_short(trial[name])}" for name in names)


def _along(trials: pd.DataFrame, name: str, names: list[str], measure: str) -> Drawing:
    """A line for each setting of the other axes or, if those are too many, for the ones nearest the best."""
    figure, (axes,) = plots.panels([f"The sweep along {name}"], name, _axis_label(measure))
    # No line may join trials that scored different events.
    others = [other for other in names if other != name] + ["event_set"] * (trials.event_set.nunique() > 1)
    lines = [rows for _, rows in trials.groupby(others, sort=False)] if others else [trials]
    shown = sorted(lines, key=lambda rows: rows.loss.min())[: len(plots.COLOURS)]
    places = _set_ticks(axes, trials[name])
    for index, rows in enumerate(rows for rows in lines if any(rows is kept for kept in shown)):
        rows = rows.assign(place=rows[name].map(places)).sort_values("place")
        label = _setting(rows.to_dict("records")[0], others)
        axes.errorbar(
            rows.place,
            rows.value,
            _reach_of_bars(rows, measure),
            capsize=3,
            markersize=4,
            label=label,
            **plots.look(index),
        )
    best = trials[trials.best]
    label = "the best" if trials.event_set.max() == 1 else "the best of its events"
    axes.scatter(
        best[name].map(places), best.value, s=130, facecolors="none", edgecolors="black", label=label
    )
    title = f"the best {len(shown)} of {len(lines)}" if len(shown) < len(lines) else None
    figure.set_figwidth(7.5)
    plots.legend(figure, title)
    caption = (
        f"The {MEASURES[measure]} on dev as {name} changes and the other settings stay fixed. "
        f"{_better(measure).title()} is better. {_BARS}"
    )
    return Drawing(figure, caption + _EVENT_SETS * (trials.event_set.nunique() > 1))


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
    text = f"{value:g}" if isinstance(value, float) else terminal.printable(str(value))
    return text if len(text) <= _LABEL_CHARACTERS else f"…{text[-_LABEL_CHARACTERS:]}"
