"""Sets several runs in one table and one plot. Those that scored the same events get paired intervals."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from treeheap_jax.evaluation.common_lines import why_events_differ
from treeheap_jax.experiments.comparisons import MEASURES, ScoredRun
from treeheap_jax.experiments.ranking import BY_LINE, OVER_SEEDS, Entry, EventSet, loss_of, measure_of, rank
from treeheap_jax.storage.results import Row, plain

from .. import flags, standings
from ..explanations import COMMON, Explanations
from ..findings import kept_scores
from ..output.wording import listed
from ..plotting.drawing import Drawing
from . import tables
from .section import Section

EXPLANATIONS = COMMON | Explanations.read(__file__, "joint.toml")

_UNPAIRED = dict.fromkeys((*BY_LINE, *OVER_SEEDS, "best"))


class Joint(NamedTuple):
    findings: list[str]  # For each set of events that several runs scored, which is best.
    event_sets: list[list[Section]]  # The runs that scored each set of events.
    warnings: list[str]  # Which runs ask the same question and do not compare, and why.
    notes: list[str]  # Why some runs are not paired.
    table: tables.Layout | None
    plot: Drawing | None
    flags: tables.Layout | None


def together(sections: Sequence[Section]) -> Joint:
    """Sets the runs side by side."""
    named = {f"`{section.name}`": section for section in sections}
    entries = {name: entry for name, section in named.items() if (entry := _entry(name, section))}
    unscored = [name for name, section in named.items() if section.answer.model and name not in entries]
    sets, rows = rank(list(entries.values())), list[Row]()
    for found in sets:
        of_set = [row | (_UNPAIRED if len(found.rows) == 1 else {}) for row in found.rows]
        rows += sorted(of_set, key=loss_of) if found.common.can_rank else of_set
    for event_set, name in enumerate(unscored, len(sets) + 1):
        scores = {"model": named[name].answer.model, "nll": plain(named[name].answer.dev_nll)}
        rows.append({"name": name, "event_set": event_set} | scores | _UNPAIRED)
    texts = list(dict.fromkeys(section.text for section in sections))

    def labels(row: Row) -> Row:
        section = named[row["name"]]
        return {"run": section.name} | ({"text": texts.index(section.text) + 1} if len(texts) > 1 else {})

    twins = {row["name"]: named[row["same_as"]].name for row in rows if row.get("same_as")}
    shown = standings.table([row | {"same_as": twins.get(row["name"])} for row in rows], labels)
    return Joint(
        findings=[_finding(found, named) for found in sets if len(found.rows) > 1],
        event_sets=[[named[row["name"]] for row in found.rows] for found in sets],
        warnings=list(_warnings(sets, named)),
        notes=list(_notes(sets, unscored)),
        table=tables.lay_out(EXPLANATIONS, "runs", shown, {"best": True}) if len(rows) > 1 else None,
        plot=_plot(rows, named),
        flags=_differing_flags(sections),
    )


def _entry(name: str, section: Section) -> Entry | None:
    """Returns None for a run without scores. A sweep enters with the ranked model of its best trial."""
    run = section.best_trial or section.run
    if not section.subject.ranked_in_reports or not (scores := kept_scores(run)):
        return None
    model = section.run.results["best"][0].get("model") if section.best_trial else section.answer.model
    model, loaded = scores.models[scores.choose(model)[0]].name, ScoredRun.stored(run)
    return Entry(name, lambda: loaded, model, section.subject.measures[0], setting=name)


def _finding(found: EventSet, named: Mapping[str, Section]) -> str:
    rows = found.rows
    runs = f"the {len(rows)} runs that scored the same events on dev"
    why = f" They all have the very same {MEASURES[measure_of(rows[0])]}." * found.common.can_rank
    finding = f"None of {runs} is named best.{why}"
    for ranked in standings.ranked(rows):
        finding = f"Of {runs}, {standings.about_best(ranked, lambda row: row['name'])}"
        if len({named[row["name"]].experiment for row in ranked[:2]}) > 1:
            finding += " Those two get different information, so each is better judged by its own baselines."
    return " ".join([finding, *found.common.notes()])


def _warnings(sets: Sequence[EventSet], named: Mapping[str, Section]) -> Iterator[str]:
    """Warns of each set of events that answers a question which an earlier set has answered too."""
    firsts: dict[str, tuple[str, EventSet]] = {}
    for found in sets:
        for question, name in {named[row["name"]].answer.question: row["name"] for row in found.rows}.items():
            first, earlier = firsts.setdefault(question, (name, found))
            if earlier is not found:
                why = why_events_differ(earlier.common.events, found.common.events)
                differing = [f"`--{flag}`" for flag in _flags_that_differ([named[first], named[name]])]
                of_flags = f" Their flags differ in {listed(differing)}." if differing else ""
                yield f"{first} and {name} scored different events, so they do not compare: {why}{of_flags}"


def _notes(sets: Sequence[EventSet], unscored: Sequence[str]) -> Iterator[str]:
    if unscored:
        yield f"Paired intervals need per-event scores, and there are none for {listed(unscored)}."
    for other in sets[1:]:
        names = listed(found.rows[0]["name"] for found in (sets[0], other))
        why = why_events_differ(sets[0].common.events, other.common.events)
        yield f"{names} scored different events, so their NLLs do not compare: {why}"
    for found in sets:  # The notes of a larger set are in its finding.
        yield from found.common.notes() if len(found.rows) == 1 else ()


def _plot(rows: Sequence[Row], named: Mapping[str, Section]) -> Drawing | None:
    """Draws only the paired runs, since scores on different events do not compare."""
    if not (paired := [row for row in rows if row["mean"] is not None]):
        return None
    drawn = [row for row in paired if measure_of(row) == "nll"] or paired  # One axis takes one measure.
    measure = measure_of(drawn[0])
    caption = f"The {MEASURES[measure]} of each run's headline model on dev."
    if others := [row["name"] for row in rows if row not in drawn]:
        caption += f" Left out, since they are not ranked by it against another run: {listed(others)}."

    def label(row: Row) -> str:
        event_set = f", set {row['event_set']}" * standings.have_several_sets(drawn)
        return f"{named[row['name']].name}: {row['model']}{event_set}"

    return standings.dots(drawn, label, measure, caption)


def _flags_that_differ(sections: Sequence[Section]) -> list[str]:
    """Returns the flags to which two of these runs gave different values."""
    settings = [section.run.results["flags"] for section in sections]
    names = sorted(set().union(*settings))
    return [name for name in names if len({repr(given[name]) for given in settings if name in given}) > 1]


def _differing_flags(sections: Sequence[Section]) -> tables.Layout | None:
    """Lays out a row for each run, with the flags that differ."""
    rows: list[Row] = [{"run": section.name} for section in sections]
    helps, meanings = [section.subject.flag_help() for section in sections], {}
    for name in _flags_that_differ(sections):
        for row, section in zip(rows, sections, strict=True):
            value = section.run.results["flags"].get(name)
            row[f"--{name}"] = None if value is None else flags.as_text(value)
        # Two experiments may mean different things by one flag.
        said = {known[name].removesuffix(".") for known in helps if name in known}
        meanings[f"--{name}"] = said.pop() if len(said) == 1 else "a flag's value"
    explanations = EXPLANATIONS | Explanations(columns=meanings)
    return tables.lay_out(explanations, "differing_flags", rows) if meanings else None
