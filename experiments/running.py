"""Runs an experiment into a workdir: admits the run, trains and scores, and commits its files."""

import dataclasses
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

from treeheap_jax import progress, settings, trees
from treeheap_jax.errors import IntegrityError
from treeheap_jax.evaluation import event_scores
from treeheap_jax.experiments import Execution, Results
from treeheap_jax.experiments.config import Config
from treeheap_jax.experiments.prepare import read_text
from treeheap_jax.experiments.results import NewLines
from treeheap_jax.models import save_model
from treeheap_jax.settings import Settings, setting
from treeheap_jax.storage import results as stored
from treeheap_jax.storage.environment import environment
from treeheap_jax.storage.results import Record, Row
from treeheap_jax.storage.runs import read_run
from treeheap_jax.storage.workdir import Workdir, open_workdir, workdir_path

from . import catalog, flags, inputs
from .output import tensorboard, terminal
from .output.tables import Output, Table
from .process import mode

if TYPE_CHECKING:
    from .experiment import Experiment

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Destination(Settings):
    workdir: str = setting(str, "", "The folder for the results.")
    overwrite: bool = setting(bool, False, "Replace the results of a different run in the workdir.")


def launch(experiment: "Experiment", config: Config, destination: Destination, values: flags.Values) -> None:
    """`values` give the rest: how the run is executed, its plugins, and the flags that notes may name."""
    execution = flags.build(values, Execution)
    if execution.hosts.process_id:  # It only does its share, and writes nothing.
        with execution.hosts.joined():
            experiment.run(config, execution)
        return
    output, record = store(experiment, config, destination, values, execution)
    root = workdir_path(destination.workdir)
    for view in output.views:
        terminal.print_table(*view)
    experiment.show(read_run(root))
    _log.info("Results are in %s", root)
    if failed := [name for name, passed in record["checks"].items() if not passed]:
        raise IntegrityError(f"Failed checks: {', '.join(failed)}. See {root / stored.NAME}.")


def store(
    experiment: "Experiment",
    config: Config,
    destination: Destination,
    values: flags.Values,
    execution: Execution,
) -> tuple[Output, Record]:
    """Runs the experiment and commits its workdir. Returns what is to be shown, and its record."""
    with (
        admitted(experiment, config, destination, values) as (workdir, record),
        progress.stopwatch() as seconds,
    ):
        with execution.hosts.joined():
            text = read_text(config, execution)
            workdir.begin(record | {"data": text.facts})
            results = experiment.run(
                config, dataclasses.replace(execution, resume_dir=workdir.resume), text=text
            )
        if config.scores_sealed:  # Before anything about it is shown or kept.
            when = datetime.now(UTC).isoformat(timespec="seconds")
            workdir.log_sealed_opening(
                f"{when}\t{experiment.name}\t{' '.join(flags.flagfile(record['flags']).splitlines())}"
            )
        output, findings = _write(experiment, workdir, record, results)
        record |= findings | {"notes": [flags.with_flags(note, set(values)) for note in results.notes]}
        inputs.keep_if_changed(workdir, config)
        workdir.publish(record | {"environment": environment(), "seconds": seconds})
    return output, record


@contextmanager
def admitted(
    experiment: "Experiment", config: Config, destination: Destination, values: flags.Values
) -> Iterator[tuple[Workdir, Record]]:
    """The locked workdir and the run's empty record, unless its settings rule the workdir out."""
    plugins = {"plugins": values.plugins} if values.plugins else {}
    record = stored.new_results(experiment.name, config.record() | plugins | mode.recorded(values))
    flags.flagfile(record["flags"])
    defaults = stored.plain(settings.defaults(config))
    with open_workdir(destination.workdir, destination.overwrite, defaults) as workdir:
        inputs.require_safe(workdir.root, experiment.name, [config], values)
        workdir.admit(record)
        yield workdir, record


def _write(
    experiment: "Experiment", workdir: Workdir, record: Record, results: Results
) -> tuple[Output, Record]:
    """Writes every file but results.json. Returns what is to be shown, and what is to be recorded."""
    out, basis = workdir.out, results.basis
    (out / "flags.txt").write_text(
        flags.flagfile(record["flags"]), encoding="utf-8", errors="surrogateescape"
    )
    (out / "tokenizer.model").write_bytes(basis.tokenizer.model)
    if basis.tree.depth:
        trees.write_tree(out / "tree.tsv", basis.tree, basis.vocabulary, basis.tokenizer)
    results.event_scores.save(out / event_scores.NAME)
    for name, curve in results.curves.items():
        tensorboard.write_curve(out / "tensorboard" / name, curve)
    with progress.stage("checkpoints"):
        saved = {
            name: save_model(out / "checkpoints" / name, model) for name, model in results.models.items()
        }
    output = _with_new_lines(experiment.present(results, saved), results)
    tables = write_tables(out, experiment.name, output.tables)
    reloads = {"reload_exact": all(one.reload_exact for one in saved.values())} if saved else {}
    return output, {
        "data": dict(basis.facts),
        "tables": tables,
        "checks": reloads | results.checks,
        "claims": {claim.name: claim.record() for claim in output.claims},
        "checkpoints": {name: one.sha256 for name, one in saved.items()},
    }


def _with_new_lines(output: Output, results: Results) -> Output:
    if not results.new_lines:
        return output
    table = Table.of(NewLines, results.new_lines)
    headlines = {model.full_name for model in results.event_scores.models if model.headline}
    title = "All scored lines, and those that do not occur in training"
    view = table.view(title, where=lambda row: row["model"] in headlines)
    return output._replace(tables=output.tables | {"new_lines": table}, views=[*output.views, view])


def write_tables(folder: Path, experiment: str, tables: Mapping[str, Table]) -> dict[str, list[Row]]:
    """Writes each table as CSV, and their figures as PNG and PDF. Returns the rows, by table."""
    for name, table in tables.items():
        (folder / f"{name}.csv").write_bytes(stored.csv_bytes(table.columns, table.rows))
    rows = {name: table.rows for name, table in tables.items()}
    with progress.stage("figures"):
        for name, drawing in catalog.presentation(experiment).draw(rows).items():
            (folder / f"{name}.png").write_bytes(drawing.png())
            (folder / f"{name}.pdf").write_bytes(drawing.pdf())
            if drawing.font_advice:
                _log.warning("%s.png is partly unreadable. %s", name, drawing.font_advice)
    return rows
