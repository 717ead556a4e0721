"""`translation`: trains the tree pair and the Transformer on pairs, and audits them."""

from collections.abc import Mapping

from treeheap_jax.experiments import TranslationConfig, TranslationResults, run_translation
from treeheap_jax.experiments.networks.translation import Translation, TranslationRun
from treeheap_jax.models.stored import Saved

from ..claims.translation import judge
from ..experiment import TRAINING, Experiment
from ..output.tables import Output, Table
from .sentence import audits_view, network_tables


def present(results: TranslationResults, saved: Mapping[str, Saved]) -> Output:
    tables = network_tables(TranslationRun, results, saved)
    tables["translations"] = Table.of(Translation, results.translations)
    several_seeds = len({run.seed for run in results.runs}) > 1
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
            "model against split measure mean low high" + (" seeds_low seeds_high" if several_seeds else ""),
        ),
        audits_view(tables["audits"]),
    ]
    return Output(tables, views, list(judge(results)))


EXPERIMENT = Experiment("translation", TranslationConfig, run_translation, present, TRAINING)
define_flags, main = EXPERIMENT.define_flags, EXPERIMENT.main
