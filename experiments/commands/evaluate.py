"""`evaluate`: scores stored models on new text into a workdir, and words and draws the result."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path
from statistics import fmean

import numpy as np

from treeheap_jax import progress
from treeheap_jax.errors import InputError
from treeheap_jax.evaluation import event_scores
from treeheap_jax.experiments import Difference, EvaluateConfig, run_evaluate
from treeheap_jax.experiments.comparisons import BITS, MEASURES, sign_of
from treeheap_jax.experiments.context_curves import AtContext, AtPosition
from treeheap_jax.experiments.evaluate.inputs import Inputs, read_inputs
from treeheap_jax.settings import Settings, setting
from treeheap_jax.storage import results as stored
from treeheap_jax.storage.cache import Cache
from treeheap_jax.storage.results import Record, Row
from treeheap_jax.storage.runs import FinishedRun
from treeheap_jax.storage.workdir import open_workdir

from .. import admission, flags, running
from ..experiment import Presentation
from ..explanations import Explanations
from ..findings import Answer
from ..output.rows import select
from ..output.tables import Table, View, columns_of
from ..output.wording import Lead, as_float, counted, number
from ..plotting import plots
from ..plotting.drawing import Drawing
from ..subjects.networks import documents

_NAME = "evaluate"
_COMPARISONS = [name for name in columns_of(Difference) if not name.endswith("labels")]
_TASKS = {"gap": "that fill gaps", "next": "of the next token", "translation": "that translate"}


@dataclass(frozen=True, kw_only=True)
class Destination(Settings):
    output: str = setting(str, f"runs/{_NAME}", "The new workdir, for the results.", path=True)
    overwrite: bool = setting(bool, False, "Replace the results of a different run in the output.")


def define_flags(values: flags.Values) -> None:
    for settings in (EvaluateConfig, Destination, Cache):
        flags.define(values, settings)


def main(values: flags.Values) -> None:
    config, destination = flags.build(values, EvaluateConfig), flags.build(values, Destination)
    with progress.stopwatch() as seconds:
        config = (inputs := read_inputs(config)).config
        _require_apart(Path(destination.output).resolve(), config, inputs)
        record = running.new_record(_NAME, config.record(), values) | {"data": inputs.facts}
        try:
            with open_workdir(destination.output, destination.overwrite) as workdir:
                admission.require_safe(workdir.root, _NAME, [config], values)  # type: ignore[list-item]
                workdir.begin(record)
                results = run_evaluate(config, inputs=inputs)
                results.scores.save(workdir.out / event_scores.NAME)
                tables = {"runs": _table(results.runs)}
                tables["comparisons"] = Table.of(_COMPARISONS, results.comparisons)
                if results.translations:
                    tables["translations"] = _table(results.translations)
                if config.reads_documents:
                    tables["by_position"] = Table.of(AtPosition, results.by_position)
                    tables["by_context"] = Table.of(AtContext, results.by_context)
                notes = [flags.with_flags(note, set(values)) for note in results.notes]
                record.update(data=dict(results.facts), checks=results.checks, notes=notes, seconds=seconds)
                running.publish(workdir, record, tables)
        except InputError as error:
            raise InputError(str(error).replace("another `workdir`", "another `output`")) from None
    views = [*_views(tables["runs"], tables["comparisons"])]
    views += [documents.context_view(tables["by_context"])] if config.reads_documents else []
    running.show(PRESENTATION, workdir.root, views)


def _views(runs: Table, comparisons: Table) -> Iterator[View]:
    """Yields the terminal's tables. They call a model by its `name`, and prefer `nll` to `line_nll`."""
    columns = [column for column in runs.columns if column not in ("workdir", "model", "name")]
    yield View("Each model, with a 95% interval", runs.rows, ["name", *columns])
    rows = _named(comparisons.rows, runs.rows)
    by_token = {(row["model"], row["against"]) for row in rows if row["measure"] == "nll"}
    rows = [
        row for row in rows if row["measure"] != "line_nll" or (row["model"], row["against"]) not in by_token
    ]
    columns = ["model", "against", "measure", "unit", "mean", "low", "high"]
    yield View("How much better a model is than another", rows, columns)


def _named(comparisons: Sequence[Row], runs: Sequence[Row]) -> list[Row]:
    """Returns the comparisons with the two models' names as `model` and `against`."""
    names = {(row["workdir"], row["model"]): row["name"] for row in runs}
    sides = {"model": itemgetter("workdir", "model"), "against": itemgetter("against", "against_model")}
    return [row | {side: names[key(row)] for side, key in sides.items()} for row in comparisons]


def _require_apart(root: Path, config: EvaluateConfig, inputs: Inputs) -> None:
    """Refuses an output that is a file, or that overlaps one of the runs."""
    if root.is_file():
        raise InputError(f"`output={root}` is a file. Name a folder for the new workdir.")
    named = [folder for folder in map(Path, config.workdir) if (folder / stored.NAME).exists()]  # type: ignore[arg-type]
    for folder in (*named, *(run.stored.run.folder for run in inputs.runs)):
        if root.is_relative_to(folder) or folder.is_relative_to(root):
            raise InputError(
                f"`output={root}` overlaps the run in {folder}, which must stay as it is. Name another."
            )


def _table(rows: Sequence[Row]) -> Table:
    return Table(list(rows[0]), (list(row.values()) for row in rows))


def _comparable(runs: Sequence[Row]) -> Iterator[tuple[str, str, list[Row]]]:
    """Yields each task, the measure under which its models compare, and their rows."""
    if "accuracy" in runs[0]:
        yield "", "accuracy", list(runs)
        return
    for task in dict.fromkeys(row["task"] for row in runs):
        rows = [row for row in runs if row["task"] == task]
        by_token = len({row["event_set"] for row in rows}) == 1
        of_any_tokens = BITS if BITS in rows[0] else "line_nll"
        yield task, "bleu" if "bleu" in rows[0] else "nll" if by_token else of_any_tokens, rows


def _answer(run: FinishedRun) -> Answer:
    runs, comparisons = (run.results["tables"][name] for name in ("runs", "comparisons"))
    groups, findings = list(_comparable(runs)), []
    for task, measure, rows in groups:
        names, sign = list(dict.fromkeys(row["name"] for row in rows)), sign_of(measure)
        means = {name: fmean(as_float(row[measure]) for row in select(rows, name=name)) for name in names}
        best, *others = sorted(names, key=lambda name: np.nan_to_num(-sign * means[name], nan=np.inf))
        if not others:
            findings.append(f"The {MEASURES[measure]} of `{best}` is {number(means[best])}.")
            continue
        second, (better, extreme) = others[0], ("higher", "highest") if sign > 0 else ("lower", "lowest")
        earlier, later = sorted((best, second), key=names.index)
        row, *_ = select(
            _named(comparisons, runs), model=earlier, against=later, measure=measure
        )  # Then by seed.
        lead = Lead.of(row) if earlier == best else Lead.of(row).reversed()
        among = f"Of the models {_TASKS[task]}, " if len(groups) > 1 else ""
        findings.append(
            f"{among}`{best}` has the {extreme} {MEASURES[measure]}, {number(means[best])}. "
            f"That is {lead.than(f'that of `{second}`', better)}."
        )
    is_of_pairs = "accuracy" in runs[0]
    question = "How often do the stored models prefer the good sentence?"
    return Answer(
        question=question if is_of_pairs else "How well do the stored models predict this text?",
        finding=" ".join(findings),
        details=["Guessing would be right for half of the pairs. A tie counts as wrong."] * is_of_pairs,
    )


def _figures(tables: plots.Tables) -> dict[str, Drawing]:
    groups, figures = list(_comparable(stored.plain(tables["runs"].astype(object).to_dict("records")))), {}
    for task, measure, rows in groups:
        has_interval = measure in ("nll", "accuracy")
        points = [
            {"label": row["name"] + ("" if row["seed"] is None else f", seed {row['seed']:.0f}")}
            | {"value": row[measure]}
            | ({"low": row["low"], "high": row["high"]} if has_interval else {})
            for row in rows
        ]
        axis = f"{MEASURES[measure]} ({'higher' if sign_of(measure) > 0 else 'lower'} is better)"
        caption = f"Each model's {MEASURES[measure]} on the text."
        caption += " A bar is its 95% interval." * has_interval
        caption += " The paired intervals in `comparisons` tell whether two models differ." * (len(rows) > 1)
        figures["scores" if len(groups) == 1 else f"scores_{task}"] = plots.dots(points, axis, caption)
    return figures | documents.draw(tables)


def _scoring(results: Record, split: str) -> str:
    unit = "pair" if results["flags"]["pair"] or results["flags"]["minimal_pairs"] else "line"
    unit = "document" if "documents" in results["data"] else unit
    return f"Scored: {counted(results['data']['scored_lines'], unit)}. No model was trained or chosen here."


PRESENTATION = Presentation(
    answer=_answer,
    figures=_figures,
    scoring=_scoring,
    explanations=Explanations.read(__file__, "../subjects/networks/documents.toml", "evaluate.toml"),
    ranked_in_reports=False,  # It holds the models of several runs, and none stands for it.
)
