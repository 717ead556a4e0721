"""Words and draws what a sweep found: the best trial on dev against the next best, and scores by axis."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import chain

import numpy as np

from treeheap_jax.experiments.ranking import BY_LINE, OVER_SEEDS, loss_of, measure_of
from treeheap_jax.storage.results import Row, plain
from treeheap_jax.storage.runs import FinishedRun

from .. import catalog, standings
from ..experiment import Presentation
from ..explanations import Explanations
from ..findings import Answer
from ..output import terminal
from ..output.rows import distinct, select
from ..output.wording import Lead, counted, listed
from ..plotting import plots
from ..plotting.drawing import Drawing

_MOST_SETS = 3
_MOST_TRIALS = 30
_MOST_TICKS = 12
_LABEL_CHARACTERS = 24
_OPTIMISTIC = "The best is chosen on the events that score it, so its score is slightly optimistic."
_DIFFERENT_TEXTS = "The trials read different texts. The text named here is that of one of them."


def _axes(trial: Row) -> list[str]:
    """Returns the swept flags, which are the columns before `trial`."""
    return list(trial)[: list(trial).index("trial")]


def answer(run: FinishedRun) -> Answer:
    trials, swept = run.results["tables"]["trials"], catalog.presentation(run.results["flags"]["command"])
    axes, finished, sets = _axes(trials[0]), select(trials, status="finished"), standings.ranked(trials)
    sentences = [f"{len(finished)} of {counted(len(trials), 'trial')} finished."]
    if len(sets) > 1:
        sentences.append(f"They scored {len(sets)} sets of events, whose scores do not compare.")
    for rows in sets[:_MOST_SETS]:
        where = f"In set {rows[0]['event_set']}, " * (len(sets) > 1)
        sentences.append(where + standings.about_best(rows, partial(_setting, axes)))
    if finished and not sets:
        sentences += run.results["notes"]
    ranked = list(chain(*sets))
    helps = {f"--{axis}": text for axis in axes if (text := swept.flag_help().get(axis))}
    return Answer(
        question=f"Which {listed(f'`--{axis}`' for axis in axes)} {'is' if len(axes) == 1 else 'are'} best "
        f"for {swept.task}?",
        verdict=_verdict(sets, finished, axes),
        finding=" ".join(sentences),
        details=[_OPTIMISTIC] * (len(ranked) > 1) + [f"`{flag}`: {text}" for flag, text in helps.items()],
        warnings=[_DIFFERENT_TEXTS] * any("corpus" in axis for axis in axes),
        columns={axis: f"the value of `--{axis}`" for axis in axes}
        | {flag: text.removesuffix(".") for flag, text in helps.items()},
        main=standings.table(ranked, lambda row: {f"--{axis}": str(row[axis]) for axis in axes}),
        headline={"trials": {"best": True}},
    )


def _verdict(sets: Sequence[Sequence[Row]], finished: Sequence[Row], axes: Sequence[str]) -> str:
    if not sets:
        return "This sweep cannot tell." if finished else "Every trial failed."
    if len(sets) > 1:
        return ""
    best, *others = sets[0]
    is_close = any(Lead.of(row, *keys).includes_zero for row in others for keys in (BY_LINE, OVER_SEEDS))
    twins = [row for row in finished if row.get("same_as") == best["trial"]]
    deciding = [axis for axis in axes if all(row[axis] == best[axis] for row in twins)] or axes
    verdict = _setting(deciding, best) + (", but not clearly." if is_close else ".")
    return verdict + f" {counted(len(twins), 'other trial')} gave the very same scores." * bool(twins)


def _setting(axes: Sequence[str], trial: Row) -> str:
    return "`" + " ".join(f"--{axis}={trial[axis]}" for axis in axes) + "`"


def figures(tables: plots.Tables) -> dict[str, Drawing]:
    """Draws the best trials, with some from every event set, and the scores along each axis."""
    trials = [row for row in plain(tables["trials"].to_dict("records")) if row["mean"] is not None]
    if not trials:
        return {}
    axes, sets = _axes(trials[0]), standings.ranked(trials)
    names = axes + ["event_set"] * (len(sets) > 1)
    shown = [row for rows in sets for row in rows[: max(_MOST_TRIALS // len(sets), 1)]][:_MOST_TRIALS]
    which = f"The best {len(shown)} of the" if len(shown) < len(trials) else "The"
    caption = f"{which} sweep's {counted(len(trials), 'ranked trial')}, the best first."
    return {"trials": standings.dots(shown, partial(_label, names), measure_of(trials[0]), caption)} | {
        f"by_{axis}": _along(trials, axis, [name for name in names if name != axis]) for axis in axes
    }


def _along(trials: Sequence[Row], name: str, others: Sequence[str]) -> Drawing:
    """Draws a line for each setting of the others. Of too many, it draws those nearest the best."""
    measure, values = measure_of(trials[0]), distinct(trials, name)
    if all(isinstance(value, int | float) for value in values):
        values.sort()
    figure, (axes,) = plots.panels([f"The sweep along {name}"], name, standings.axis_label(measure))
    lines: dict[tuple[object, ...], list[Row]] = defaultdict(list)
    for row in sorted(trials, key=lambda row: values.index(row[name])):
        lines[tuple(row[other] for other in others)].append(row)
    shown = sorted(lines.values(), key=lambda rows: min(map(loss_of, rows)))[: len(plots.COLOURS)]
    for index, rows in enumerate(shown):
        places = [values.index(row[name]) for row in rows]
        axes.plot(places, [row[measure] for row in rows], label=_label(others, rows[0]), **plots.look(index))
        ends = np.array([list(standings.bar(row, measure).values()) for row in rows], float)
        axes.vlines(places, ends[:, 0], ends[:, 1], color=plots.COLOURS[index])
    best = np.array([(values.index(row[name]), row[measure]) for row in select(trials, best=True)])
    label = "the best" + " of its events" * (len(best) > 1)
    axes.scatter(best[:, 0], best[:, 1], s=130, facecolors="none", edgecolors="black", label=label)
    ticks = range(0, len(values), -(-len(values) // _MOST_TICKS))
    axes.set_xticks(ticks, [_short(values[at]) for at in ticks])
    figure.set_figwidth(7.5)
    plots.legend(figure, f"the best {len(shown)} of {len(lines)}" if len(shown) < len(lines) else None)
    caption = f"The score as {name} changes and the other settings stay fixed. Its values are evenly spaced."
    return Drawing(figure, caption + standings.explanation(trials, measure))


def _label(names: Sequence[str], trial: Row) -> str:
    return ", ".join(f"{name} = {_short(trial[name])}" for name in names)


def _short(value: object) -> str:
    text = f"{value:g}" if isinstance(value, float) else terminal.printable(str(value))
    return text if len(text) <= _LABEL_CHARACTERS else f"…{text[-_LABEL_CHARACTERS:]}"


PRESENTATION = Presentation(
    answer=answer,
    figures=figures,
    explanations=Explanations.read(__file__, "sweep.toml"),
    scoring=lambda results, split: "",
)
