"""`calibration`: the remedies for correlated evidence and the stronger readers, on the same events."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from treeheap_jax.evaluation import measures
from treeheap_jax.experiments import CalibrationConfig, CalibrationResults, run_calibration
from treeheap_jax.experiments.calibration import COMPARISON_COLUMNS
from treeheap_jax.models.stored import Saved
from treeheap_jax.readers.definitions import Setup

from ..claims.calibration import judge
from ..experiment import SEVERAL_HOSTS, Experiment
from ..output.tables import Output, Table

RELIABILITY = ("bin", "events", "confidence", "top1")


def present(results: CalibrationResults, saved: Mapping[str, Saved]) -> Output:
    tables = {
        "readers": _readers(results),
        "parameters": _parameters(results),
        "reliability": _reliability(results),
        "comparisons": Table(COMPARISON_COLUMNS, [[*row.values()] for row in results.comparisons]),
    }
    views = [
        tables["readers"].view(
            "readers", "reader tree split bins contexts sees parameters nll entropy top1 ece"
        ),
        tables["comparisons"].view(
            "comparisons: how far the reader's NLL is lower, with 95% intervals by line "
            "(more in comparisons.csv)",
            "reader tree contexts against against_tree against_contexts split mean low high",
            where=lambda row: (
                row["measure"] == "nll" and (row["reader"], row["contexts"]) in _widest(results)
            ),
        ),
    ]
    return Output(tables, views, judge(results))


def _widest(results: CalibrationResults) -> set[tuple[str, int]]:
    """The variants with four contexts or more, or else with the most that their reader has."""
    most = {
        setup.reader: setup.contexts for setup in sorted(results.readers, key=lambda setup: setup.contexts)
    }
    return {
        (setup.reader, setup.contexts)
        for setup in results.readers
        if setup.contexts >= min(4, most[setup.reader])
    }


def _readers(results: CalibrationResults) -> Table:
    sizes = {
        setup: sum(array.size for array in reader.free_params.values())
        for setup, reader in results.readers.items()
    }
    rows = (
        (*setup, split, sizes[setup], *measures.summarize(scores))
        for split, by_setup in results.scores.items()
        for setup, scores in by_setup.items()
    )
    return Table((*Setup._fields, "split", "parameters", *measures.Summary._fields), rows)


def _parameters(results: CalibrationResults) -> Table:
    rows = (
        (setup.reader, setup.tree, setup.contexts, name, " ".join(map(str, index)), value)
        for setup, reader in results.readers.items()
        for name, array in reader.free_params.items()
        for index, value in np.ndenumerate(array)
    )
    return Table(("reader", "tree", "contexts", "name", "index", "value"), rows)


def _reliability(results: CalibrationResults) -> Table:
    rows = (
        (setup.reader, setup.tree, setup.contexts, split, *row)
        for setup in results.readers
        for split, by_setup in results.scores.items()
        for row in reliability_rows(by_setup[setup])
    )
    return Table(("reader", "tree", "contexts", "split", *RELIABILITY), rows)


def reliability_rows(scores: measures.Scores) -> Iterator[tuple[int, int, Any, Any]]:
    """A row of `RELIABILITY` for each bin of confidence that has events."""
    for number, (events, confidence, hits) in enumerate(np.asarray(measures.reliability(scores)).T):
        if events:
            yield number, int(events), confidence / events, hits / events


EXPERIMENT = Experiment(
    "calibration", CalibrationConfig, run_calibration, present, (*SEVERAL_HOSTS, "memory_gb")
)
define_flags, main = EXPERIMENT.define_flags, EXPERIMENT.main
