"""Defines `probe`: its tables, its answer and its figures."""

from collections.abc import Mapping

import pandas as pd

from treeheap_jax.experiments import ProbeConfig, ProbeResults, run_probe
from treeheap_jax.experiments.networks.engine import COMPARISON_COLUMNS
from treeheap_jax.experiments.networks.label_task import ProbeRun
from treeheap_jax.experiments.networks.probe import Associativity
from treeheap_jax.models.stored import Saved
from treeheap_jax.storage.results import Record, Row
from treeheap_jax.storage.runs import FinishedRun

from ...experiment import TRAINING, Experiment
from ...explanations import Explanations
from ...findings import Answer, Contest, held_out_text
from ...output.rows import distinct, mean_of, select
from ...output.tables import Output, Table, columns_of
from ...output.wording import Lead, counted, listed, percent
from ...plotting import plots
from ...plotting.drawing import Drawing
from ...plotting.plots import Tables
from .figures import look_of

_FOLDING = "scan", "tree"  # The networks that are TreeHeap's own.
_SOLVED = 0.99  # The accuracy at which a task counts as solved.


def present(results: ProbeResults, saved: Mapping[str, Saved]) -> Output:
    is_generated, steps = results.runs[0].length is not None, results.basis.facts["steps"]
    runs = Table.of([name for name in columns_of(ProbeRun) if is_generated or name != "length"], results.runs)
    points = (
        (run.model, run.seed, steps * number // len(results.curves[run.checkpoint].loss), *point)
        for run in results.runs
        if run.split == "dev"
        for number, point in enumerate(zip(*results.curves[run.checkpoint], strict=True), 1)
    )
    tables = {
        "runs": runs,
        "comparisons": Table.of(COMPARISON_COLUMNS, results.comparisons),
        "associativity": Table.of(Associativity, results.associativity),
        "training": Table(("model", "seed", "step", "loss", "dev_nll"), points),
    }
    shown = f"model seed parameters {'length' if is_generated else 'split'} accuracy chance nll"
    title = "associativity: the same rows, folded from the left and from the right"
    return Output(tables, [runs.view("runs", shown), tables["associativity"].view(title)])


def answer(run: FinishedRun) -> Answer:
    """Answers for the longest test of a generated task, or for the last split of a file."""
    tables, flags = run.results["tables"], run.results["flags"]
    runs, names = tables["runs"], distinct(tables["runs"], "model")
    last = max(reversed(runs), key=lambda row: row.get("length", 0))

    def accuracy(model: str, split: str = last["split"]) -> float:
        return mean_of(runs, "accuracy", model=model, split=split)

    name = names[0] if flags["task"] else max(names, key=lambda model: accuracy(model, "dev"))
    others = sorted((other for other in names if other != name), key=accuracy, reverse=True)
    subject = f"`{name}`" if flags["task"] or not others else f"`{name}`, the best on dev,"
    chance = percent(last["chance"], 1)
    finding = f"{subject} is right {percent(accuracy(name), 1)} of the time, where chance is {chance}."
    if others:
        finding += f" {listed(f'`{other}` has {percent(accuracy(other), 1)}' for other in others)}."
    contest, details = None, []
    if others:
        lead = _lead(tables["comparisons"], name, others[0], last["split"])
        details.append(f"The accuracy of `{name}` is {lead.than(f'that of `{others[0]}`', 'higher')}.")
        if name in _FOLDING and others[0] not in _FOLDING:
            contest = Contest(f"`{name}`", f"`{others[0]}`", [lead])
    question, verdict = "Which network predicts the labels of held-out rows best?", ""
    if flags["task"]:
        question = (
            f"Does `{name}` solve `{flags['task']}` at {last['length']:,} symbols, "
            f"after training on at most {flags['train_length']:,}?"
        )
        verdict = _verdict(select(runs, model=name, split=last["split"]))
        details.append(f"A task counts as solved at {percent(_SOLVED)}.")
        if failing := [f"`{model}`" for model in names if accuracy(model, "dev") < _SOLVED]:
            details.append(f"Even at the training length, it is not solved by {listed(failing)}.")
    elif flags["init_from"] and not flags["fine_tune"]:
        details.append("Only a linear layer was trained, on networks that stayed as `--init_from` has them.")
    details.append(f"Each network was trained from {counted(len(distinct(runs, 'seed')), 'seed')}.")
    titles = {row["split"]: f"at {row['length']}" if flags["task"] else row["split"] for row in runs}
    return Answer(
        question=question,
        verdict=verdict,
        finding=finding,
        contest=contest,
        details=details,
        split=last["split"],
        main=[
            {"model": model, "parameters": select(runs, model=model)[0]["parameters"]}
            | {title: accuracy(model, split) for split, title in titles.items()}
            | {"chance": last["chance"]}
            for model in (name, *others)
        ],
        result=titles[last["split"]],
        headline={"runs": {"model": name, "split": last["split"]}},
        columns=dict.fromkeys(
            titles.values(), f"the accuracy {'at that length' if flags['task'] else 'there'}"
        ),
        model=name,
        dev_nll=mean_of(runs, "nll", model=name, split="dev"),
    )


def _verdict(seeds: list[Row]) -> str:
    solved = sum(row["accuracy"] >= _SOLVED for row in seeds)
    return "Yes." if solved == len(seeds) else f"In {solved} of {len(seeds)} seeds." if solved else "No."


def _lead(comparisons: list[Row], name: str, other: str, split: str) -> Lead:
    rows = select(comparisons, split=split, measure="accuracy")
    (row,) = (row for row in rows if {row["model"], row["against"]} == {name, other})
    return Lead.of(row) if row["model"] == name else Lead.of(row).reversed()


def scoring(results: Record, split: str) -> str:
    if not results["flags"]["task"]:
        return held_out_text(results, split)
    return "Scored on the later half of each fresh sequence. Weights were chosen at the training length."


def draw(tables: Tables) -> dict[str, Drawing]:
    runs, training = tables["runs"], tables["training"]
    figure, (axes,) = plots.panels(["Learning curves"], "step", "loss, nats")
    for model, rows in training.groupby("model", sort=False):
        plots.curve(axes, rows, "step", "dev_nll", **look_of(model, runs))
    plots.legend(figure)
    caption = "The loss on the rows that choose the weights. Each network is kept at its lowest point."
    accuracy = _by_length(runs) if "length" in runs else _by_model(runs[runs.split == runs.split.iloc[-1]])
    return {"accuracy": accuracy, "training": Drawing(figure, caption + plots.seed_spread(training))}


def _by_length(runs: pd.DataFrame) -> Drawing:
    figure, (axes,) = plots.panels([f"Accuracy on {runs.task.iloc[0]}"], "symbols in a sequence", "accuracy")
    for model, rows in runs.groupby("model", sort=False):
        plots.curve(axes, rows.sort_values("length"), "length", "accuracy", **look_of(model, runs))
    axes.axhline(runs.chance.iloc[0], color="grey", linestyle="--", label="chance")
    axes.axvline(
        runs[runs.split == "dev"].length.iloc[0], color="grey", linestyle=":", label="longest in training"
    )
    axes.set_ylim(0, 1.03)
    plots.doubling_axis(axes, runs.length.tolist())
    plots.legend(figure)
    return Drawing(
        figure,
        "How often each network is right in the second half of fresh sequences. One that has "
        f"learned the rule stays at 1 past the dotted line.{plots.seed_spread(runs)}",
    )


def _by_model(runs: pd.DataFrame) -> Drawing:
    split = runs.split.iloc[0]
    figure = plots.bar_chart(f"Each network on {split}", "accuracy", runs.accuracy, runs.model, digits=3)
    figure.axes[0].axvline(runs.chance.iloc[0], color="grey", linestyle="--")
    return Drawing(
        figure,
        f"How many labels of the {split} rows each network gets right. The dashed line is for always "
        f"guessing the commonest training label.{plots.seed_spread(runs, 'whisker')}",
    )


PROBE = Experiment(
    name="probe",
    config=ProbeConfig,
    run=run_probe,
    present=present,
    execution_flags=TRAINING,
    answer=answer,
    figures=draw,
    explanations=Explanations.read(__file__, "networks.toml", "probe.toml"),
    scoring=scoring,
    task="learning a probe's labels",
    measures=("nll", "accuracy"),
    ranked_model=lambda config: config.models[0],
    model_names=lambda config: config.model_names,
)
