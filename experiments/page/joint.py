"""Sets several runs in one table and one plot. Those that scored the same events get paired intervals."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from treeheap_jax.evaluation.common_lines import why_events_differ
from treeheap_jax.experiments.comparisons import MEASURES, ScoredRun, lead_over_seeds, sign_of
from treeheap_jax.experiments.ranking import Entry, EventSet, Place, rank
from treeheap_jax.storage.results import Row, plain

from .. import flags
from ..explanations import COMMON, Explanations
from ..findings import kept_scores
from ..output.wording import Lead, listed, number
from ..plotting import plots
from ..plotting.drawing import Drawing
from . import tables
from .section import Section

EXPLANATIONS = COMMON | Explanations.read(__file__, "joint.toml")

_COLUMNS = "run model event_set nll bleu behind low high seeds_low seeds_high best".split()  # noqa: SIM905

_ByEntry = dict[Entry, Section]


class Joint(NamedTuple):
    findings: list[str]  # For each set of events that several runs scored, which is best.
    notes: list[str]  # Why some runs are not paired.
    table: tables.Layout | None
    plot: Drawing | None
    flags: tables.Layout | None


def together(sections: Sequence[Section], by_text: Sequence[Sequence[str]]) -> Joint:
    """Sets the runs side by side. `by_text` has the names of the runs that read each text."""
    scored = {entry: section for section in sections if (entry := _entry(section))}
    names = {section.name for section in scored.values()}
    unscored = [section for section in sections if section.answer.model and section.name not in names]
    sets = rank(list(scored))
    by_set = [_rows(ranked, event_set, scored) for event_set, ranked in enumerate(sets, 1)]
    rows = [row for of_set in by_set for row in of_set] + [
        dict.fromkeys(_COLUMNS)
        | {"run": run.name, "model": run.answer.model, "event_set": event_set, "nll": run.answer.dev_nll}
        for event_set, run in enumerate(unscored, len(sets) + 1)
    ]
    rows = plain(rows)
    if len(by_text) > 1:
        text_of = {name: text for text, runs in enumerate(by_text, 1) for name in runs}
        rows = [{"run": row["run"], "text": text_of[row["run"]]} | row for row in rows]
    blank = {key for key in rows[0] if all(row[key] is None for row in rows)} if rows else set()
    blank |= {"event_set"} if len(sets) + len(unscored) == 1 else set()
    shown = [{key: value for key, value in row.items() if key not in blank} for row in rows]
    return Joint(
        findings=[
            _finding(ranked, of_set, scored)
            for ranked, of_set in zip(sets, by_set, strict=True)
            if len(of_set) > 1
        ],
        notes=list(_notes(sets, unscored)),
        table=tables.lay_out(EXPLANATIONS, "runs", shown, {"best": True}) if len(rows) > 1 else None,
        plot=_plot(rows) if len(rows) > 1 else None,
        flags=_differing_flags(sections),
    )


def _entry(section: Section) -> Entry | None:
    """Returns None for a run without scores. A sweep enters with the ranked model of its best trial."""
    run, model = section.best_trial or section.run, section.answer.model
    if not section.subject.ranked_in_reports or not (scores := kept_scores(run)):
        return None
    if section.best_trial:
        model = section.run.results["best"][0].get("model")
    loaded = ScoredRun.stored(run)
    model = scores.models[scores.choose(model)[0]].name
    return Entry(f"`{section.name}`", lambda: loaded, model, section.subject.measures[0])


def _rows(ranked: EventSet, event_set: int, sections: _ByEntry) -> list[Row]:
    """Lists the runs of one set of events: from the best down if there is one, and otherwise as given."""
    best, rows = ranked.best if len(ranked.places) > 1 else None, []
    for place in sorted(ranked.places, key=lambda place: place.loss) if best else ranked.places:
        row: Row = dict.fromkeys(_COLUMNS) | {"run": sections[place.entry].name, "model": place.model}
        row |= {"event_set": event_set, "nll": place.nll, ranked.measure: place.value}
        if best:
            row |= {"best": True} if place is best else {"best": False} | _behind(ranked, place, best)
        rows.append(row)
    return rows


def _behind(ranked: EventSet, place: Place, best: Place) -> Row:
    behind, low, high = ranked.measured(best).lead_over(ranked.measured(place))
    row = {"behind": behind, "low": low, "high": high}
    if max(len(best.by_seed), len(place.by_seed)) > 1:
        _, row["seeds_low"], row["seeds_high"] = lead_over_seeds(ranked.measure, best.by_seed, place.by_seed)
    return row


def _finding(ranked: EventSet, rows: Sequence[Row], sections: _ByEntry) -> str:
    (best, second), measure = rows[:2], MEASURES[ranked.measure]
    runs = f"the {len(rows)} runs that scored the same events on dev"
    if not ranked.best:
        why = f" They all have the very same {measure}." if ranked.common.can_rank else ""
        return " ".join([f"None of {runs} is named best.{why}", *ranked.notes])
    better, extreme = ("higher", "highest") if sign_of(ranked.measure) > 0 else ("lower", "lowest")
    lead = Lead.of(second, "behind").than(f"that of `{second['run']}`", better)
    finding = f"Of {runs}, `{best['run']}` has the {extreme} {measure}, {number(best[ranked.measure])}."
    finding += f" That is {lead}."
    experiment = {section.name: section.experiment for section in sections.values()}
    if experiment[best["run"]] != experiment[second["run"]]:
        finding += " Those two get different information, so each is better judged by its own baselines."
    return " ".join([finding, *ranked.notes])


def _notes(sets: Sequence[EventSet], unscored: Sequence[Section]) -> Iterator[str]:
    if unscored:
        names = listed(f"`{section.name}`" for section in unscored)
        yield f"Paired intervals need per-event scores, and there are none for {names}."
    for other in sets[1:]:
        names = listed(ranked.places[0].entry.name for ranked in (sets[0], other))
        why = why_events_differ(sets[0].common.events, other.common.events)
        yield f"{names} scored different events, so their NLLs do not compare: {why}"
    for alone in sets:  # The notes of a larger set are in its finding.
        yield from alone.notes if len(alone.places) == 1 else ()


def _plot(rows: Sequence[Row]) -> Drawing:
    """Draws the paired differences if there are any, since scores on different events do not compare."""
    paired = [row for row in rows if row["best"] is not None]
    if not paired:
        points = [{"label": row["run"], "value": row["nll"]} for row in rows]
        caption = (
            "Each run's NLL on dev. No run is ranked against another, so there are no paired intervals, and "
            "a lower NLL need not mean a better model."
        )
        return plots.dots(points, "NLL on each run's own dev events, in nats", caption)
    by_nll = [row for row in paired if row["bleu"] is None]  # One axis takes one measure.
    drawn = by_nll or paired
    has_sets = len({row["event_set"] for row in drawn}) > 1
    points = [
        {
            "label": f"{row['run']}: {row['model']}" + (f", set {row['event_set']}" if has_sets else ""),
            "value": 0.0 if row["best"] else row["behind"],
            "low": row["low"],
            "high": row["high"],
        }
        for row in drawn
    ]
    measure, side, unit = ("NLL", "above", ", in nats") if by_nll else ("BLEU", "below", "")
    caption = (
        f"How far each run's {measure} on dev is {side} that of the best run on the same events. A bar is "
        "the paired 95% interval of that difference, which may be narrower than its dot."
    )
    if others := [f"`{row['run']}`" for row in rows if row not in drawn]:
        caption += f" Left out, since they are not ranked by {measure} against another run: {listed(others)}."
    return plots.dots(points, f"{measure} {side} the best run{unit} (lower is better)", caption)


def _differing_flags(sections: Sequence[Section]) -> tables.Layout | None:
    """Lays out a row for each run, with the flags to which two runs gave different values."""
    settings = {section.name: section.run.results["flags"] for section in sections}
    differing = [
        name
        for name in sorted(set().union(*settings.values()))
        if len({repr(given[name]) for given in settings.values() if name in given}) > 1
    ]
    if not differing:
        return None
    rows = [
        {"run": run} | {f"--{name}": _flag_value(given.get(name)) for name in differing}
        for run, given in settings.items()
    ]
    helps, meanings = [section.subject.flag_help() for section in sections], {}
    for name in differing:  # Two experiments may mean different things by one flag.
        said = {known[name].removesuffix(".") for known in helps if name in known}
        meanings[f"--{name}"] = said.pop() if len(said) == 1 else "a flag's value"
    return tables.lay_out(EXPLANATIONS | Explanations(columns=meanings), "differing_flags", rows)


def _flag_value(value: object) -> str | None:
    return None if value is None else flags.as_text(value)
