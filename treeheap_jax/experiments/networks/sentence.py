"""`sentence`: the tree and its rivals learn from the same lines, and predict the same held-out tokens."""

from dataclasses import dataclass, field

from ...evaluation.measures import Scores
from ...progress import stage
from ...text import Tokenized
from ..config import Execution
from ..example import Example
from ..prepare import read_text
from . import engine
from .config import SentenceConfig
from .counted import counted_models, require_resources
from .examples import Sample, samples_of, tree_example
from .line_task import LineTask


@dataclass(frozen=True, kw_only=True, eq=False)
class SentenceResults(engine.NetworkResults):
    scores: dict[str, dict[str, Scores]] = field(repr=False)  # Each token's, by split and checkpoint.
    samples: list[Sample] = field(repr=False)  # Of each model's first seed.
    example: Example = field(repr=False)  # It is empty unless the run has a `tree` that fills gaps.


def run_sentence(
    config: SentenceConfig, execution: Execution | None = None, *, text: Tokenized | None = None
) -> SentenceResults:
    """Trains and compares the models. Each network is kept as it was after its best epoch on dev."""
    execution = execution or Execution()
    task = LineTask.prepare(config, text or read_text(config, execution))
    networks, host_facts = engine.fit(task, execution, check=lambda: require_resources(task, execution))
    models = [*networks, *counted_models(task, networks, execution)]
    results, scored = engine.evaluate(task, models, host_facts)
    with stage("samples"):
        first = {seed.run.model: seed for seed in scored["dev"] if seed.run.seed in (None, config.seeds[0])}
        samples = samples_of(task, [results.models[seed.model.full_name] for seed in first.values()])
        has_example = "tree" in first and config.task == "gap"
        example = tree_example(task, results.basis, first["tree"]) if has_example else Example()
    scores = {split: {seed.model.full_name: seed.tokens for seed in scored[split]} for split in scored}
    return SentenceResults(**vars(results), scores=scores, samples=samples, example=example)
