"""The table of a sweep's trials, and the best of them. Only their scores on dev are read."""

import math
import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from treeheap_jax import settings
from treeheap_jax.errors import InputError, IntegrityError
from treeheap_jax.evaluation.common_lines import why_events_differ
from treeheap_jax.experiments.comparisons import MEASURES, BySeed, ScoredRun, lead_over_seeds, sign_of
from treeheap_jax.experiments.identity import first_defaults
from treeheap_jax.experiments.ranking import Entry, EventSet, Place, rank
from treeheap_jax.storage.results import Record, Row, plain
from treeheap_jax.storage.runs import read_run

from .. import flags
from ..experiment import Experiment
from ..output.tables import Table
from ..output.wording import listed
from .grid import Criterion, Trial, cell, seed_advice
from .worker import TrialFolder

BY_LINE = ("mean", "low", "high")
OVER_SEEDS = ("seed_mean", "seed_low", "seed_high")


class Summary(NamedTuple):
    table: Table
    best: list[Row]  # For each set of events: the trial, its model, its score and its command.
    notes: list[str]


class _Finished(NamedTuple):
    trial: Trial
    row: Row  # In the table.
    command: str

    @property
    def setting(self) -> str:
        """The trial's place in the grid, whatever its seeds."""
        point = {name: value for name, value in self.trial.point.items() if name != "seeds"}
        return self.trial._replace(point=point).label


_ByEntry = dict[Entry, _Finished]


def summarize(
    trials: list[Trial], folder: TrialFolder, root: Path, experiment: Experiment, criterion: Criterion
) -> Summary:
    measure = criterion.measure_of(experiment)
    scores = dict.fromkeys(("nll", measure))
    columns = ("trial", "status", "model", "measure", *scores, *BY_LINE, *OVER_SEEDS)
    columns += ("event_set", "best", "same_as", "error")
    rows, finished, lacking = [], _ByEntry(), []
    for trial in trials:
        workdir = folder.workdir(trial)
        row = {name: cell(value) for name, value in trial.point.items()} | dict.fromkeys(columns)
        row |= {"trial": workdir.relative_to(root).as_posix(), "status": "failed"}
        row |= {"measure": measure, "best": False}
        rows.append(row)
        try:
            row["error"] = folder.failure(trial)
            if row["error"]:
                continue
            run = read_run(workdir)
            kept = ScoredRun.stored(run).scores
        except IntegrityError as error:
            row["error"] = f"{error} Delete its folder to run it again."
            continue
        model = criterion.model_of(experiment, trial)
        try:
            nll = kept.splits["dev"].mean_nll(kept.choose(model))
        except InputError as error:
            row["status"] = "finished"
            lacking.append(str(error))
            continue
        row["error"] = _failed_checks(run.results, nll)
        if not row["error"]:
            row["status"] = "finished"
            entry = Entry(f"[{trial.label}]", partial(_load, workdir), model, measure)
            finished[entry] = _Finished(trial, row, _command(run.results, trial))
    if lacking and not finished:
        raise InputError(f"{lacking[0]} The trials are kept, so another `model` reruns none.")

    sets = rank(list(finished))
    winners = [_fill_rows(ranked, number, finished) for number, ranked in enumerate(sets, 1)]
    best = [
        {key: winner.row[key] for key in ("trial", "model", "measure", *scores, "event_set")}
        | {"command": winner.command}
        for winner in winners
        if winner
    ]
    notes = list(_notes(rows, sets, finished))
    if lacking:
        notes.append(
            f"{len(lacking)} of {len(rows)} trials lack `model={criterion.model}`, and are not ranked."
        )
    return Summary(Table(list(rows[0]), (list(row.values()) for row in rows)), best, notes)


def _load(workdir: Path) -> ScoredRun:
    return ScoredRun.stored(read_run(workdir))


def _failed_checks(results: Record, nll: float) -> str | None:
    """Says why a trial's results cannot be trusted, if so. Running it again would give the same."""
    failed = [name for name, passed in results["checks"].items() if not passed]
    if failed or not math.isfinite(nll):
        return (
            f"Its dev NLL is {nll:.4g}, and it failed these checks: {', '.join(failed or ['a finite NLL'])}."
        )
    return None


def _fill_rows(ranked: EventSet, number: int, finished: _ByEntry) -> _Finished | None:
    """Fills in the rows of trials that scored the same events, and returns the best if there is one."""
    for place in ranked.places:
        same_as = finished[place.same_as.entry].row["trial"] if place.same_as else None
        finished[place.entry].row.update(
            {"model": place.model, "nll": place.nll, ranked.measure: place.value},
            event_set=number,
            same_as=same_as,
        )
    best = ranked.best
    if best is None:
        return None
    winner, of_best, by_setting = finished[best.entry], ranked.measured(best), _by_setting(ranked, finished)
    winner.row["best"] = True
    for place in ranked.places:
        if place.same_as:
            continue
        done = finished[place.entry]
        resamples = getattr(done.trial.config, "resamples", 1000)
        done.row.update(zip(BY_LINE, ranked.measured(place).lead_over(of_best, 0, resamples), strict=True))
        sides = by_setting[done.setting], by_setting[winner.setting]
        if max(map(len, sides)) > 1:
            done.row.update(zip(OVER_SEEDS, lead_over_seeds(ranked.measure, *sides), strict=True))
    return winner


def _by_setting(ranked: EventSet, finished: _ByEntry) -> dict[str, BySeed]:
    found: dict[str, BySeed] = defaultdict(dict)
    for place in ranked.places:
        found[finished[place.entry].setting] |= place.by_seed
    return found


def _command(results: Record, trial: Trial) -> str:
    defaults: Mapping[str, Any] = plain(settings.defaults(trial.config))
    given = {
        name: value
        for name, value in sorted((first_defaults(trial.config) | results["flags"]).items())
        if name in trial.point or value != defaults.get(name)
    }
    return shlex.join(["treeheap", results["experiment"], *flags.flagfile(given).split("\n")[:-1]])


def _notes(rows: list[Row], sets: list[EventSet], finished: _ByEntry) -> Iterator[str]:
    if failed := sum(row["status"] == "failed" for row in rows):
        yield f"{failed} of {len(rows)} trials failed: the column error of trials.csv says why."
    if any(done.trial.config.scores_sealed for done in finished.values()):
        yield "Each trial also scored `sealed_corpus` as its test, and logged that. This table ignores it."
    if len(sets) > 1:
        yield (
            f"The trials scored {len(sets)} different sets of events, so a score compares only within "
            f"its event_set, and each set has its own best. Between the first two, "
            f"{why_events_differ(sets[0].common.events, sets[1].common.events)}"
        )
    if twins := [place for ranked in sets for place in ranked.places if place.same_as]:
        yield _about_twins(twins, finished)
    for number, ranked in enumerate(sets, 1):
        where = f"Event set {number}: " if len(sets) > 1 else ""
        yield from (where + note for note in ranked.notes)
        if ranked.best:
            means = {
                setting: sign_of(ranked.measure) * fmean(by_seed.values())
                for setting, by_seed in _by_setting(ranked, finished).items()
            }
            leader = max(means, key=means.__getitem__)
            if means[leader] > means[finished[ranked.best.entry].setting]:
                yield f"The best trial owes its place to its seed. Over all the seeds, {leader} is best."


def _about_twins(twins: list[Place], finished: _ByEntry) -> str:
    """Names the axes in which trials with the very same scores differ."""
    pairs = [(finished[t.entry].trial, finished[t.same_as.entry].trial) for t in twins if t.same_as]
    first = pairs[0][0]
    axes = [axis for axis in first.point if any(a.point[axis] != b.point[axis] for a, b in pairs)]
    advice = seed_advice(first.config, axes) or "Check the axis, or rank another `model` or `measure`."
    return (
        f"Trials with the very same scores are not ranked against each other. Changing "
        f"{listed(f'`{axis}`' for axis in axes)} made no difference to the "
        f"{MEASURES[twins[0].entry.measure]} of {twins[0].model}. {advice}"
    )
