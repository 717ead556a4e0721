"""`occurrence`: do a token's left neighbours, folded into its root, tell anything about its right ones?"""

from collections.abc import Mapping

from treeheap_jax.experiments import OccurrenceConfig, OccurrenceResults, run_occurrence
from treeheap_jax.experiments.codec.occurrence import COMPARISON_COLUMNS, Score, Weight
from treeheap_jax.models.stored import Saved

from ..claims.occurrence import judge
from ..experiment import TRAINING, Experiment
from ..output.tables import Output, Table


def present(results: OccurrenceResults, saved: Mapping[str, Saved]) -> Output:
    tables = {
        "weights": Table.of(Weight, results.weights),
        "arms": Table.of(Score, results.arms),
        "comparisons": Table(COMPARISON_COLUMNS, [[*row.values()] for row in results.comparisons]),
    }
    views = [
        tables["arms"].view("arms: NLL of the right neighbours", "arm codec split weight nll"),
        tables["comparisons"].view(
            "comparisons: how far the NLL of `occurrence` is lower, with 95% intervals by line",
            "against codec split mean low high",
        ),
    ]
    return Output(tables, views, judge(results))


EXPERIMENT = Experiment("occurrence", OccurrenceConfig, run_occurrence, present, TRAINING)
define_flags, main = EXPERIMENT.define_flags, EXPERIMENT.main
