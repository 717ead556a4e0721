"""Puts runs in order on dev, as the rows of a sweep's table and of the report's."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ..evaluation.common_lines import CommonLines
from ..storage.results import Row, plain
from .comparisons import BITS, BySeed, Measured, ScoredRun, lead_over_seeds, sign_of

# The columns of a run's lead over the best of its set, with a 95% interval.
BY_LINE = ("mean", "low", "high")
OVER_SEEDS = ("seed_mean", "seed_low", "seed_high")


class Entry(NamedTuple):
    """A run to be ranked. Its scores are loaded when they are needed, since a sweep may have many."""

    name: str
    load: Callable[[], ScoredRun]
    model: str | None  # None stands for the run's headline.
    measure: str
    setting: str  # It is equal for runs that differ only in their seeds.
    resamples: int = 1000


class EventSet(NamedTuple):
    """Runs that can be compared with each other."""

    common: CommonLines
    # In the order of the entries. `same_as` names an earlier run with the very same scores, which is ranked
    # in its stead. No row is `best` if the lines allow no fair ranking, or if all scores are the same.
    rows: list[Row]


class _Design(NamedTuple):
    entry: Entry
    seeds: list[int]  # The rows of the run's scores.
    by_seed: BySeed
    row: Row


def rank(entries: Sequence[Entry]) -> list[EventSet]:
    """Groups the runs by their events, and measures each on the lines that no run of its set saw."""
    members: dict[CommonLines, list[Entry]] = defaultdict(list)
    for entry in entries:
        run = entry.load()
        events = run.events(run.scores.choose(entry.model), entry.measure, "dev")
        common = next((known for known in members if known.accepts(events)), CommonLines(events))
        common.add(entry.name, events, run.overlap("dev"), run.tokenizer_of(entry.measure))
        members[common].append(entry)
    sets = []
    for number, (common, its_entries) in enumerate(members.items(), 1):
        designs = _one_design([list(_designs(common, entry)) for entry in its_entries])
        _compare_with_best(common, designs)
        sets.append(EventSet(common, plain([design.row | {"event_set": number} for design in designs])))
    return sets


def measure_of(row: Row) -> str:
    return row.get("measure", "nll")  # Release 0.2.0 ranked by NLL alone.


def loss_of(row: Row) -> float:
    """Returns the row's score as a loss: lower is better, and an undefined one is worst."""
    value = row[measure_of(row)]
    return math.inf if value is None or math.isnan(value) else -sign_of(measure_of(row)) * value


def _measured(common: CommonLines, run: ScoredRun, seeds: list[int], measure: str) -> Measured:
    new = common.new_lines  # If there are none, the figures are shown but not ranked.
    return run.measured(seeds, measure, "dev", new if len(new) else common.lines, common.bleu_tokenizer)


def _designs(common: CommonLines, entry: Entry) -> Iterator[_Design]:
    """Measures each design that the entry's model stands for."""
    run = entry.load()
    for seeds in run.scores.designs(entry.model):
        measured = _measured(common, run, seeds, entry.measure)
        # Bits per byte go by document, where the NLL may go by block.
        nll = (
            run.measured(seeds, "nll", "dev")
            if entry.measure == BITS
            else _measured(common, run, seeds, "nll")
        )
        row: Row = {"name": entry.name, "model": measured.models[0].name, "measure": entry.measure}
        row |= {"nll": nll.value, entry.measure: measured.value, "best": False}
        yield _Design(entry, seeds, measured.by_seed, row | dict.fromkeys((*BY_LINE, *OVER_SEEDS, "same_as")))


def _one_design(by_run: list[list[_Design]]) -> list[_Design]:
    """Keeps one design of each run.

    If all runs have the same designs, it is the one that gives the best score of all. Otherwise they differ
    in which designs exist, as under an axis of depths, and each keeps its best.
    """
    if len({tuple(design.row["model"] for design in designs) for designs in by_run}) > 1:
        return [_best(designs) for designs in by_run]
    return list(min(zip(*by_run, strict=True), key=lambda designs: loss_of(_best(designs).row)))


def _best(designs: Sequence[_Design]) -> _Design:
    return min(designs, key=lambda design: loss_of(design.row))


def _compare_with_best(common: CommonLines, designs: list[_Design]) -> None:
    """Fills in `same_as`, `best` and the leads."""
    distinct: dict[tuple[float, ...], _Design] = {}
    by_setting: dict[str, BySeed] = defaultdict(dict)
    for design in designs:
        by_setting[design.entry.setting] |= design.by_seed
        if (first := distinct.setdefault(tuple(design.by_seed.values()), design)) is not design:
            design.row["same_as"] = first.entry.name
    if not common.can_rank or len(distinct) == 1 < len(designs):
        return
    best = _best(designs)
    of_best = _measured(common, best.entry.load(), best.seeds, best.entry.measure)
    for entry, seeds, _, row in distinct.values():
        measure, lead, row["best"] = entry.measure, (0.0, 0.0, 0.0), row is best.row
        if not row["best"]:
            lead = _measured(common, entry.load(), seeds, measure).lead_over(of_best, 0, entry.resamples)
        row.update(zip(BY_LINE, lead, strict=True))
        if bounds := lead_over_seeds(measure, by_setting[entry.setting], by_setting[best.entry.setting]):
            row.update(zip(OVER_SEEDS, bounds, strict=True))
