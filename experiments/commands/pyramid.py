"""`pyramid`: retrieval, the mass pyramid and the coarse-to-fine recursion, against both controls."""

from collections.abc import Mapping

import numpy as np

from treeheap_jax.experiments import PyramidConfig, PyramidResults, run_pyramid
from treeheap_jax.experiments.pyramid import Depth, Reconstruction, Retrieval, Topology
from treeheap_jax.experiments.results import RunContext
from treeheap_jax.models.stored import Saved

from ..claims.pyramid import judge
from ..experiment import SEVERAL_HOSTS, Experiment
from ..output.tables import Output, Table

_SHOWN_DEPTH = 5
_SHOWN_TOKENS = 10


def present(results: PyramidResults, saved: Mapping[str, Saved]) -> Output:
    tables = _measures(results) | {
        "reconstruction": Table.of(Reconstruction, results.reconstruction),
        "leaves": _leaves(results.basis),
    }
    views = [
        tables["topologies"].view("topologies"),
        tables["depths"].view(
            "depths (the controls are in depths.csv)", where=lambda row: row["arm"] == "learned"
        ),
        tables["retrieval"].view(
            "retrieval (more controls are in retrieval.csv)", where=lambda row: row["replicate"] == 0
        ),
    ]
    if results.sealed:
        tables |= {f"sealed_{name}": table for name, table in _measures(results.sealed).items()}
        views.append(tables["sealed_topologies"].view("sealed_topologies"))
    return Output(tables, views, judge(results))


def _measures(results: PyramidResults) -> dict[str, Table]:
    """The tables that depend on the held-out text."""
    return {
        "topologies": Table.of(Topology, results.topologies),
        "depths": Table.of(Depth, results.depths),
        "retrieval": Table.of(Retrieval, results.retrieval),
    }


def _leaves(basis: RunContext) -> Table:
    """The top of the tree, with the most frequent tokens under each of its nodes."""
    tree, rows = basis.tree.cut(min(basis.tree.depth, _SHOWN_DEPTH)), []
    for leaf in range(2**tree.depth):
        ids = basis.vocabulary.ids[np.flatnonzero(tree.leaves == leaf)]
        tokens = " ".join(basis.tokenizer.pieces[i] for i in ids[:_SHOWN_TOKENS])
        rows.append((f"{leaf:0{tree.depth}b}", len(ids), tokens))
    return Table(("path", "contexts", "tokens"), rows)


EXPERIMENT = Experiment("pyramid", PyramidConfig, run_pyramid, present, SEVERAL_HOSTS)
define_flags, main = EXPERIMENT.define_flags, EXPERIMENT.main
