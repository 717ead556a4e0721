"""Runs an experiment into a workdir: admits the run, trains and scores, and commits its files."""

import dataclasses
import logging
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

from treeheap_jax import trees
from treeheap_jax.errors import IntegrityError
from treeheap_jax.evaluation import event_scores
from treeheap_jax.experiments import Execution, Results
from treeheap_jax.experiments.config import Config
from treeheap_jax.experiments.prepare import read_text
from treeheap_jax.experiments.results import NewLines
from treeheap_jax.models import save_model
from treeheap_jax.progress import stage, stopwatch
from treeheap_jax.settings import Settings, setting
from treeheap_jax.storage import checkpoints
from treeheap_jax.storage import results as stored
from treeheap_jax.storage.environment import environment
from treeheap_jax.storage.results import Record, Row
from treeheap_jax.storage.runs import find_run, read_run
from treeheap_jax.storage.trained import TrainedModels
from treeheap_jax.storage.workdir import Workdir, finished_runs, open_workdir, workdir_path
from treeheap_jax.text import Tokenized

from . import admission, catalog, flags
from .output import latex, tensorboard, terminal
from .output.tables import Output, Table, View
from .process import mode
from .process.plugins import plugin_facts

if TYPE_CHECKING:
    from .experiment import Experiment, Presentation

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Destination(Settings):
    workdir: str = setting(str, "", "The folder for the results.")
    overwrite: bool = setting(bool, False, "Replace a run in the workdir that was trained otherwise.")


def launch(experiment: "Experiment", config: Config, destination: Destination, values: flags.Values) -> None:
    """Runs the experiment, and prints its results. `values` give its `Execution` and its plugins."""
    execution = flags.build(values, Execution)
    if execution.hosts.process_id:  # It only does its share, and writes nothing.
        with execution.hosts.joined():
            experiment.run(config, execution, text=_read(config, execution, values))
        return
    output, _ = store(experiment, config, destination, values, execution)
    show(experiment, workdir_path(destination.workdir), output.views)


def show(presentation: "Presentation", root: Path, views: Iterable[View]) -> None:
    """Prints the tables and findings of a run that has just finished. A failed check is an error."""
    run = read_run(root)
    for view in views:
        terminal.print_table(*view)
    presentation.show(run)
    _log.info("Results are in %s", root)
    if failed := [name for name, passed in run.results["checks"].items() if not passed]:
        raise IntegrityError(f"Failed checks: {', '.join(failed)}. See {root / stored.NAME}.")


def store(
    experiment: "Experiment",
    config: Config,
    destination: Destination,
    values: flags.Values,
    execution: Execution,
) -> tuple[Output, Record]:
    """Runs the experiment and commits its workdir. Returns what is to be shown, and its record."""
    with admitted(experiment, config, destination, values) as (workdir, record), stopwatch() as seconds:
        with execution.hosts.joined(), tensorboard.watching(workdir.root / "tensorboard") as watch:
            text = _read(config, execution, values)
            record["data"] = text.facts
            rules = admission.Admission(config, workdir.root, text.tokenizer)
            workdir.conflict = rules.conflict
            workdir.begin(record)
            execution = dataclasses.replace(_within(workdir, record, execution), watch=watch)
            results = experiment.run(config, execution, text=text)
        if config.scores_sealed:  # Before anything about it is shown or kept.
            when = datetime.now(UTC).isoformat(timespec="seconds")
            arguments = " ".join(flags.as_arguments(record["flags"]))
            workdir.log_sealed_opening(f"{when}\t{experiment.name}\t{arguments}")
        output, findings = _write(experiment, workdir, results, execution.trained)
        notes = [flags.with_flags(note, set(values)) for note in results.notes]
        record |= findings | {"data": text.facts | results.basis.facts, "notes": notes, "seconds": seconds}
        admission.keep_if_changed(workdir, config)
        earlier = None if destination.overwrite else find_run(workdir.root)
        if earlier and rules.would_lose(earlier.results, record):
            workdir.keep_earlier(earlier)
        publish(workdir, record, output.tables)
    return output, record


def new_record(experiment: str, settings: Record, values: flags.Values) -> Record:
    """Returns a run's first record, with its plugins and mode. It refuses what flags.txt could not hold."""
    plugins = {"plugins": values.plugins} if values.plugins else {}
    record = stored.new_results(experiment, settings | plugins | mode.recorded(values))
    flags.flagfile(record["flags"])
    return record


@contextmanager
def admitted(
    experiment: "Experiment", config: Config, destination: Destination, values: flags.Values
) -> Iterator[tuple[Workdir, Record]]:
    """Yields the locked workdir and the run's first record, unless its settings rule the workdir out."""
    record = new_record(experiment.name, config.record(), values)
    conflict = admission.Admission(config, workdir_path(destination.workdir)).conflict
    with open_workdir(destination.workdir, destination.overwrite, conflict) as workdir:
        admission.require_safe(workdir.root, experiment.name, [config], values)
        workdir.admit(record | {"data": config.referred_to() | plugin_facts(values.plugins)})
        yield workdir, record


def publish(workdir: Workdir, record: Record, tables: Mapping[str, Table]) -> None:
    """Adds flags.txt and the tables to `workdir.out`, commits it, and only then draws the figures."""
    flagfile = flags.flagfile(record["flags"])
    (workdir.out / "flags.txt").write_text(flagfile, encoding="utf-8", errors="surrogateescape")
    for name, table in tables.items():
        (workdir.out / f"{name}.csv").write_bytes(stored.csv_bytes(table.columns, table.rows))
        if len(table.rows) <= latex.MOST_ROWS:
            (workdir.out / f"{name}.tex").write_bytes(latex.latex_bytes(table.columns, table.rows))
    record |= {"tables": {name: table.rows for name, table in tables.items()}, "environment": environment()}
    workdir.publish(record)
    try:
        with stage("figures"):
            files = figure_files(record["experiment"], record["tables"])
    except Exception:
        _log.warning(
            "The results are in %s, but their figures could not be drawn. `report` draws them again.",
            workdir.root,
            exc_info=True,
        )
    else:
        workdir.add_files(record, files)


def figure_files(experiment: str, tables: Mapping[str, list[Row]]) -> dict[str, bytes]:
    """Draws the figures of these tables. Returns each as PNG and as PDF, by file name."""
    files: dict[str, bytes] = {}
    for name, drawing in catalog.presentation(experiment).draw(tables).items():
        files |= {f"{name}.png": drawing.png(), f"{name}.pdf": drawing.pdf()}
        if drawing.font_advice:
            _log.warning("%s.png is partly unreadable. %s", name, drawing.font_advice)
    return files


def _read(config: Config, execution: Execution, values: flags.Values) -> Tokenized:
    """Reads the text. Its facts gain what only a command knows of a model's identity."""
    text = read_text(config, execution)
    return text._replace(facts=text.facts | plugin_facts(values.plugins) | mode.recorded(values))


def _within(workdir: Workdir, record: Record, execution: Execution) -> Execution:
    """Returns the execution that trains in this workdir. A sweep's trials bring the store that they share."""
    lenders = tuple(
        run
        for run in finished_runs(workdir.root)
        if not admission.has_store(run.results) and not workdir.conflict(run.results, record)
    )
    if record["flags"]["keep_sealed_tenth"]:
        _log.info("The corpus's sealed tenth stays out of training (--keep_sealed_tenth), and is not scored.")
    store = execution.store or workdir.trained
    return dataclasses.replace(execution, resume_dir=workdir.resume, store=store, lenders=lenders)


def _write(
    experiment: "Experiment", workdir: Workdir, results: Results, trained: TrainedModels
) -> tuple[Output, Record]:
    """Writes the run's models, scores and curves. Returns what is to be shown, and what is to be recorded."""
    out, context = workdir.out, results.basis
    (out / "tokenizer.model").write_bytes(context.tokenizer.model)
    if context.tree.depth:
        trees.write_tree(out / "tree.tsv", context.tree, context.vocabulary, context.tokenizer)
    results.event_scores.save(out / event_scores.NAME)
    for name, curve in results.curves.items():
        tensorboard.write_curve(out / "tensorboard" / name, curve)
    saved, folders = {}, [trained.folder, out / "checkpoints", workdir.root / "checkpoints"]
    with stage("checkpoints"):
        for name, model in results.models.items():
            saved[name] = save_model(out / "checkpoints" / name, model)
            others = (path for folder in folders if folder for path in folder.glob("[!.]*"))
            checkpoints.link_equal_files(out / "checkpoints" / name, others)
    output = _with_new_lines(experiment.present(results, saved), results)
    reloads = {"reload_exact": all(model.reload_exact for model in saved.values())} if saved else {}
    return output, {
        "checks": reloads | results.checks,
        "claims": {claim.name: claim.record() for claim in output.claims},
        "checkpoints": {name: model.sha256 for name, model in saved.items()},
    }


def _with_new_lines(output: Output, results: Results) -> Output:
    if not results.new_lines:
        return output
    table = Table.of(NewLines, results.new_lines)
    headlines = {model.full_name for model in results.event_scores.models if model.headline}
    title = "All scored lines, and those that do not occur in training"
    view = table.view(title, where=lambda row: row["model"] in headlines)
    return output._replace(tables=output.tables | {"new_lines": table}, views=[*output.views, view])
