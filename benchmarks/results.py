"""Runs the flagfiles in docs/flags, and prints the tables of docs/results.md from their workdirs.

Name some flagfiles to run only those, or pass --norun to print what `runs/` already holds.
"""

import subprocess
import sys
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from absl import app, flags
from tabulate import tabulate

import treeheap_jax
from treeheap_experiments import catalog
from treeheap_experiments.output.rows import distinct, mean_of, select
from treeheap_experiments.output.wording import Lead
from treeheap_jax.storage.results import Row
from treeheap_jax.storage.runs import FinishedRun, read_run

FLAGFILES = {path.stem: path for path in sorted(Path(__file__).parents[1].glob("docs/flags/*.txt"))}
RUN = flags.DEFINE_bool("run", True, "Run the flagfiles first. A workdir keeps the models that it has.")

_AGAINST = {  # The trees of these runs are compared with those of another run.
    "sentence-embedding": "sentence-free",
    "sentence-random": "sentence-free",
    "sentence-flat": "sentence-free",
    "sentence-paths": "sentence-next",
}
_LEFT_OUT = "contexts", "training_seconds"


def main_table(run: FinishedRun) -> Iterator[Row]:
    """Yields the rows beside the report's answer, with each lead and its interval in one cell."""
    for row in catalog.presentation(run.results["experiment"]).answer(run).main:
        shown = {key: value for key, value in row.items() if key not in ("low", "high", *_LEFT_OUT)}
        if row.get("lead") is not None:
            shown["lead"] = Lead.of(row, "lead").figures(2 if "bleu" in row else 3)
        yield shown


def codec_shares(run: FinishedRun) -> Iterator[Row]:
    """Yields each arm's share on test at each size of the root, as a mean over the seeds."""
    tables = run.results["tables"]
    rows = tables["runs"] + [
        row | {"arm": "low_rank"} for row in select(tables["baselines"], name="low_rank")
    ]
    for arm in distinct(rows, "arm"):
        shares = {f"d = {dim}": mean_of(rows, "share", arm=arm, dim=dim) for dim in distinct(rows, "dim")}
        yield {"arm": arm} | shares | {"parameters at d = 16": select(rows, arm=arm, dim=16)[0]["parameters"]}


def codec_leads(run: FinishedRun) -> Iterator[Row]:
    """Yields the leads of `evidence_fold` on dev, on which two published claims are judged."""
    for rival in ("residual_a19", "evidence_multiscale"):
        rows = select(run.results["tables"]["dev_comparisons"], arm="evidence_fold", against=rival)
        yield {"against": rival} | {f"d = {row['dim']}": Lead.of(row).figures(4) for row in rows}


def probe_accuracies(runs: Sequence[FinishedRun]) -> Iterator[Row]:
    for run in runs:
        rows = run.results["tables"]["runs"]
        yield {"task": rows[0]["task"], "chance": f"{100 * rows[0]['chance']:.1f}"} | {
            model: ", ".join(
                f"{100 * mean_of(rows, 'accuracy', model=model, length=n):.1f}" for n in (32, 4096)
            )
            for model in distinct(rows, "model")
        }


def variants(runs: Collection[str]) -> Iterator[Row]:
    """Yields each variant's sealed NLL, and its lead over the run that it differs from."""
    for name, other in _AGAINST.items():
        if name in runs and other in runs:
            models = {"model": "tree", "against_model": "tree"}
            nll, *_ = treeheap_jax.compare(f"runs/{name}", f"runs/{other}", split="sealed", **models)
            lead = Lead(nll.mean, nll.low, nll.high).figures()
            yield {
                "run": name,
                "nll": nll.value,
                "against": other,
                "its nll": nll.against_value,
                "lead": lead,
            }


def tables_of(runs: dict[str, FinishedRun]) -> Iterator[tuple[str, Iterator[Row]]]:
    for name, run in runs.items():
        if name == "codec-seeds":
            yield name, codec_leads(run)
        elif name.startswith("codec"):
            yield name, codec_shares(run)
        elif not name.startswith("probe") and name not in (*_AGAINST, "sentence-free"):
            yield name, main_table(run)
    yield "the vocabulary's tree", variants(runs)
    yield "probes", probe_accuracies([run for name, run in runs.items() if name.startswith("probe")])


def markdown(rows: Sequence[Row]) -> str:
    def cell(column: str, value: object) -> object:
        if isinstance(value, float):
            return format(
                value, ".2f" if column in ("bleu", "chrf") else ".1e" if 0 < value < 1e-4 else ".3f"
            )
        return f"{value:,}" if isinstance(value, int) else value

    cells = [{column: cell(column, value) for column, value in row.items()} for row in rows]
    return tabulate(cells, "keys", "github", disable_numparse=True)


def main(arguments: Sequence[str]) -> None:
    names = arguments[1:] or list(FLAGFILES)
    if unknown := set(names) - FLAGFILES.keys():
        raise app.UsageError(f"There is no flagfile {min(unknown)}. There are: {', '.join(FLAGFILES)}.")
    failed = []
    for name in names if RUN.value else ():
        command = "-m", "treeheap_experiments", name.split("-")[0], f"--flagfile={FLAGFILES[name]}"
        if subprocess.run([sys.executable, *command], stdout=sys.stderr).returncode:
            failed.append(name)
    finished = [name for name in names if name not in failed and Path("runs", name, "results.json").exists()]
    runs = {name: read_run(Path("runs", name)) for name in finished}
    for title, rows in tables_of(runs):
        if table := markdown(list(rows)):
            print(f"## {title}\n\n{table}\n")
    for name, run in runs.items():
        print(f"## Claims of {name}\n")
        for verdict, statement in catalog.presentation(run.results["experiment"]).claims(run.results):
            print(f"- {verdict}: {statement}")
    if missing := [name for name in names if name not in runs]:
        sys.exit(f"These have no results: {', '.join(missing)}.")


if __name__ == "__main__":
    app.run(main)
