"""`sweep`: runs an experiment over a grid of settings, and compares the trials on dev."""

import logging
from dataclasses import dataclass
from pathlib import Path

from absl import flags as absl_flags

from treeheap_jax.errors import InputError
from treeheap_jax.experiments import Execution
from treeheap_jax.experiments.comparisons import MEASURES
from treeheap_jax.settings import Settings, setting
from treeheap_jax.storage import results as stored
from treeheap_jax.storage.results import Record
from treeheap_jax.storage.runs import read_run
from treeheap_jax.storage.workdir import Workdir, open_workdir, workdir_path

from .. import admission, catalog, flags
from ..catalog import EXPERIMENTS
from ..experiment import HOST_FLAGS, Experiment
from ..output import terminal
from ..process import mode
from ..process.plugins import plugin_facts
from ..running import Destination, publish
from ..sweeps import grid
from ..sweeps.grid import Criterion
from ..sweeps.summary import BY_LINE, OVER_SEEDS, Summary, summarize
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
        raise InputError(
            f"Name the experiment, as in `sweep posterior`. Choose from {', '.join(EXPERIMENTS)}."
        )
    options, destination = flags.build(values, WorkerConfig), flags.build(values, Destination)
    root = workdir_path(destination.workdir)
    admission.keep_earlier_defaults(values, folder_with_flags(root))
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

    measure = criterion.measure_of(experiment)
    # The trials are read under the lock, so that no worker replaces a newer table with an older one.
    with open_workdir(destination.workdir, destination.overwrite, conflict, wait=True) as workdir:
        summary = summarize(trials, folder, root, experiment, criterion)
        summary = summary._replace(notes=[flags.with_flags(note, set(values)) for note in summary.notes])
        _publish(workdir, record, _over(axes), {"model": criterion.model, "measure": measure}, summary)
    _show(summary, axes, measure, workdir.root)
    if all(row["status"] == "failed" for row in summary.table.rows):
        raise InputError(f"Every trial failed. The first says: {summary.table.rows[0]['error']}")


def _experiment(values: flags.Values) -> Experiment | None:
    name = flags.build(values, Subject).command
    return catalog.experiment(name) if name else None


def _record(experiment: Experiment, values: flags.Values, axes: grid.Axes, first: grid.Trial) -> Record:
    """Returns what tells this sweep from another: all but its axes, which may grow, and what it ranks."""
    fixed = {name: value for name, value in first.config.record().items() if name not in axes}
    # A trial may have been given these, to keep its events.
    fixed |= {
        name: values[name].value
        for name in ("event_window", "event_contexts", "joint_thinning")
        if name in fixed
    }
    plugins = {"plugins": values.plugins} if values.plugins else {}
    files = {f"{name}_files_sha256": digest for name, digest in first.files.items() if name not in axes}
    recorded = {"command": experiment.name} | fixed | plugins | mode.recorded(values)
    return stored.new_results("sweep", recorded) | {"data": files | plugin_facts(values.plugins)}


def _over(axes: grid.Axes) -> list[str]:
    """Returns the axes as flags that give them again, with absolute paths."""
    return [
        f"{name}={flags.as_text([flags.as_text(value) for value in values])}" for name, values in axes.items()
    ]


def _publish(workdir: Workdir, record: Record, over: list[str], ranked_by: Record, summary: Summary) -> None:
    flagfile = flags.flagfile(record["flags"] | ranked_by)
    flagfile += "".join(flags.flagfile({"over": axis}) for axis in over)
    workdir.begin(record)
    findings = {
        "flags": record["flags"] | ranked_by | {"over": over},
        "best": summary.best,
        "notes": summary.notes,
    }
    publish(workdir, record | findings, {"trials": summary.table}, flagfile)


def _show(summary: Summary, axes: grid.Axes, measure: str, root: Path) -> None:
    rows = summary.table.rows
    varied = [name for name in ("status", "event_set") if len({row[name] for row in rows} - {None}) > 1]
    filled = [name for name in (*OVER_SEEDS, "same_as") if any(row[name] for row in rows)]
    labels = {row["trial"]: " ".join(f"{name}={row[name]}" for name in axes) for row in reversed(rows)}
    shown = [
        row | {name: str(row[name]) for name in axes} | {"same_as": labels.get(row["same_as"])}
        for row in rows
    ]
    terminal.print_table(
        f"trials: the model's {MEASURES[measure]} on dev, and its lead over the best, with 95% intervals",
        shown,
        [*axes, *varied, "model", measure, *BY_LINE, *filled, "best"],
    )
    for best in summary.best:
        among = f" in event set {best['event_set']}" if "event_set" in varied else ""
        print(f"\nThe best on dev{among} is {terminal.printable(best['trial'])}. To repeat it:")
        print(f"  {terminal.printable(best['command'])}")
    if not summary.best:
        print("\nNo trial is named best.")
    catalog.presentation("sweep").show(read_run(root))
    _log.info("Results are in %s", root)
