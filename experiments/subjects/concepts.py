"""`concepts`: its tables, its answer, the marks on the report's tree, and its figures."""

from collections.abc import Mapping, Sequence

import pandas as pd

from treeheap_jax.experiments import ConceptsConfig, ConceptsResults, run_concepts
from treeheap_jax.experiments.concepts import DepthAgreement, NodeResult
from treeheap_jax.models.stored import Saved
from treeheap_jax.storage.results import Record, Row
from treeheap_jax.storage.runs import FinishedRun

from .. import findings
from ..experiment import Experiment
from ..explanations import Explanations
from ..findings import Answer, Examples
from ..output.rows import distinct, select
from ..output.tables import Output, Table, columns_of
from ..output.wording import Lead, counted, number, percent
from ..plotting import plots
from ..plotting.drawing import Drawing
from ..plotting.plots import Tables
from ..token_trees import Mark, TokenTree, context_trees, describe_tree
from . import posterior

_EXAMPLES = 4  # Of the nodes that pass, and of those that fail.
_TESTS = "gathers", "gains", "concept"
_AGREEMENTS = {
    "purity": "purity",
    "v_measure": "V-measure",
    "adjusted_mutual_information": "adjusted mutual information",
    "adjusted_rand": "adjusted Rand index",
}


def present(results: ConceptsResults, saved: Mapping[str, Saved]) -> Output:
    columns = [
        name for name in columns_of(NodeResult) if results.agreement or name not in ("label", "purity")
    ]
    nodes = Table.of(columns, results.nodes)
    by_depth = [select(nodes.rows, depth=depth) for depth in distinct(nodes.rows, "depth")]
    depths = Table(
        ("depth", "nodes", *_TESTS),
        (
            (rows[0]["depth"], len(rows), *(sum(row[test] for row in rows) for test in _TESTS))
            for rows in by_depth
        ),
    )
    tables, examples = {"nodes": nodes, "depths": depths}, _best_and_worst(nodes.rows)
    views = [
        nodes.view(
            "the best and the worst nodes (all in nodes.csv)",
            "path size stability null_stability gain low high concept tokens",
            where=lambda row: row in examples,
        ),
        depths.view("depths: how many nodes gather again, gain on dev, and do both"),
    ]
    if results.agreement:
        tables["agreement"] = Table.of(DepthAgreement, results.agreement)
        views.append(tables["agreement"].view("agreement with the labels"))
    return Output(tables, views)


def _best_and_worst(nodes: Sequence[Row]) -> list[Row]:
    """Returns the concepts that lie furthest above their null, and the other parents that lie least."""
    parents = sorted(
        (row for row in nodes if row["size"] > 1), key=lambda row: row["null_stability"] - row["stability"]
    )
    return select(parents, concept=True)[:_EXAMPLES] + select(parents, concept=False)[-_EXAMPLES:]


def answer(run: FinishedRun) -> Answer:
    tables = run.results["tables"]
    nodes = len(tables["nodes"])
    gathers, gains, concepts = (sum(row[test] for row in tables["nodes"]) for test in _TESTS)
    details = [
        "Tokens gather again if a tree from another part of the text has much the same group, and a tree "
        "from shuffled text does not. Two siblings share one split."
    ]
    if "agreement" in tables:
        best = max(tables["agreement"], key=lambda row: row["adjusted_mutual_information"])
        details.append(
            f"The tree agrees best with the labels at depth {best['depth']}, with a purity of "
            f"{percent(best['purity'])} and an adjusted mutual information of "
            f"{number(best['adjusted_mutual_information'], 2)}."
        )
    return Answer(
        question="Is a node of the tree a concept: do its tokens gather again on other text, and does it "
        "help to predict unseen text?",
        verdict="No." if not concepts else "Yes." if concepts == nodes else "Only some are.",
        finding=f"Of {counted(nodes, 'node')}, both hold for {concepts:,} ({percent(concepts / nodes)}). The "
        f"tokens gather again for {gathers:,}, and the split gains on dev for {gains:,}.",
        details=details,
        main=[{"depth": "all", "nodes": nodes, "gathers": gathers, "gains": gains, "concept": concepts}]
        + tables["depths"],
        result="concept",
    )


def examples(results: Record) -> Examples | None:
    items = [
        {
            "tokens": row["tokens"],
            "node": f"{row['path']}, of {counted(row['size'], 'token')}: {_mark(row).word}",
        }
        | {"measured": _mark(row).figures}
        for row in _best_and_worst(results["tables"]["nodes"])
    ]
    caption = (
        "The concepts whose stability lies furthest above the null, and then the other nodes for which it "
        "lies least. Each shows its commonest tokens. ▁ starts a word."
    )
    return Examples(caption, items) if items else None


def _mark(row: Row) -> Mark:
    failed = [word for test, word in (("gathers", "scatters"), ("gains", "no clear gain")) if not row[test]]
    figures = (
        f"stability {number(row['stability'], 2)} against {number(row['null_stability'], 2)}, "
        f"gain {Lead.of(row, 'gain').figures()}"
    )
    if row.get("label") is not None:
        figures += f", {percent(row['purity'])} {row['label']}"
    return Mark(row["concept"], "one token" if row["size"] == 1 else ", ".join(failed) or "concept", figures)


def trees(run: FinishedRun) -> list[TokenTree]:
    marks = {row["path"]: _mark(row) for row in run.results["tables"]["nodes"]}
    found = context_trees(run, "The tree, with its concepts", _describe_tree)
    return [tree._replace(marks=marks) for tree in found]


def _describe_tree(results: Record) -> str:
    made = describe_tree(results).replace("the training text", "one part of the training text")
    return (
        f"{made} A node is marked as a concept, or with the test that it fails. It scatters if its "
        "stability is not over halfway from the null to 1."
    )


def scoring(results: Record, split: str) -> str:
    without_events = results | {"data": {k: v for k, v in results["data"].items() if k != "events"}}
    parts = counted(results["flags"]["replicates"], "disjoint part")
    held_out = findings.held_out_text(without_events, split)
    return f"Trees were built again on {parts} of the training text. {held_out}"


def figures(tables: Tables) -> dict[str, Drawing]:
    drawings = {"nodes": _nodes(tables["nodes"])}
    return drawings | ({"agreement": _agreement(tables["agreement"])} if "agreement" in tables else {})


def _nodes(nodes: pd.DataFrame) -> Drawing:
    figure, (gathering, gaining) = plots.panels(["Do its tokens gather again?", "Does its split predict?"])
    for index, (label, rows) in enumerate(
        {"concept": nodes[nodes.concept], "other node": nodes[~nodes.concept]}.items()
    ):
        style: plots.Style = plots.look(index) | {"linestyle": "none", "markersize": 3, "alpha": 0.8}
        gathering.plot(rows.null_stability, rows.stability, label=label, **style)
        gaining.plot(rows["size"], rows.low.astype(float), **style)
    gathering.plot([0, 1], [0.5, 1], color="black", linewidth=0.8)
    gathering.set(xlabel="stability on shuffled text", ylabel="stability", xlim=(0, 1.02), ylim=(0, 1.02))
    gaining.axhline(0, color="black", linewidth=0.8)
    gaining.set(xlabel="tokens in the node", ylabel="lower end of the gain, in nats")
    plots.doubling_axis(gaining, [2**power for power in range(int(nodes["size"].max()).bit_length() + 1)])
    plots.legend(figure)
    return Drawing(
        figure,
        "Each point is a node. A concept lies above the line in both panels. Left: its stability, against "
        "the same on shuffled text. Right: the lower end of the interval of its gain. Higher is better.",
    )


def _agreement(depths: pd.DataFrame) -> Drawing:
    figure, (axes,) = plots.panels(["Agreement with the labels"], "depth in the tree", "agreement")
    for index, (column, label) in enumerate(_AGREEMENTS.items()):
        plots.curve(axes, depths, "depth", column, label=label, **plots.look(index))
    plots.counting_axis(axes)
    plots.legend(figure)
    return Drawing(
        figure,
        "How well the nodes at each depth match the labels. Higher is better, and 1 is a perfect match. "
        "Purity rises with depth by chance alone, and the two adjusted measures do not.",
    )


EXPERIMENT = Experiment(
    name="concepts",
    config=ConceptsConfig,
    run=run_concepts,
    present=present,
    answer=answer,
    figures=figures,
    explanations=Explanations.read(__file__, "bins.toml", "concepts.toml"),
    scoring=scoring,
    examples=examples,
    trees=trees,
    task=posterior.TASK,
    measures=("nll", "top1"),
    ranked_in_reports=False,
    model_names=lambda config: ("learned",),
)
