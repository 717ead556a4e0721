"""`codec`: trains the arms, and measures what their roots keep."""

from collections.abc import Mapping
from dataclasses import astuple

from treeheap_jax.experiments import CodecConfig, CodecResults, run_codec
from treeheap_jax.experiments.codec.run import COMPARISON_COLUMNS, Baseline, CodecRun, Unseen
from treeheap_jax.experiments.codec.training import Labels
from treeheap_jax.models.stored import Saved

from ..claims.codec import judge
from ..experiment import TRAINING, Experiment
from ..output.tables import Output, Table, columns_of

_SHOWN = (
    "parameters dev_nll dev_share test_nll perplexity share smoothed_share "
    "shuffle_damage effective_rank mean_cosine"
)


def present(results: CodecResults, saved: Mapping[str, Saved]) -> Output:
    labels = columns_of(Labels)
    runs, depths, training = [], [], []
    for run in results.runs:
        own = [getattr(run, label) for label in labels]
        runs.append((*astuple(run), saved[run.name].reload_exact, saved[run.name].sha256))
        curves = zip(results.depth_curves[run.name], results.dev_depth_curves[run.name], strict=True)
        depths += [(*own, depth, *nlls) for depth, nlls in enumerate(curves)]
        training += [
            (*own, epoch, *point)
            for epoch, point in enumerate(zip(*results.curves[run.name], strict=True), 1)
        ]
    tables = {
        "baselines": Table.of(Baseline, results.baselines),
        "runs": Table((*columns_of(CodecRun), "reload_exact", "state_sha256"), runs),
        "unseen": Table.of(Unseen, results.unseen),
        "depths": Table((*labels, "depth", "test_nll", "dev_nll"), depths),
        "training": Table((*labels, "epoch", "loss", "dev_nll"), training),
        "comparisons": Table(COMPARISON_COLUMNS, [[*row.values()] for row in results.comparisons]),
        "dev_comparisons": Table(COMPARISON_COLUMNS, [[*row.values()] for row in results.dev_comparisons]),
    }
    varied = [
        key for key in ("seed", "topology", "recipe") if len({getattr(run, key) for run in results.runs}) > 1
    ]
    shown_labels = " ".join(["arm", "dim", *varied])
    views = [
        tables["baselines"].view("baselines"),
        tables["runs"].view("runs", f"{shown_labels} {_SHOWN}"),
        tables["unseen"].view("unseen targets", f"{shown_labels} test_nll gain share"),
    ]
    if "seed" in varied:
        title = "dev_comparisons: how far the arm's dev NLL is lower, with 95% intervals over seeds"
        views.append(tables["dev_comparisons"].view(title))
    return Output(tables, views, judge(results.dev_comparisons, results.runs, results.baselines))


EXPERIMENT = Experiment("codec", CodecConfig, run_codec, present, TRAINING)
define_flags, main = EXPERIMENT.define_flags, EXPERIMENT.main
