"""`calibration`: compares remedies for correlated evidence and stronger readers, on the same events."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from treeheap_jax.evaluation import measures
from treeheap_jax.experiments import CalibrationConfig, CalibrationResults, run_calibration
from treeheap_jax.experiments.calibration import COMPARISON_COLUMNS
from treeheap_jax.models.stored import Saved
from treeheap_jax.readers.base import READERS
from treeheap_jax.readers.definitions import BASELINE, CONTROL_TREES, Setup
from treeheap_jax.storage.results import Row
from treeheap_jax.storage.runs import FinishedRun

from ..experiment import SEVERAL_HOSTS, Experiment
from ..explanations import Explanations
from ..findings import Answer, Contest, held_out_text, kept_scores, lead_columns, lowest, paired_lead, verdict
from ..output.rows import distinct, select
from ..output.tables import Claim, Figures, Output, Table
from ..output.wording import Lead, as_float, claim_needs, counted, number, percent
from ..plotting import plots
from ..plotting.drawing import Drawing
from ..plotting.plots import Tables
from ..token_trees import TokenTree, chain_trees, context_trees, describe_tree
from . import reliability

_BASELINES = (BASELINE, "kneser_ney")
_LABELS = ("reader", "tree", "contexts")
_CONTROLS = {"random": "on a random tree", "flat": "on flat word classes"}
_TREES = {
    "none": "no tree",
    "uncompressed": "single tokens, no groups",
    "random": "random tree",
    "flat": "flat classes, no tree",
    "spectral": "spectral tree",
    "information": "information tree",
}


class _Target(NamedTuple):
    """The claim that a reader's NLL is at least `least` below its rival's, with an interval above zero."""

    reader: str
    against: str
    than: str  # The rival, in words.
    least: float = 0.0
    control: str | None = None  # What the rival has in place of a tree.


_TARGETS = {
    "backoff_beats_temperature": _Target("backoff", "temperature", "that of the best `temperature`", 1.3),
    "backoff_uses_four": _Target("backoff", "backoff", "with m = 2"),
    "chain_beats_kneser_ney": _Target("chain", "kneser_ney", "that of the best `kneser_ney`", 0.05),
    "chain_needs_tree": _Target("chain", "chain", _CONTROLS["random"], control="random"),
    "chain_needs_hierarchy": _Target("chain", "chain", _CONTROLS["flat"], control="flat"),
}


def present(results: CalibrationResults, saved: Mapping[str, Saved]) -> Output:
    sizes: dict[Setup, int] = {}
    parameters: list[tuple] = []
    bins: list[tuple] = []
    for setup, reader in results.readers.items():
        labels = setup.reader, setup.tree, setup.contexts
        sizes[setup] = sum(array.size for array in reader.free_params.values())
        for name, array in reader.free_params.items():
            parameters += ((*labels, name, " ".join(map(str, at)), x) for at, x in np.ndenumerate(array))
        for split, by_setup in results.scores.items():
            bins += ((*labels, split, *row) for row in reliability.rows(by_setup[setup]))
    readers = (
        (*setup, split, sizes[setup], *measures.summarize(scores))
        for split, by_setup in results.scores.items()
        for setup, scores in by_setup.items()
    )
    tables = {
        "readers": Table((*Setup._fields, "split", "parameters", *measures.Summary._fields), readers),
        "parameters": Table((*_LABELS, "name", "index", "value"), parameters),
        "reliability": Table((*_LABELS, "split", *reliability.COLUMNS), bins),
        "comparisons": Table.of(COMPARISON_COLUMNS, results.comparisons),
    }
    most = dict(sorted((setup.reader, setup.contexts) for setup in results.readers))  # Each reader's largest.
    views = [
        tables["readers"].view(
            "readers", "reader tree split bins contexts sees parameters nll entropy top1 ece"
        ),
        tables["comparisons"].view(
            "comparisons: how far the reader's NLL is lower, with 95% intervals by line "
            "(more in comparisons.csv)",
            "reader tree contexts against against_tree against_contexts split mean low high",
            where=lambda row: row["measure"] == "nll" and row["contexts"] >= min(4, most[row["reader"]]),
        ),
    ]
    return Output(tables, views, judge(results))


def judge(results: CalibrationResults) -> Iterator[Claim]:
    """Tests the claims on each scored split. They are about `chain`, or m = 4, on a learned tree."""
    judged = [
        row
        for row in results.comparisons
        if (row.contexts == 4 or row.reader == "chain") and row.tree not in ("uncompressed", *CONTROL_TREES)
    ]
    for split in results.scores:
        gains: dict[str, dict[str, float]] = defaultdict(dict)
        leads = {}
        for row in (row for row in judged if row.split == split):
            if READERS[row.reader].remedy and row.against == BASELINE and row.measure != "entropy":
                gains[row.reader][row.measure] = row.mean
            if row.measure == "nll":
                control = row.against_tree if row.against_tree in CONTROL_TREES else None
                leads[row.reader, row.against, control] = Lead.of(row)
        gains.pop("naive", None)  # It is what the remedies remedy.
        for remedy, by_measure in gains.items():
            yield Claim.stated(
                state_claim, f"{remedy}_succeeds_{split}", min(by_measure.values()) > 0, by_measure
            )
        for name, target in _TARGETS.items():
            if lead := leads.get((target.reader, target.against, target.control)):
                holds = lead.mean >= target.least and lead.low > 0
                yield Claim.stated(state_claim, f"{name}_{split}", holds, lead._asdict())


def state_claim(name: str, figures: Figures) -> str:
    name, _, split = name.rpartition("_")
    if name.endswith("_succeeds"):
        nll = Lead.of(figures, "nll").than(f"that of `{BASELINE}`")
        top1 = Lead.of(figures, "top1").than("the latter's", "higher")
        ece = Lead.of(figures, "ece").than("the latter's")
        return (
            f"On {split}, at m = 4, the NLL of `{name.removesuffix('_succeeds')}` is {nll}. Its top-1 is "
            f"{top1}, and its ECE {ece}. The claim needs a lower NLL, a higher top-1 and a lower ECE."
        )
    target = _TARGETS[name]
    contexts = "" if target.reader == "chain" else " at m = 4"
    found = Lead.of(figures).than(target.than)
    return f"On {split}, the NLL of `{target.reader}`{contexts} is {found}. {claim_needs(target.least)}"


def answer(run: FinishedRun) -> Answer:
    """Sets the best reader on dev against the strongest baseline that the run has."""
    rows = run.results["tables"]["readers"]
    split = "sealed" if select(rows, split="sealed") else "dev"
    dev = [row for row in select(rows, split="dev") if row["tree"] not in CONTROL_TREES]
    best = [lowest(select(dev, reader=name), _nll) for name in distinct(dev, "reader")]
    named = [row for row in best if row["reader"] in run.results["flags"]["readers"]]
    chosen = lowest([row for row in named if row["reader"] not in _BASELINES] or named, _nll)

    def scored(row: Row) -> list[Row]:
        return select(rows, split=split, bins=row["bins"], sees=row["sees"], **_labels(row))

    (leader,), kept = scored(chosen), kept_scores(run)

    def lead_over(other: Row) -> Lead:
        theirs = {"against": other["reader"], "against_tree": other["tree"]}
        wanted = _labels(leader) | theirs | {"against_contexts": other["contexts"]}
        if stored := select(run.results["tables"]["comparisons"], split=split, measure="nll", **wanted):
            return Lead.of(stored[0])
        return paired_lead(run, kept, _name(leader), _name(other), split, _nll(other) - _nll(leader))

    rivals = [row for row in best if row is not chosen]
    controls = [found for tree in CONTROL_TREES for found in scored(leader | {"tree": tree})]
    others = sorted([*(scored(row)[0] for row in rivals), *controls], key=_nll)
    leads = {_name(row): lead_over(row) for row in others}

    finding = (
        f"The reader `{leader['reader']}` has an NLL of {number(leader['nll'])}, and its first guess is "
        f"right {percent(leader['top1'])} of the time. "
    )
    word, contest, details = "", None, [f"`{leader['reader']}` has an ECE of {number(leader['ece'])}."]
    if baselines := [row for row in rivals if row["reader"] in _BASELINES]:
        strongest = lowest(baselines, _nll)
        lead, name = leads[_name(strongest)], strongest["reader"]
        word = verdict(lead)
        finding += f"That NLL is {lead.than(f'that of the strongest baseline here, `{name}`')}."
        (theirs,) = scored(strongest)
        details.append(
            f"`{name}` has an ECE of {number(theirs['ece'])}, and its first guess is right "
            f"{percent(theirs['top1'])} of the time."
        )
        if leader["reader"] not in _BASELINES:
            best_other = lowest([theirs, *controls], _nll)
            rival = f"`{name}`" if best_other is theirs else f"itself {_CONTROLS[best_other['tree']]}"
            contest = Contest(f"`{leader['reader']}`", rival, [leads[_name(best_other)]])
    else:
        finding += "It is the only baseline in this run, so nothing is compared with it."
    if not select(rows, reader="kneser_ney"):
        finding += " The usual n-gram baseline, `kneser_ney`, was not run."
    if leader["reader"] == "chain" and not controls:
        finding += " This run has no control to show how much of that is due to the tree."
    details += [
        f"The NLL of `{leader['reader']}` is {leads[_name(row)].than(_CONTROLS[row['tree']])}."
        for row in controls
    ]
    if split == "dev":
        finding += " Readers are tuned on dev, so their scores there are slightly optimistic."
    return Answer(
        question="Can a fitted reader guess a hidden token from its neighbours better than the baselines?",
        verdict=word,
        finding=finding,
        contest=contest,
        details=details,
        split=split,
        main=[
            {key: row[key] for key in (*_LABELS, "nll", "top1", "ece")} | lead_columns(leads.get(_name(row)))
            for row in (leader, *others)
        ],
        headline={
            "readers": _labels(leader) | {"split": split},
            "comparisons": _labels(leader) | {"split": split, "measure": "nll"},
        },
        model=_name(chosen),
        dev_nll=_nll(chosen),
    )


def _nll(row: Row) -> float:
    return as_float(row["nll"])


def _labels(row: Row) -> Row:
    return {key: row[key] for key in _LABELS}


def _name(row: Row) -> str:
    """Returns the reader's name in the run's per-event scores."""
    return "{reader}-{tree}-m{contexts}".format(**row)


def trees(run: FinishedRun) -> list[TokenTree]:
    has_backoff = "backoff" in run.results["flags"]["readers"]
    further = " The reader `backoff` splits its leaves further." * has_backoff
    return [*context_trees(run, describe=lambda results: describe_tree(results) + further), *chain_trees(run)]


def figures(tables: Tables) -> dict[str, Drawing]:
    rows, points = tables["readers"], tables["reliability"]
    split = rows.split.iloc[-1]
    rows = rows[rows.split == split]
    widest = rows.loc[rows.groupby(["reader", "tree"], sort=False).contexts.idxmax()]
    trees = widest.tree.map(lambda tree: _TREES.get(tree, "the given tree"))
    widest = widest.assign(label=trees + ", " + widest.contexts.map(lambda m: counted(m, "neighbour")))
    names = widest.reader + ": " + widest.label
    ladder = Drawing(
        plots.bar_chart(f"Each reader on {split}", "NLL, nats", widest.nll, names),
        "A reader is a way to guess a hidden token from its neighbours. Each bar is one reader with one way "
        f"of grouping the tokens, given the most neighbours that it was tried with. {plots.NLL}",
    )
    return {"readers": ladder, "reliability": _reliability_diagrams(widest, points, split)}


def _reliability_diagrams(readers: pd.DataFrame, points: pd.DataFrame, split: str) -> Drawing:
    points = reliability.shown(points, split)
    names, labels = readers.reader.unique().tolist(), readers.label.unique().tolist()
    figure, panels = plots.panels(names, *reliability.AXES)
    for name, tree, m, label in readers[["reader", "tree", "contexts", "label"]].itertuples(index=False):
        bins = points[(points.reader == name) & (points.tree == tree) & (points.contexts == m)]
        style = plots.look(labels.index(label))
        plots.curve(panels[names.index(name)], bins, "confidence", "top1", label=label, **style)
    for axes in panels:
        reliability.diagonal(axes)
    plots.legend(figure)
    return Drawing(
        figure, f"Whether each reader's confidence can be trusted, on {split}. {reliability.CAPTION}"
    )


EXPERIMENT = Experiment(
    name="calibration",
    config=CalibrationConfig,
    run=run_calibration,
    present=present,
    execution_flags=(*SEVERAL_HOSTS, "memory_gb"),
    answer=answer,
    state_claim=state_claim,
    figures=figures,
    explanations=Explanations.read(__file__, "bins.toml", "calibration.toml"),
    scoring=partial(held_out_text, only_targets=True),
    trees=trees,
    task="guessing a hidden token from its neighbours with a fitted reader",
    measures=("nll", "top1"),
    ranked_model=lambda config: "chain" if "chain" in config.readers else config.readers[0],
    model_names=lambda config: list(dict.fromkeys([*config.readers, BASELINE])),
)
