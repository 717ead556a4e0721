"""`sweep`: runs an experiment over a grid of settings, and compares the trials on dev."""

import logging
from dataclasses import dataclass
from pathlib import Path

from absl import flags as absl_flags

from treeheap_jax.errors import InputError
from treeheap_jax.experiments import Execution
from treeheap_jax.experiments.networks.config import OF_THE_WEIGHTS
from treeheap_jax.settings import Settings, setting
from treeheap_jax.storage.results import Record, Row
from treeheap_jax.storage.workdir import open_workdir, workdir_path

from .. import admission, catalog, flags, standings
from ..catalog import EXPERIMENTS
from ..experiment import HOST_FLAGS, Experiment
from ..output import terminal
from ..output.tables import Table
from ..process.plugins import plugin_facts
from ..running import Destination, new_record, publish, show
from ..subjects.sweep import PRESENTATION
from ..sweeps import grid
from ..sweeps.grid import Criterion
from ..sweeps.summary import summarize
from ..sweeps.worker import TrialFolder, Worker, folder_with_flags

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Subject(Settings):
    """Holds the first word after `sweep`, which decides which other flags there are."""

    command: str | None = setting(str, None, "The experiment, as in `sweep posterior`.", choices=EXPERIMENTS)


@dataclass(frozen=True, kw_only=True)
class WorkerConfig(Settings):
    trials_at_once: int | None = setting(
        int, None, "The most trials that a worker takes under one vmap.", low=1, high=grid.MAX_TRIALS
    )
    retry_failed: bool = setting(bool, False, "Run the trials that failed without results again.")


def define_flags(values: flags.Values) -> None:
    flags.define(values, Destination, workdir="runs/sweep")
    absl_flags.DEFINE_multi_string("over", [], "An axis, as NAME=V1,V2. Give it once for each.", values)
    flags.define(values, Criterion)
    flags.define(values, WorkerConfig)
    if experiment := _experiment(values):
        flags.define(values, experiment.config)
        flags.define(values, Execution, set(experiment.execution_flags) - set(HOST_FLAGS))


def main(values: flags.Values) -> None:
    experiment = _experiment(values)
    if experiment is None:
        names = ", ".join(EXPERIMENTS)
        raise InputError(f"Name the experiment, as in `sweep posterior`. Choose from {names}.")
    options, destination = flags.build(values, WorkerConfig), flags.build(values, Destination)
    root = workdir_path(destination.workdir)
    admission.keep_earlier_defaults(values, experiment.config, folder_with_flags(root))
    axes = grid.parse_axes(experiment, values, values.over)
    trials = grid.make_trials(experiment, values, axes)
    criterion = flags.build(values, Criterion)
    criterion.check(experiment, trials)
    if advice := grid.seed_advice(trials[0].config, axes):
        _log.warning("%s", advice)
    record = _record(experiment, values, axes, trials[0])
    conflict = admission.Admission(trials[0].config, root).conflict
    with open_workdir(destination.workdir, destination.overwrite, conflict, wait=True) as workdir:
        admission.require_safe(workdir.root, "sweep", [trial.config for trial in trials], values)
        workdir.admit(record)
        folder = TrialFolder(workdir.root)
        for trial in trials:
            folder.adopt(trial)
            if options.retry_failed:
                folder.forget_failure(trial)
    Worker(experiment, values, folder, options.trials_at_once).finish(trials)

    # The trials are read under the lock, so that no worker replaces a newer table with an older one.
    with open_workdir(destination.workdir, destination.overwrite, conflict, wait=True) as workdir:
        rows, best, notes = summarize(trials, folder, root, experiment, criterion)
        workdir.begin(record)
        over = [f"{name}={flags.as_text([*map(flags.as_text, items)])}" for name, items in axes.items()]
        chosen = {"model": criterion.model, "measure": criterion.measure_of(experiment), "over": over}
        notes = [flags.with_flags(note, set(values)) for note in notes]
        findings = {"flags": record["flags"] | chosen, "best": best, "notes": notes}
        publish(
            workdir, record | findings, {"trials": Table(list(rows[0]), ([*row.values()] for row in rows))}
        )
    _show(rows, best, axes, root)
    if all(row["status"] == "failed" for row in rows):
        raise InputError(f"Every trial failed. The first says: {rows[0]['error']}")


def _experiment(values: flags.Values) -> Experiment | None:
    name = flags.build(values, Subject).command
    return catalog.experiment(name) if name else None


def _record(experiment: Experiment, values: flags.Values, axes: grid.Axes, first: grid.Trial) -> Record:
    """Returns what tells this sweep from another: all but its axes, which may grow, and what it ranks."""
    fixed = {name: value for name, value in first.config.record().items() if name not in axes}
    fixed |= {name: values[name].value for name in fixed.keys() & grid.KEEP_THE_EVENTS}
    if axes.keys() & {"task", "init_from"}:  # Each trial works out the sizes that the user did not give.
        for name in fixed.keys() & {*OF_THE_WEIGHTS, "tokenizer", "models"}:
            if not values[name].present and values[name].value == values[name].default:
                del fixed[name]
    files = {f"{name}_files_sha256": digest for name, digest in first.files.items() if name not in axes}
    record = new_record("sweep", {"command": experiment.name} | fixed, values)
    return record | {"data": files | plugin_facts(values.plugins)}


def _show(rows: list[Row], winners: list[Row], axes: grid.Axes, root: Path) -> None:
    terminal.print_table(
        "trials: the model's score on dev, and its lead over the best, with 95% intervals",
        standings.table(rows, lambda row: {name: str(row[name]) for name in axes}),
    )
    for best in winners:
        among = f" in event set {best['event_set']}" if len(winners) > 1 else ""
        terminal.print_section(f"The best on dev{among} is {best['trial']}. To repeat it:", [best["command"]])
    show(PRESENTATION, root, views=[])
