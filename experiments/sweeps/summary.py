"""Makes the table of a sweep's trials, and names the best of them. Only their scores on dev are read."""

import math
import shlex
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from treeheap_jax import settings
from treeheap_jax.errors import InputError, IntegrityError
from treeheap_jax.evaluation.common_lines import why_events_differ
from treeheap_jax.experiments.comparisons import MEASURES, ScoredRun
from treeheap_jax.experiments.identity import first_defaults
from treeheap_jax.experiments.ranking import BY_LINE, OVER_SEEDS, Entry, EventSet, rank
from treeheap_jax.storage.results import Record, Row, plain
from treeheap_jax.storage.runs import read_run

from .. import flags
from ..experiment import Experiment
from ..output.wording import listed
from .grid import Criterion, Trial, cell, seed_advice
from .worker import TrialFolder


class Summary(NamedTuple):
    rows: list[Row]
    best: list[Row]  # For each set of events: the trial, its model, its score and its command.
    notes: list[str]


class _NoSuchModel(Exception):
    """A finished trial lacks the model that is to be ranked."""


def summarize(
    trials: list[Trial], folder: TrialFolder, root: Path, experiment: Experiment, criterion: Criterion
) -> Summary:
    measure = criterion.measure_of(experiment)
    scores = "model", "measure", "nll", measure
    blank = dict.fromkeys(("trial", "status", *scores, *BY_LINE, *OVER_SEEDS, "event_set", "best", "same_as"))
    named = {f"[{trial.label()}]": trial for trial in trials}
    rows, entries, lacking = dict[str, Row](), [], []
    for name, trial in named.items():
        workdir, model, error = folder.workdir(trial), criterion.model_of(experiment, trial), None
        try:
            if not (error := folder.failure(trial) or _distrust(workdir, model)):
                load, resamples = partial(_load, workdir), getattr(trial.config, "resamples", 1000)
                entries.append(Entry(name, load, model, measure, trial.label(without="seeds"), resamples))
        except IntegrityError as damage:
            error = f"{damage} Delete its folder to run it again."
        except _NoSuchModel as lack:
            lacking.append(lack)
        row: Row = {axis: cell(value) for axis, value in trial.point.items()} | blank
        row |= {"trial": workdir.relative_to(root).as_posix(), "status": "failed" if error else "finished"}
        rows[name] = row | {"measure": measure, "best": False, "error": error}
    if lacking and not entries:
        raise InputError(f"{lacking[0]} The trials are kept, so another `model` reruns none.")

    sets, best = rank(entries), []
    for ranked in (dict(row) for found in sets for row in found.rows):
        row = rows[name := ranked.pop("name")]
        row |= ranked | {"same_as": ranked["same_as"] and rows[ranked["same_as"]]["trial"]}
        if row["best"]:
            command = _command(read_run(root / row["trial"]).results, named[name])
            best.append({key: row[key] for key in ("trial", *scores, "event_set")} | {"command": command})
    notes = list(_notes(sets, named))
    if failed := sum(bool(row["error"]) for row in rows.values()):
        notes.insert(0, f"{failed} of {len(rows)} trials failed: the column error of trials.csv says why.")
    if lacking:
        notes.append(f"{len(lacking)} of {len(rows)} trials lack `model={criterion.model}`, so have no rank.")
    return Summary(list(rows.values()), best, notes)


def _load(workdir: Path) -> ScoredRun:
    return ScoredRun.stored(read_run(workdir))


def _distrust(workdir: Path, model: str | None) -> str | None:
    """Says why a trial's results cannot be trusted, if so. Running it again would give the same."""
    run = read_run(workdir)
    scores = ScoredRun.stored(run).scores
    try:
        nll = scores.splits["dev"].mean_nll(scores.choose(model))
    except InputError as error:
        raise _NoSuchModel(error) from None
    failed = [name for name, passed in run.results["checks"].items() if not passed]
    if not failed and math.isfinite(nll):
        return None
    return f"Its dev NLL is {nll:.4g}, and it failed these checks: {', '.join(failed or ['a finite NLL'])}."


def _command(results: Record, trial: Trial) -> str:
    defaults = plain(settings.defaults(trial.config))
    given = {
        name: value
        for name, value in sorted((first_defaults(trial.config) | results["flags"]).items())
        if name in trial.point or value != defaults.get(name)
    }
    return shlex.join(["treeheap", results["experiment"], *flags.as_arguments(given)])


def _notes(sets: list[EventSet], trials: dict[str, Trial]) -> Iterator[str]:
    rows = {row["name"]: row for found in sets for row in found.rows}
    if any(trials[name].config.scores_sealed for name in rows):
        yield "Each trial also scored `sealed_corpus` as its test, and logged that. This table ignores it."
    if len(sets) > 1:
        yield (
            f"The trials scored {len(sets)} different sets of events, so a score compares only within "
            f"its event_set, and each set has its own best. Between the first two, "
            f"{why_events_differ(sets[0].common.events, sets[1].common.events)}"
        )
    if twins := [(trials[name], trials[row["same_as"]], row) for name, row in rows.items() if row["same_as"]]:
        first, _, row = twins[0]
        axes = [axis for axis in first.point if any(a.point[axis] != b.point[axis] for a, b, _ in twins)]
        advice = seed_advice(first.config, axes) or "Check the axis, or rank another `model` or `measure`."
        yield (
            f"Trials with the very same scores are not ranked against each other. Changing "
            f"{listed(f'`{axis}`' for axis in axes)} made no difference to the "
            f"{MEASURES[row['measure']]} of {row['model']}. {advice}"
        )
    for number, found in enumerate(sets, 1):
        yield from (f"Event set {number}: " * (len(sets) > 1) + note for note in found.common.notes())
        if ahead := [row for row in found.rows if (row["seed_mean"] or 0) > 0]:
            leader = trials[max(ahead, key=lambda row: row["seed_mean"])["name"]].label(without="seeds")
            yield f"The best trial owes its place to its seed. Over all the seeds, {leader} is best."
