"""The table of a sweep's trials, and the best of them. Only their scores on dev are read."""

import math
import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from treeheap_jax import settings
from treeheap_jax.errors import IntegrityError
from treeheap_jax.evaluation import paired
from treeheap_jax.evaluation.event_scores import SplitScores
from treeheap_jax.experiments.differences import compare, stored_scores, why_events_differ
from treeheap_jax.storage.results import Record, Row, plain
from treeheap_jax.storage.runs import read_run

from .. import flags
from ..output.tables import Table
from .folder import TrialFolder
from .grid import Trial, cell

_OVER_SEEDS = ("seed_mean", "seed_low", "seed_high")
_COLUMNS = (
    "trial",
    "status",
    "model",
    "nll",
    "mean",
    "low",
    "high",
    *_OVER_SEEDS,
    "event_set",
    "best",
    "error",
)


class Summary(NamedTuple):
    table: Table
    best: list[Row]  # For each set of events: the trial, its NLL, and the command that repeats it.
    notes: list[str]


class _Finished(NamedTuple):
    trial: Trial
    workdir: Path
    row: Row  # In the table.
    by_seed: dict[int | None, float]  # The dev NLL of its headline model.
    events: SplitScores  # Without its arrays, which a large sweep could not hold.
    command: str

    @property
    def setting(self) -> str:
        """Its place in the grid, whatever its seeds."""
        point = {name: value for name, value in self.trial.point.items() if name != "seeds"}
        return self.trial._replace(point=point).label


def summarize(trials: list[Trial], folder: TrialFolder, root: Path) -> Summary:
    rows, by_events = [], defaultdict(list)
    for trial in trials:
        workdir = folder.workdir(trial)
        row = {name: cell(value) for name, value in trial.point.items()} | dict.fromkeys(_COLUMNS)
        row |= {"trial": workdir.relative_to(root).as_posix(), "status": "failed", "best": False}
        try:
            row["error"] = folder.failure(trial)
            if not row["error"] and (finished := _read(trial, workdir, row)):
                by_events[finished.events.sha256].append(finished)
        except IntegrityError as error:
            row["error"] = f"{error} Delete its folder to run it again."
        rows.append(row)
    best = [_compare_with_best(group, number) for number, group in enumerate(by_events.values(), 1)]
    return Summary(
        Table(list(rows[0]), (list(row.values()) for row in rows)),
        [
            {key: one.row[key] for key in ("trial", "nll", "event_set")} | {"command": one.command}
            for one in best
        ],
        list(_notes(rows, best, list(by_events.values()))),
    )


def _failed_checks(results: Record, nll: float) -> str | None:
    """Such a trial has results, but they cannot be trusted. Running it again would give the same."""
    failed = [name for name, passed in results["checks"].items() if not passed]
    if failed or not math.isfinite(nll):
        return (
            f"Its dev NLL is {nll:.4g}, and it failed these checks: {', '.join(failed or ['a finite NLL'])}."
        )
    return None


def _read(trial: Trial, workdir: Path, row: Row) -> _Finished | None:
    """Fills in the trial's row. One that failed a check gets its error, and gives None."""
    run = read_run(workdir)
    scores = stored_scores(run)
    headline, dev = scores.choose(), scores.splits["dev"]
    nll = dev.mean_nll(headline)
    if error := _failed_checks(run.results, nll):
        row["error"] = error
        return None
    row |= {"status": "finished", "model": scores.models[headline[0]].name, "nll": nll}
    by_seed = {scores.models[index].seed: dev.mean_nll([index]) for index in headline}
    return _Finished(trial, workdir, row, by_seed, dev.without_events(), _command(run.results, trial))


def _compare_with_best(group: list[_Finished], event_set: int) -> _Finished:
    """Fills in the rows of trials that scored the same events, and returns the best."""
    best, by_setting = min(group, key=lambda one: one.row["nll"]), _by_setting(group)
    best_scores = stored_scores(read_run(best.workdir))
    for one in group:
        resamples = getattr(one.trial.config, "resamples", 1000)
        by_line = compare(one.workdir, best_scores, resamples=resamples)[0]
        one.row.update(
            mean=by_line.mean, low=by_line.low, high=by_line.high, event_set=event_set, best=one is best
        )
        sides = by_setting[best.setting], by_setting[one.setting]
        if max(map(len, sides)) > 1:
            one.row.update(zip(_OVER_SEEDS, paired.over_seeds(*sides), strict=True))
    return best


def _by_setting(group: list[_Finished]) -> dict[str, dict[int | None, float]]:
    found: dict[str, dict[int | None, float]] = defaultdict(dict)
    for one in group:
        found[one.setting] |= one.by_seed
    return found


def _command(results: Record, trial: Trial) -> str:
    defaults: Mapping[str, Any] = plain(settings.defaults(trial.config))
    own = {
        name: value
        for name, value in results["flags"].items()
        if name in trial.point or value != defaults.get(name)
    }
    return shlex.join(["treeheap", results["experiment"], *flags.flagfile(own).split("\n")[:-1]])


def _notes(rows: list[Row], best: list[_Finished], groups: list[list[_Finished]]) -> Iterator[str]:
    if failed := sum(row["status"] == "failed" for row in rows):
        yield f"{failed} of {len(rows)} trials failed: the column error of trials.csv says why."
    if any(one.trial.config.scores_sealed for one in best):
        yield "Each trial also scored `sealed_corpus` as its test, and logged that. This table ignores it."
    if len(best) > 1:
        yield (
            f"The trials scored {len(best)} different sets of events, so an NLL compares only within "
            f"its event_set, and each set has its own best. Between the first two, "
            f"{why_events_differ(best[0].events, best[1].events)}"
        )
    for winner, group in zip(best, groups, strict=True):
        means = {setting: fmean(by_seed.values()) for setting, by_seed in _by_setting(group).items()}
        if means[leader := min(means, key=means.__getitem__)] < means[winner.setting]:
            yield f"The best trial owes its place to its seed. On the mean of the seeds, {leader} is best."
