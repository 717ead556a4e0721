"""`sentence`: trains the sentence model and its rivals, and audits them."""

from collections.abc import Mapping
from dataclasses import astuple

from treeheap_jax.experiments import SentenceConfig, SentenceResults, TranslationResults, run_sentence
from treeheap_jax.experiments.networks.engine import Audit
from treeheap_jax.experiments.networks.examples import Sample
from treeheap_jax.experiments.networks.sentence import SentenceRun
from treeheap_jax.experiments.networks.sentence_comparisons import Comparison
from treeheap_jax.models.stored import Saved

from ..claims.sentence import judge
from ..experiment import TRAINING, Experiment
from ..output.tables import Output, Table, View, columns_of
from .calibration import RELIABILITY, reliability_rows
from .posterior import example_tables


def network_tables(
    run_record: type, results: SentenceResults | TranslationResults, saved: Mapping[str, Saved]
) -> dict[str, Table]:
    """Those that `sentence` and `translation` share."""
    runs = (
        (*astuple(run), saved[run.checkpoint].reload_exact, saved[run.checkpoint].sha256)
        for run in results.runs
    )
    training = (
        (run.model, run.seed, epoch, *point)
        for run in results.runs
        if run.split == "dev" and run.checkpoint in results.curves
        for epoch, point in enumerate(zip(*results.curves[run.checkpoint], strict=True), 1)
    )
    return {
        "runs": Table((*columns_of(run_record), "reload_exact", "state_sha256"), runs),
        "comparisons": Table.of(Comparison, results.comparisons),
        "audits": Table.of(Audit, results.audits),
        "training": Table(("model", "seed", "epoch", "loss", "dev_nll"), training),
    }


def audits_view(audits: Table) -> View:
    return audits.view(
        "audits of the first seed, on a sample of dev (more in audits.csv)",
        where=lambda row: row["seed"] == audits.rows[0]["seed"],
    )


def present(results: SentenceResults, saved: Mapping[str, Saved]) -> Output:
    reliability = (
        (run.model, run.seed, run.split, *row)
        for run in results.runs
        for row in reliability_rows(results.scores[run.split][run.checkpoint])
    )
    tables = network_tables(SentenceRun, results, saved)
    tables["reliability"] = Table(("model", "seed", "split", *RELIABILITY), reliability)
    tables |= {"samples": Table.of(Sample, results.samples)} | example_tables(results.example)
    several_seeds = len({run.seed for run in results.runs} - {None}) > 1
    views = [
        tables["runs"].view(
            "runs", "model seed split parameters tokens nll perplexity top1 ece new_nll best_epoch"
        ),
        tables["comparisons"].view(
            "comparisons: how far the model's NLL is lower, with 95% intervals by line "
            "(more in comparisons.csv)",
            "model against split mean low high" + (" seeds_low seeds_high" if several_seeds else ""),
            where=lambda row: row["measure"] == "nll",
        ),
        audits_view(tables["audits"]),
    ]
    return Output(tables, views, judge(results.comparisons))


EXPERIMENT = Experiment("sentence", SentenceConfig, run_sentence, present, (*TRAINING, "memory_gb"))
define_flags, main = EXPERIMENT.define_flags, EXPERIMENT.main
