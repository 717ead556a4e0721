"""Defines `sentence` and `translation`, and builds their tables."""

import dataclasses
from collections.abc import Mapping
from dataclasses import astuple
from functools import partial

from treeheap_jax.experiments import (
    SentenceConfig,
    SentenceResults,
    TranslationConfig,
    TranslationResults,
    run_sentence,
    run_translation,
)
from treeheap_jax.experiments.networks.engine import COMPARISON_COLUMNS, Audit
from treeheap_jax.experiments.networks.examples import Sample
from treeheap_jax.experiments.networks.translation import Translation
from treeheap_jax.models.stored import Saved
from treeheap_jax.sentence.catalogue import CONTROLS
from treeheap_jax.storage.results import Record

from ...experiment import TRAINING, Experiment
from ...explanations import Explanations
from ...findings import held_out_text
from ...output.tables import Output, Table, View, columns_of
from .. import idea, reliability
from . import figures, wording


def present_sentence(results: SentenceResults, saved: Mapping[str, Saved]) -> Output:
    bins = (
        (run.model, run.seed, run.split, *row)
        for run in results.runs
        for row in reliability.rows(results.scores[run.split][run.checkpoint])
    )
    tables = _shared_tables(results, saved)
    tables["reliability"] = Table(("model", "seed", "split", *reliability.COLUMNS), bins)
    tables |= {"samples": Table.of(Sample, results.samples)} | idea.tables_of(results.example)
    views = [
        tables["runs"].view(
            "runs", "model seed split parameters tokens nll perplexity top1 ece new_nll best_epoch"
        ),
        tables["comparisons"].view(
            "comparisons: how far the model's NLL is lower, with 95% intervals by line "
            "(more in comparisons.csv)",
            f"model against split {_intervals(tables['runs'])}",
            where=lambda row: row["measure"] == "nll",
        ),
        _audits_view(tables["audits"]),
    ]
    return Output(tables, views, wording.judge(tables["comparisons"].rows, wording.OF_SENTENCES))


def present_translation(results: TranslationResults, saved: Mapping[str, Saved]) -> Output:
    tables = _shared_tables(results, saved) | {"translations": Table.of(Translation, results.translations)}
    facts = results.basis.facts
    signature = facts["bleu_signature"]
    if facts.get("sealed_bleu_signature", signature) != signature:
        signature += f", and on sealed {facts['sealed_bleu_signature']}"
    views = [
        tables["runs"].view(
            f"runs (BLEU is {signature})",
            "model seed split parameters nll bleu chrf length_ratio distinct best_epoch",
        ),
        tables["comparisons"].view(
            "comparisons: how far the model is better, with 95% intervals by pair",
            f"model against split measure {_intervals(tables['runs'])}",
        ),
        _audits_view(tables["audits"]),
    ]
    claims = wording.judge(tables["comparisons"].rows, wording.OF_TRANSLATORS)
    return Output(tables, views, [*claims, *wording.judge_decoders(results)])


def _shared_tables(
    results: SentenceResults | TranslationResults, saved: Mapping[str, Saved]
) -> dict[str, Table]:
    """Builds the tables that `sentence` and `translation` share."""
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
        "runs": Table((*columns_of(type(results.runs[0])), "reload_exact", "state_sha256"), runs),
        "comparisons": Table.of(COMPARISON_COLUMNS, results.comparisons),
        "audits": Table.of(Audit, results.audits),
        "training": Table(("model", "seed", "epoch", "loss", "dev_nll"), training),
    }


def _intervals(runs: Table) -> str:
    """Returns the columns of a comparison's intervals. That over the seeds needs several seeds."""
    return "mean low high" + " seeds_low seeds_high" * (len({row["seed"] for row in runs.rows} - {None}) > 1)


def _audits_view(audits: Table) -> View:
    return audits.view(
        "audits of the first seed, on a sample of dev (more in audits.csv)",
        where=lambda row: row["seed"] == audits.rows[0]["seed"],
    )


def _first_network(config: SentenceConfig | TranslationConfig) -> str:
    """Returns the first network that the user named, or else a control, or else the first model."""
    names = [*(config.models or ()), *config.model_names]
    return min(names, key=lambda name: (name in (*wording.N_GRAM_MODELS, "tree_chain"), name in CONTROLS))


def _scoring(results: Record, split: str) -> str:
    return held_out_text(results, split, only_targets=results["flags"].get("task") == "gap")


SENTENCE = Experiment(
    name="sentence",
    config=SentenceConfig,
    run=run_sentence,
    present=present_sentence,
    execution_flags=(*TRAINING, "memory_gb"),
    answer=partial(wording.answer, measures=wording.OF_SENTENCES),
    state_claim=partial(wording.state, measures=wording.OF_SENTENCES),
    figures=figures.of_sentence,
    explanations=Explanations.read(__file__, "networks.toml", "../idea.toml", "sentence.toml"),
    scoring=_scoring,
    examples=wording.examples,
    task="predicting a line's tokens with a network or its rivals",
    measures=("nll", "top1"),
    ranked_model=_first_network,
    model_names=lambda config: config.model_names,
)
TRANSLATION = dataclasses.replace(
    SENTENCE,
    name="translation",
    config=TranslationConfig,
    run=run_translation,
    present=present_translation,
    execution_flags=TRAINING,
    answer=partial(wording.answer, measures=wording.OF_TRANSLATORS),
    state_claim=partial(wording.state, measures=wording.OF_TRANSLATORS),
    figures=figures.of_translation,
    explanations=Explanations.read(__file__, "networks.toml", "translation.toml"),
    task="translating",
    measures=("bleu", "nll", "top1", "chrf"),
)
