"""Words and draws what a sweep found: the best trial on dev against the next best, and scores by axis."""

from collections.abc import Mapping, Sequence

import pandas as pd
from matplotlib.axes import Axes

from treeheap_jax.experiments.comparisons import MEASURES, sign_of
from treeheap_jax.storage.results import Row
from treeheap_jax.storage.runs import FinishedRun

from .. import catalog
from ..experiment import Presentation
from ..explanations import Explanations
from ..findings import Answer, lowest
from ..output import terminal
from ..output.rows import select
from ..output.wording import Lead, counted, listed, number
from ..plotting import plots
from ..plotting.drawing import Drawing
from ..plotting.plots import Tables

_MOST_SETS = 3
_LABEL_CHARACTERS = 24
_MOST_TRIALS = 30
_BARS = (
    "A bar is the 95% interval of a trial's difference from the best one, from resampling the dev lines. If "
    "it reaches the best score, the two cannot be told apart."
)
_EVENT_SETS = " Trials of different event sets scored different tokens, and cannot be compared."
_DIFFERENT_TEXTS = (
    "The trials of this sweep read different texts. The text named here is that of one of them."
)


def _axes(table: Row | pd.DataFrame) -> list[str]:
    """Returns the swept flags, which are the columns before `trial`."""
    columns = list(table)
    return columns[: columns.index("trial")]


def answer(run: FinishedRun) -> Answer:
    trials, swept = run.results["tables"]["trials"], catalog.presentation(run.results["flags"]["command"])
    axes, winners = _axes(trials[0]), select(trials, best=True)
    finished = select(trials, status="finished")
    ranked = [row for row in finished if row["mean"] is not None]
    sentences = [_about_set(best, ranked, axes, len(winners) > 1) for best in winners[:_MOST_SETS]]
    if len(winners) > 1:
        sentences.insert(0, f"The trials scored {len(winners)} sets of events, whose scores do not compare.")
    if finished and not winners:
        sentences += run.results["notes"]
    helps = {axis: text for axis, text in swept.flag_help().items() if axis in axes}
    details = [f"`--{axis}`: {helps[axis]}" for axis in axes if axis in helps]
    if len(ranked) > 1:
        details.insert(
            0, "The best is chosen on the events that score it, so its score is slightly optimistic."
        )
    return Answer(
        question=f"Which {listed(f'`--{axis}`' for axis in axes)} {'is' if len(axes) == 1 else 'are'} best "
        f"for {swept.task}?",
        verdict=_verdict(winners, finished, axes),
        finding=" ".join([f"{len(finished)} of {counted(len(trials), 'trial')} finished.", *sentences]),
        details=details,
        warnings=[_DIFFERENT_TEXTS] * any("corpus" in axis for axis in axes),
        columns={axis: f"the value of `--{axis}`" for axis in axes}
        | {f"--{axis}": text.removesuffix(".") for axis, text in helps.items()},
        main=_ranking(ranked, axes),
        headline={"trials": {"best": True}},
    )


def _measure(trial: Row) -> str:
    return trial.get("measure", "nll")  # Release 0.2.0 ranked by NLL alone.


def _loss(trial: Row) -> float:
    return -sign_of(_measure(trial)) * trial[_measure(trial)]


def _verdict(winners: Sequence[Row], finished: Sequence[Row], axes: Sequence[str]) -> str:
    if not winners:
        return "This sweep cannot tell." if finished else "Every trial failed."
    if len(winners) > 1:
        return ""
    (best,) = winners
    is_close = any(
        Lead.of(row).includes_zero or Lead.of(row, "seed_mean", "seed_low", "seed_high").includes_zero
        for row in select(finished, best=False)
    )
    twins = [row for row in finished if row.get("same_as") == best["trial"]]
    deciding = [axis for axis in axes if all(row[axis] == best[axis] for row in twins)] or axes
    verdict = _setting(best, deciding) + (", but not clearly." if is_close else ".")
    return verdict + f" {counted(len(twins), 'other trial')} gave the very same scores." * bool(twins)


def _ranking(ranked: Sequence[Row], axes: Sequence[str]) -> list[Row]:
    """Lists the trials from the best down, without the columns that tell no two apart."""
    if not ranked:
        return []
    always = "model", _measure(ranked[0])
    shown = [
        key
        for key in ("event_set", *always, "mean", "low", "high", "seed_mean", "seed_low", "seed_high")
        if key in always or len({row[key] for row in ranked}) > 1
    ]
    return [
        {f"--{axis}": str(row[axis]) for axis in axes} | {key: row[key] for key in shown}
        for row in sorted(ranked, key=lambda row: (row["event_set"], _loss(row)))
    ]


def _about_set(best: Row, ranked: Sequence[Row], axes: Sequence[str], is_one_of_several: bool) -> str:
    measure = _measure(best)
    which = f"In set {best['event_set']}, with {_setting(best, axes)}" if is_one_of_several else "In the best"
    found = f"{which}, the {MEASURES[measure]} of `{best['model']}` is {number(best[measure])}."
    others = select(ranked, event_set=best["event_set"], best=False)
    if not others:
        return found
    second = lowest(others, _loss)
    lead = Lead.of(second).reversed().than(f"with the next best, {_setting(second, axes)}", _better(measure))
    found += f" That is {lead}."
    if second["seed_low"] is not None:
        by_seed = Lead.of(second, "seed_mean", "seed_low", "seed_high").reversed()
        found += f" Over the seeds, its setting's lead is {by_seed.figures()}."
    return found


def _setting(trial: Row, axes: Sequence[str]) -> str:
    return "`" + " ".join(f"--{axis}={trial[axis]}" for axis in axes) + "`"


def figures(tables: Tables) -> dict[str, Drawing]:
    trials = tables["trials"]
    names = _axes(trials)
    measure = _measure(trials.iloc[0].to_dict())
    ranked = trials[trials["mean"].notna()]
    if not len(ranked):
        return {}
    ranked = ranked.assign(value=ranked[measure], loss=-sign_of(measure) * ranked[measure])
    ranked = ranked.astype({"event_set": int})
    return {"trials": _ranked(ranked, names, measure)} | {
        f"by_{name}": _along(ranked, name, names, measure) for name in names
    }


def _ranked(trials: pd.DataFrame, names: list[str], measure: str) -> Drawing:
    """Draws the best trials, with some from every event set."""
    several_sets = trials.event_set.nunique() > 1
    trials = trials.assign(place=trials.groupby("event_set").loss.rank(method="first"))
    shown = trials.nsmallest(_MOST_TRIALS, "place").sort_values(["event_set", "place"])
    below, above = _reach_of_bars(shown, measure)
    rows = [
        {
            "label": _label(row, names + ["event_set"] * several_sets),
            "value": row["value"],
            "low": low,
            "high": high,
        }
        for row, low, high in zip(
            shown.to_dict("records"), shown.value - below, shown.value + above, strict=True
        )
    ]
    which = f"The best {len(shown)} of the" if len(shown) < len(trials) else "The"
    caption = f"{which} sweep's {counted(len(trials), 'ranked trial')}, the best first."
    caption += f" {plots.NLL}" * (measure == "nll") + f" {_BARS}" + _EVENT_SETS * several_sets
    return plots.dots(rows, f"{_axis_label(measure)} ({_better(measure)} is better)", caption)


def _axis_label(measure: str) -> str:
    return f"{MEASURES[measure]} on dev" + ", nats" * (measure == "nll")


def _better(measure: str) -> str:
    return "higher" if sign_of(measure) > 0 else "lower"


def _reach_of_bars(trials: pd.DataFrame, measure: str) -> list[pd.Series]:
    """Returns how far each interval reaches below and above its trial's score."""
    ends = ("low", "high")[:: sign_of(measure)]
    return [(trials[end].astype(float) - trials["mean"]).abs() for end in ends]


def _label(trial: Mapping[str, object], names: list[str]) -> str:
    return ", ".join(f"{name} = {_short(trial[name])}" for name in names)


def _along(trials: pd.DataFrame, name: str, names: list[str], measure: str) -> Drawing:
    """Draws a line for each setting of the other axes. Of too many, it draws those nearest the best."""
    figure, (axes,) = plots.panels([f"The sweep along {name}"], name, _axis_label(measure))
    # No line may join trials that scored different events.
    others = [other for other in names if other != name] + ["event_set"] * (trials.event_set.nunique() > 1)
    lines = [rows for _, rows in trials.groupby(others, sort=False)] if others else [trials]
    shown = sorted(lines, key=lambda rows: rows.loss.min())[: len(plots.COLOURS)]
    places = _set_ticks(axes, trials[name])
    for index, rows in enumerate(rows for rows in lines if any(rows is kept for kept in shown)):
        rows = rows.assign(place=rows[name].map(places)).sort_values("place")
        label = _label(rows.to_dict("records")[0], others)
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


PRESENTATION = Presentation(
    answer=answer,
    figures=figures,
    explanations=Explanations.read(__file__, "sweep.toml"),
    scoring=lambda results, split: "",
)
