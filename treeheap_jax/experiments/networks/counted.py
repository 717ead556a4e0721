"""Counts the n-gram models of a `sentence` run, and fits their few weights on dev."""

import dataclasses
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any

from ... import readers
from ...data.corpus import UNSEALED
from ...progress import stage, track
from ...readers import Reader, catalogue
from ...readers.chain import DEPTHS
from ...readers.definitions import TrainingText
from ...readers.fitting import require_events
from ...readers.ngrams import Plan, count_ngrams
from ...readers.positional import BAND_CUTS, BETA
from ...sentence.counted import ORDER, NextNgrams, TreeChain
from ...sentence.lines import Lines
from ...storage.digests import arrays_sha256, json_sha256
from ..calibration import require_memory
from ..config import Execution
from .line_task import LineTask
from .task import HeldOut, RunModel

_GAP_READERS = {"kneser_ney": catalogue.kneser_ney_variants, "chain": catalogue.chain_variants}
_GAP_WEIGHTS = {"kneser_ney": catalogue.kneser_ney_weights, "chain": catalogue.chain_weights}


@dataclasses.dataclass(frozen=True, eq=False)
class LineTaskWithCounts(LineTask):
    """Adds `kneser_ney`, `chain` and `tree_chain` to the networks."""

    def check(self, dev: HeldOut, execution: Execution) -> None:
        _require_resources(self, dev.inputs, execution)
        super().check(dev, execution)

    def with_counted_models(
        self, networks: list[RunModel], dev: HeldOut, execution: Execution
    ) -> list[RunModel]:
        return [*networks, *_counted_models(self, networks, dev.inputs, execution)]


def _require_resources(task: LineTask, dev: Lines, execution: Execution) -> None:
    """Refuses a run that has too little memory for its counts, or too few dev events for its weights."""
    config = task.config
    names = [name for name in _GAP_READERS if name in config.model_names]
    if not names or execution.process_id:  # Process 0 alone counts.
        return
    plan = Plan([ORDER], [2**depth for depth in DEPTHS if "chain" in names])
    networks = f"`models={','.join(config.network_names) or 'tree'}`"
    require_memory(task.text.corpus, execution, plan, 0, {networks: None})
    if config.task == "gap":  # `tree_chain` fits fewer weights than the readers.
        text = _training_text(task)
        require_events({name: _GAP_WEIGHTS[name](text) for name in names}, len(dev.gold), config.events)


def _counted_models(
    task: LineTask, networks: Sequence[RunModel], dev: Lines, execution: Execution
) -> list[RunModel]:
    """Returns the run's counted models. Those that are stored are not made again."""
    names = task.config.model_names

    def fetched(name: str, kind: Any, make: Callable[[], tuple[Any, float]]) -> RunModel:
        def train() -> tuple[dict[str, Any], dict[str, Any]]:
            model, seconds = make()
            about = {"reader": name, "seconds": seconds} | model.describe({"reader": name})
            return model.to_arrays(), about

        with stage(name):
            arrays, about = execution.trained.fetch(name, task.identity(name), train)
        return RunModel(
            name, None, kind.from_checkpoint(arrays, about), task.training_tokens / about["seconds"]
        )

    if task.config.task == "next":
        return (
            [fetched("kneser_ney", NextNgrams, partial(_next_ngrams, task))] if "kneser_ney" in names else []
        )
    counts = cache(partial(_counts, task))
    models = [
        fetched(name, Reader, partial(_gap_reader, task, name, counts, dev))
        for name in _GAP_READERS
        if name in names
    ]
    if "tree_chain" in names:
        models += _products(task, networks, models[-1].model, dev, execution)
    return models


def _training_text(task: LineTask) -> TrainingText:
    """Returns the text as `calibration` gives it to its readers by default."""
    config = task.config
    return TrainingText(
        _corpus=task.text.corpus.narrowed(task.text.tokenizer.left_out),
        _text_identity=(config.text_identity, config.event_tokens),
        vocabulary=task.vocabulary,
        seed=config.seed,
        window=config.window,
        orders=[min(ORDER, config.window + 1)],
        beta=BETA,
        band_cuts=BAND_CUTS,
        class_depths=DEPTHS,
        chain_controls=(),
    )


def _counts(task: LineTask) -> tuple[TrainingText, float]:
    """Makes the counts that both gap readers need. Returns them with the seconds that they took."""
    start, text = time.perf_counter(), _training_text(task)
    _ = text.ngrams.trie, text.offset_counts_of_all_tokens
    return text, time.perf_counter() - start


def _gap_reader(
    task: LineTask, name: str, counts: Callable[[], tuple[TrainingText, float]], dev: Lines
) -> tuple[Reader, float]:
    text, counting = counts()
    start = time.perf_counter()
    (variant,) = _GAP_READERS[name](text)
    reader = readers.fit(dataclasses.replace(variant.reader, max_contexts=variant.contexts), task.events(dev))
    return reader, counting + time.perf_counter() - start


def _next_ngrams(task: LineTask) -> tuple[NextNgrams, float]:
    start, chunks = time.perf_counter(), track(task.text.corpus.chunks(UNSEALED), "n-grams")
    model = NextNgrams.from_counts(count_ngrams(chunks, task.vocabulary.ranks, ORDER))
    return model, time.perf_counter() - start


def _products(
    task: LineTask, networks: Sequence[RunModel], chain: Reader, dev: Lines, execution: Execution
) -> Iterator[RunModel]:
    """Yields a `tree_chain` for each seed of the tree. Only its powers need to be fitted and stored."""

    def fit(product: TreeChain) -> tuple[dict[str, Any], dict[str, Any]]:
        return product.fitted(dev).powers, {}

    for tree in (model for model in networks if model.name == "tree"):
        name, product = f"tree_chain seed {tree.seed}", TreeChain(tree.model, chain, task.left_out is None)
        # The tree's weights stand for it, since its low bits depend on how it was trained.
        identity = json_sha256([task.identity("chain"), arrays_sha256(tree.model.to_arrays())])
        with stage(name):
            powers, _ = execution.trained.fetch(name, identity, partial(fit, product))
        yield RunModel(
            "tree_chain", tree.seed, dataclasses.replace(product, powers=powers), tree.tokens_per_second
        )
