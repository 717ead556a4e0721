"""Defines `sentence` and `translation`, and builds their tables."""

from collections.abc import Mapping
from dataclasses import astuple, replace
from functools import partial
from operator import attrgetter

from treeheap_jax.experiments import (
    SentenceConfig,
    SentenceResults,
    TranslationConfig,
    TranslationResults,
    run_sentence,
    run_translation,
)
from treeheap_jax.experiments.context_curves import AtContext, AtPosition
from treeheap_jax.experiments.networks.engine import COMPARISON_COLUMNS, Audit
from treeheap_jax.experiments.networks.examples import Sample
from treeheap_jax.experiments.networks.translation import Translation
from treeheap_jax.models.stored import Saved
from treeheap_jax.sentence.catalogue import is_counted
from treeheap_jax.storage.results import Record

from ...experiment import TRAINING, Experiment
from ...explanations import Explanations
from ...findings import held_out_text
from ...output.tables import Output, Table, View, columns_of
from .. import idea, reliability
from . import documents, figures, wording


def present_sentence(results: SentenceResults, saved: Mapping[str, Saved]) -> Output:
    bins = (
        (run.model, run.seed, run.split, *row)
        for run in results.runs
        for row in reliability.rows(results.scores[run.split][run.checkpoint])
    )
    shown = (
        "tokens nll bits_per_byte top1 steps training_seconds"
        if results.by_position
        else "tokens nll perplexity top1 ece new_nll"
    )
    tables, views = _present(results, saved, "runs", shown)
    if results.by_position:
        tables |= {
            "by_position": Table.of(AtPosition, results.by_position),
            "by_context": Table.of(AtContext, results.by_context),
        }
        views.append(documents.context_view(tables["by_context"]))
    tables["reliability"] = Table(("model", "seed", "split", *reliability.COLUMNS), bins)
    tables |= {"samples": Table.of(Sample, results.samples)} | idea.tables_of(results.example)
    return Output(tables, views, wording.judge(tables["comparisons"].rows, wording.OF_SENTENCES))


def present_translation(results: TranslationResults, saved: Mapping[str, Saved]) -> Output:
    signatures = (results.basis.facts.get(key) for key in ("bleu_signature", "sealed_bleu_signature"))
    title = f"runs (BLEU is {', and on sealed '.join(dict.fromkeys(filter(None, signatures)))})"
    tables, views = _present(results, saved, title, "nll bleu chrf length_ratio distinct")
    tables["translations"] = Table.of(Translation, results.translations)
    claims = wording.judge(tables["comparisons"].rows, wording.OF_TRANSLATORS)
    return Output(tables, views, [*claims, *wording.judge_decoders(results)])


def _present(
    results: SentenceResults | TranslationResults, saved: Mapping[str, Saved], title: str, scores: str
) -> tuple[dict[str, Table], list[View]]:
    """Builds the tables and views that both commands share. `title` and `scores` are for that of `runs`."""
    stored = attrgetter("reload_exact", "sha256")
    columns = *columns_of(type(results.runs[0])), "reload_exact", "state_sha256"
    runs = Table(columns, ((*astuple(run), *stored(saved[run.checkpoint])) for run in results.runs))
    comparisons, audits = Table.of(COMPARISON_COLUMNS, results.comparisons), Table.of(Audit, results.audits)
    points = (
        (run.model, run.seed, epoch, *point)
        for run in results.runs
        if run.split == "dev" and run.checkpoint in results.curves
        for epoch, point in enumerate(zip(*results.curves[run.checkpoint], strict=True), 1)
    )
    training = Table(("model", "seed", "epoch", "loss", "dev_nll"), points)
    unit = results.event_scores.splits["dev"].unit
    has_seeds = len({run.seed for run in results.runs} - {None}) > 1
    return {"runs": runs, "comparisons": comparisons, "audits": audits, "training": training}, [
        runs.view(title, f"model seed split parameters {scores} best_epoch"),
        comparisons.view(
            f"comparisons: how far the model is better, with 95% intervals by {unit} "
            "(all in comparisons.csv)",
            "model against split measure mean low high" + " seeds_low seeds_high" * has_seeds,
            where=lambda row: row["measure"] in ("nll", "bleu", "chrf"),
        ),
        audits.view(
            "audits of the first seed, on a sample of dev (more in audits.csv)",
            where=lambda row: row["seed"] == audits.rows[0]["seed"],
        ),
    ]


def _first_network(config: SentenceConfig | TranslationConfig) -> str:
    """Returns the run's first network, in the user's order. A control or a counted model comes last."""
    names, controls = [*(config.models or ()), *config.model_names], config.controls
    return min(names, key=lambda name: (is_counted(name), name in controls))


def _scoring(results: Record, split: str) -> str:
    return held_out_text(results, split, only_targets=results["flags"].get("task") == "gap")


SENTENCE = Experiment(
    name="sentence",
    config=SentenceConfig,
    run=run_sentence,
    present=present_sentence,
    execution_flags=(*TRAINING, "memory_gb"),
    answer=partial(wording.answer, measures=wording.OF_SENTENCES),
    state_claim=partial(wording.state_claim, measures=wording.OF_SENTENCES),
    figures=figures.draw,
    explanations=Explanations.read(
        __file__, "networks.toml", "../idea.toml", "sentence.toml", "documents.toml"
    ),
    scoring=_scoring,
    examples=wording.examples,
    task="predicting a line's tokens with a network or its rivals",
    measures=("nll", "top1", "bits_per_byte"),
    ranked_model=_first_network,
    model_names=lambda config: config.model_names,
)
TRANSLATION = replace(
    SENTENCE,
    name="translation",
    config=TranslationConfig,
    run=run_translation,
    present=present_translation,
    execution_flags=TRAINING,
    answer=partial(wording.answer, measures=wording.OF_TRANSLATORS),
    state_claim=partial(wording.state_claim, measures=wording.OF_TRANSLATORS),
    explanations=Explanations.read(__file__, "networks.toml", "translation.toml"),
    task="translating",
    measures=("bleu", "nll", "top1", "chrf"),
)
