"""Counts the n-gram models of a `sentence` run, and fits their few weights on dev."""

import dataclasses
import time
from collections.abc import Iterator, Sequence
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
from ...storage.digests import arrays_sha256, json_sha256
from ..calibration import require_memory
from ..config import Execution
from .line_task import LineTask
from .task import RunModel

_GAP_READERS = {"kneser_ney": catalogue.kneser_ney_variants, "chain": catalogue.chain_variants}
_GAP_WEIGHTS = {"kneser_ney": catalogue.kneser_ney_weights, "chain": catalogue.chain_weights}


def require_resources(task: LineTask, execution: Execution) -> None:
    """Refuses a run that has too little memory for its counts, or too few dev events for its weights."""
    config = task.config
    names = [name for name in _GAP_READERS if name in config.model_names]
    if not names or execution.process_id:  # Process 0 alone counts.
        return
    plan = Plan([ORDER], [2**depth for depth in DEPTHS if "chain" in names])
    networks = f"`models={','.join(config.network_names) or 'tree'}`"
    require_memory(task.text.corpus, execution, plan, 0, {networks: None})
    if config.task == "gap":  # `tree_chain` fits fewer weights than the readers.
        text, events = _training_text(task), len(task.splits["dev"].inputs.gold)
        require_events({name: _GAP_WEIGHTS[name](text) for name in names}, events, config.events)


def counted_models(task: LineTask, networks: Sequence[RunModel], execution: Execution) -> Iterator[RunModel]:
    """Yields the run's counted models. Those that are stored are not made again."""
    is_next, counts = task.config.task == "next", cache(partial(_counts, task))
    models: dict[str, Any] = {}

    def train(name: str) -> tuple[dict[str, Any], dict[str, Any]]:
        model, seconds = _next_ngrams(task) if is_next else _gap_reader(task, name, *counts())
        return model.to_arrays(), {"reader": name, "seconds": seconds} | model.describe({"reader": name})

    for name in (name for name in _GAP_READERS if name in task.config.model_names):
        with stage(name):
            arrays, about = execution.trained.fetch(name, task.identity(name), partial(train, name))
        models[name] = (NextNgrams if is_next else Reader).from_checkpoint(arrays, about)
        yield RunModel(name, None, models[name], task.training_tokens / about["seconds"])
    if "tree_chain" in task.config.model_names:
        trees = (model for model in networks if model.name == "tree")
        yield from (_product(task, tree, models["chain"], execution) for tree in trees)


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


def _gap_reader(task: LineTask, name: str, text: TrainingText, counting: float) -> tuple[Reader, float]:
    start, events = time.perf_counter(), task.events(task.splits["dev"].inputs)
    (variant,) = _GAP_READERS[name](text)
    reader = readers.fit(dataclasses.replace(variant.reader, max_contexts=variant.contexts), events)
    return reader, counting + time.perf_counter() - start


def _next_ngrams(task: LineTask) -> tuple[NextNgrams, float]:
    start, chunks = time.perf_counter(), track(task.text.corpus.chunks(UNSEALED), "n-grams")
    model = NextNgrams.from_counts(count_ngrams(chunks, task.vocabulary.ranks, ORDER))
    return model, time.perf_counter() - start


def _product(task: LineTask, tree: RunModel, chain: Reader, execution: Execution) -> RunModel:
    """Returns the `tree_chain` of one seed of the tree. Only its powers need to be fitted and stored."""
    name, product = f"tree_chain seed {tree.seed}", TreeChain(tree.model, chain, task.left_out is None)
    # The tree's weights stand for it, since its low bits depend on how it was trained.
    identity = json_sha256([task.identity("chain"), arrays_sha256(tree.model.to_arrays())])
    dev = task.splits["dev"].inputs
    with stage(name):
        powers, _ = execution.trained.fetch(name, identity, lambda: (product.fitted_powers(dev), {}))
    model = dataclasses.replace(product, powers=powers)
    return RunModel("tree_chain", tree.seed, model, tree.tokens_per_second)
