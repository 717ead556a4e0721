"""Several runs in one table and one plot. Those that scored the same events get paired intervals."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from treeheap_jax.evaluation.event_scores import EventScores
from treeheap_jax.experiments.differences import compare, why_events_differ
from treeheap_jax.storage.results import Row, plain

from .. import figures, flags
from ..output.wording import Lead, listed, number
from . import tables
from .answers.base import lowest
from .pairing import kept_scores
from .section import Section

_TOPICS = ("runs",)


class Joint(NamedTuple):
    findings: list[str]  # For each set of events that several runs scored, which is best.
    notes: list[str]  # Why some runs are not paired.
    table: tables.Layout | None
    plot: figures.Drawing | None
    flags: tables.Layout | None


class _Entry(NamedTuple):
    """A run's headline model."""

    section: Section
    model: str
    nll: float
    scores: EventScores | None  # Of that model alone, on dev.


def together(sections: Sequence[Section], by_text: Sequence[Sequence[str]]) -> Joint:
    """`by_text` has the names of the runs that read each text."""
    by_events: dict[str, list[_Entry]] = defaultdict(list)
    for entry in filter(None, map(_entry, sections)):
        by_events[entry.scores.splits["dev"].sha256 if entry.scores else entry.section.name].append(entry)
    groups = list(by_events.values())
    sets = [_rows(group, event_set) for event_set, group in enumerate(groups, 1)]
    rows = [row for own in sets for row in own]
    if len(by_text) > 1:
        text_of = {name: text for text, names in enumerate(by_text, 1) for name in names}
        rows = [{"run": row["run"], "text": text_of[row["run"]]} | row for row in rows]
    blank = {key for key in rows[0] if all(row[key] is None for row in rows)} if rows else set()
    blank |= {"event_set"} if len(groups) == 1 else set()
    shown = [{key: value for key, value in row.items() if key not in blank} for row in rows]
    differences = _differences(sections)
    return Joint(
        findings=[_finding(own, group) for own, group in zip(sets, groups, strict=True) if len(own) > 1],
        notes=list(_notes(groups)),
        table=tables.lay_out(_TOPICS, "runs", shown, {"best": True}) if len(rows) > 1 else None,
        plot=_plot(rows) if len(rows) > 1 else None,
        flags=tables.lay_out(_TOPICS, "differing_flags", differences) if differences else None,
    )


def _entry(section: Section) -> _Entry | None:
    """None for a run without an NLL of its own. A sweep enters with its best trial."""
    answer = section.answer
    if section.topics[0] != "numerics" and (scores := kept_scores(section.best_trial or section.run)):
        chosen = scores.choose(answer.model)
        nll = scores.splits["dev"].mean_nll(chosen)
        return _Entry(section, scores.models[chosen[0]].name, nll, scores.only(chosen, "dev"))
    return _Entry(section, answer.model, answer.dev_nll, None) if answer.model else None


def _rows(group: Sequence[_Entry], event_set: int) -> list[Row]:
    """The runs of one set of events, from the best down."""
    best, rows = lowest(group, lambda entry: entry.nll), []
    for entry in sorted(group, key=lambda entry: (entry is not best, math.isnan(entry.nll), entry.nll)):
        row: Row = {"run": entry.section.name, "model": entry.model, "event_set": event_set, "nll": entry.nll}
        row |= dict.fromkeys(("behind", "low", "high", "seeds_low", "seeds_high"))
        if entry is not best and best.scores and entry.scores:
            names = {"model": best.model, "against_model": entry.model}
            for found in compare(best.scores, entry.scores, **names):  # type: ignore[arg-type]
                if found.measure == "nll" and found.unit == "seed":
                    row |= {"seeds_low": found.low, "seeds_high": found.high}
                elif found.measure == "nll":
                    row |= {"behind": found.mean, "low": found.low, "high": found.high}
        rows.append(plain(row | {"best": entry is best if len(group) > 1 else None}))
    return rows


def _finding(rows: Sequence[Row], group: Sequence[_Entry]) -> str:
    best, second = rows[:2]
    found = Lead.of(second, "behind").than(f"that of `{second['run']}`")
    among = f"Of the {len(rows)} runs that scored the same events"
    finding = f"{among} on dev, `{best['run']}` has the lowest NLL, {number(best['nll'])}. That is {found}."
    experiment = {entry.section.name: entry.section.topics[0] for entry in group}
    if experiment[best["run"]] != experiment[second["run"]]:
        finding += " Those two get different information, so each is better judged by its own baselines."
    return finding


def _notes(groups: Sequence[Sequence[_Entry]]) -> Iterator[str]:
    if unscored := [f"`{group[0].section.name}`" for group in groups if not group[0].scores]:
        yield f"Paired intervals need per-event scores, and there are none for {listed(unscored)}."
    scored = [(entry.section.name, entry.scores.splits["dev"]) for entry, *_ in groups if entry.scores]
    for name, events in scored[1:]:
        why = why_events_differ(scored[0][1], events)
        yield f"`{scored[0][0]}` and `{name}` scored different events, so their NLLs do not compare: {why}"


def _plot(rows: Sequence[Row]) -> figures.Drawing:
    """Of the paired differences if there are any, since NLLs on different events do not compare."""
    paired = [row for row in rows if row["best"] is not None]
    if not paired:
        points = [{"label": row["run"], "value": row["nll"], "low": None, "high": None} for row in rows]
        caption = (
            "Each run's NLL on dev. No two runs are known to have scored the same events, so there are no "
            "paired intervals, and a lower NLL need not mean a better model."
        )
        return figures.joint(points, "NLL on each run's own dev events, in nats", caption)
    has_sets = len({row["event_set"] for row in paired}) > 1
    points = [
        {
            "label": f"{row['run']}: {row['model']}" + (f", set {row['event_set']}" if has_sets else ""),
            "value": 0.0 if row["best"] else row["behind"],
            "low": row["low"],
            "high": row["high"],
        }
        for row in paired
    ]
    caption = (
        "How far each run's NLL on dev is above that of the best run on the same events. A bar is the paired "
        "95% interval of that difference, which may be narrower than its dot."
    )
    if alone := [f"`{row['run']}`" for row in rows if row["best"] is None]:
        caption += f" Left out, since no other run scored the same events: {listed(alone)}."
    return figures.joint(points, "NLL above the best run, in nats (lower is better)", caption)


def _differences(sections: Sequence[Section]) -> list[Row]:
    """A row for each run, with the flags to which two runs gave different values."""
    settings = [section.run.results["flags"] for section in sections]
    names = sorted({name for own in settings for name in own})
    differing = [name for name in names if len({repr(own[name]) for own in settings if name in own}) > 1]
    return [
        {"run": section.name} | {f"--{name}": _flag_value(own.get(name)) for name in differing}
        for section, own in zip(sections, settings, strict=True)
        if differing
    ]


def _flag_value(value: object) -> str | None:
    return None if value is None else flags.as_text(value)
