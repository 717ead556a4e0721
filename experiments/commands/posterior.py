"""`posterior`: a masked token from the bins of its neighbours, against random trees."""

from collections.abc import Mapping

from treeheap_jax.experiments import PosteriorConfig, PosteriorResults, run_posterior
from treeheap_jax.experiments.example import Example, ExampleCandidate, ExampleToken
from treeheap_jax.experiments.posterior import Margin, Score
from treeheap_jax.models.stored import Saved

from ..claims.posterior import judge
from ..experiment import SEVERAL_HOSTS, Experiment
from ..output.tables import Output, Table


def example_tables(example: Example) -> dict[str, Table]:
    """Those of the figure `idea`."""
    return {
        "example": Table.of(ExampleCandidate, example.candidates),
        "example_tokens": Table.of(ExampleToken, example.tokens),
    }


def present(results: PosteriorResults, saved: Mapping[str, Saved]) -> Output:
    tables: dict[str, Table] = {}
    views, most = [], max(score.contexts for score in results.scores)
    by_prefix = {
        "": (results.scores, results.margins),
        "sealed_": (results.sealed_scores, results.sealed_margins),
    }
    for prefix, (own_scores, own_margins) in by_prefix.items():
        if not own_scores:
            continue
        scores, margins = Table.of(Score, own_scores), Table.of(Margin, own_margins)
        tables |= {f"{prefix}scores": scores, f"{prefix}margins": margins}
        views += [
            scores.view(
                f"{prefix}scores (random trees are in {prefix}scores.csv)",
                "arm bins contexts nll entropy top1 top5 mrr ece",
                where=lambda row: row["arm"] != "random",
            ),
            margins.view(
                f"{prefix}margins: random-tree NLL minus learned NLL, 95% intervals",
                where=lambda row: row["contexts"] == most,
            ),
        ]
    return Output(tables | example_tables(results.example), views, judge(results))


EXPERIMENT = Experiment("posterior", PosteriorConfig, run_posterior, present, SEVERAL_HOSTS)
define_flags, main = EXPERIMENT.define_flags, EXPERIMENT.main
