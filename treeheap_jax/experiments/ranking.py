"""Puts runs in order on dev, for a sweep's table and for the report."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..evaluation.common_lines import CommonLines
from .comparisons import BySeed, Measured, ScoredRun, one_tokenizer_note, sign_of


class Entry(NamedTuple):
    """A run to be ranked. Its scores are loaded when they are needed, since a sweep may have many."""

    name: str
    load: Callable[[], ScoredRun]
    model: str | None  # None stands for the run's headline.
    measure: str


@dataclass(eq=False)
class Place:
    """One design of a run, on the lines of its set."""

    entry: Entry
    rows: list[int]  # Of the run's scores.
    model: str
    nll: float
    value: float  # Under the entry's measure.
    by_seed: BySeed
    same_as: "Place | None" = None  # An earlier run with the very same scores, which is ranked in its stead.

    @property
    def loss(self) -> float:
        """The value as a loss: lower is better, and an undefined one is worst."""
        return math.inf if math.isnan(self.value) else -sign_of(self.entry.measure) * self.value


@dataclass(eq=False)
class EventSet:
    """Runs that can be compared with each other."""

    measure: str
    common: CommonLines
    bleu_tokenizer: str | None  # The first run's, with which all are scored.
    places: list[Place] = field(default_factory=list)  # In the order of the entries.
    notes: list[str] = field(default_factory=list)

    @property
    def best(self) -> Place | None:
        """The best place, or None if the lines allow no fair ranking or all runs have the same scores."""
        distinct = [place for place in self.places if place.same_as is None]
        if not self.common.can_rank or len(distinct) == 1 < len(self.places):
            return None
        return min(distinct, key=lambda place: place.loss)

    def measured(self, place: Place) -> Measured:
        return self._measured(place.entry.load(), place.rows, self.measure)

    def candidates(self, entry: Entry) -> list[Place]:
        """Returns a place for each design that the entry's model stands for."""
        run, places = entry.load(), []
        for rows in run.scores.designs(entry.model):
            measured, nll = (self._measured(run, rows, measure) for measure in (self.measure, "nll"))
            places.append(
                Place(entry, rows, measured.models[0].name, nll.value, measured.value, measured.by_seed)
            )
        return places

    def _measured(self, run: ScoredRun, rows: list[int], measure: str) -> Measured:
        new = self.common.new_lines  # If there are none, the figures are shown but not ranked.
        return run.measured(rows, measure, "dev", new if len(new) else self.common.lines, self.bleu_tokenizer)


def rank(entries: Sequence[Entry]) -> list[EventSet]:
    """Groups the runs by their events, and measures each on the lines that no run of its set saw."""
    members: dict[EventSet, list[Entry]] = {}
    for entry in entries:
        run = entry.load()
        events = run.events(run.scores.choose(entry.model), entry.measure, "dev")
        found = next((known for known in members if known.common.accepts(events)), None)
        found = found or EventSet(entry.measure, CommonLines(events), run.bleu_tokenizer)
        found.common.add(entry.name, events, run.overlap("dev"))
        members.setdefault(found, []).append(entry)
        if entry.measure == "bleu" and run.bleu_tokenizer != found.bleu_tokenizer:
            found.notes = [one_tokenizer_note(found.bleu_tokenizer)]
    for found, its_entries in members.items():
        found.notes += found.common.notes()
        found.places = _one_design([found.candidates(entry) for entry in its_entries])
        first_with: dict[tuple[float, ...], Place] = {}
        for place in found.places:
            first = first_with.setdefault(tuple(place.by_seed.values()), place)
            place.same_as = None if first is place else first
    return list(members)


def _one_design(by_run: list[list[Place]]) -> list[Place]:
    """Keeps one design of each run.

    If all runs have the same designs, it is the one that gives the best score of all. Otherwise they differ
    in which designs exist, as under an axis of depths, and each keeps its best.
    """
    best = [min(places, key=lambda place: place.loss) for places in by_run]
    if len({tuple(place.model for place in places) for places in by_run}) > 1:
        return best
    model = min(best, key=lambda place: place.loss).model
    return [next(place for place in places if place.model == model) for places in by_run]
