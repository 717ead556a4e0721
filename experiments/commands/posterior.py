"""`posterior`: a masked token from the bins of its neighbours, against random trees."""

from collections.abc import Mapping

from treeheap_jax.experiments import PosteriorConfig, PosteriorResults, run_posterior
from treeheap_jax.experiments.posterior import Margin, Score
from treeheap_jax.models.stored import Saved

from ..claims.posterior import judge
from ..experiment import SEVERAL_HOSTS, Experiment
from ..output.tables import Output, Table


def present(results: PosteriorResults, saved: Mapping[str, Saved]) -> Output:
    scores, margins = Table.of(Score, results.scores), Table.of(Margin, results.margins)
    views = [
        scores.view(
            "scores (random trees are in scores.csv)",
            "arm bins contexts nll entropy top1 top5 mrr ece",
            where=lambda row: row["arm"] != "random",
        ),
        margins.view(
            "margins: random-tree NLL minus learned NLL, 95% intervals",
            where=lambda row: row["contexts"] == 4,
        ),
    ]
    return Output({"scores": scores, "margins": margins}, views, judge(results))


EXPERIMENT = Experiment("posterior", PosteriorConfig, run_posterior, present, SEVERAL_HOSTS)
define_flags, main = EXPERIMENT.define_flags, EXPERIMENT.main
