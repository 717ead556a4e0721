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
from ...readers.chain import DEPTHS, Chain, chain
from ...readers.definitions import TrainingText
from ...readers.fitting import require_events
from ...readers.ngrams import Ngrams, Plan, count_ngrams
from ...readers.positional import BAND_CUTS, BETA, counts_from_the_left
from ...sentence.catalogue import WITH_CHAIN
from ...sentence.counted import ORDER, NetworkChain, NextChain, NextNgrams
from ...storage.digests import arrays_sha256, json_sha256
from ..calibration import require_memory
from ..config import Execution
from .line_task import LineTask
from .task import RunModel

_GAP_READERS = {"kneser_ney": catalogue.kneser_ney_variants, "chain": catalogue.chain_variants}
_GAP_WEIGHTS = {"kneser_ney": catalogue.kneser_ney_weights, "chain": catalogue.chain_weights}
_NEXT_WEIGHTS = {"chain": partial(catalogue.chain_weights, predicts_next=True)}
_NEXT_MODELS: dict[str, Any] = {"kneser_ney": NextNgrams, "chain": NextChain}


def require_resources(task: LineTask, execution: Execution) -> None:
    """Refuses a run that has too little memory for its counts, or too few dev events for its weights."""
    config = task.config
    names = [name for name in _GAP_READERS if name in config.model_names]
    if not names or execution.process_id:  # Process 0 alone counts.
        return
    plan = Plan([ORDER], [2**depth for depth in DEPTHS if "chain" in names])
    networks = f"`models={','.join(config.network_names) or 'tree'}`"
    require_memory(task.text.corpus, execution, plan, 0, {networks: None})
    # A product with a network fits fewer weights than `chain`.
    counting = _GAP_WEIGHTS if config.task == "gap" else _NEXT_WEIGHTS
    weights = {name: counting[name](_training_text(task)) for name in names if name in counting}
    require_events(weights, len(task.fitting_lines.gold), config.events)


def counted_models(task: LineTask, networks: Sequence[RunModel], execution: Execution) -> Iterator[RunModel]:
    """Yields the run's counted models. Those that are stored are not made again."""
    is_next = task.config.task == "next"
    counts: Any = cache(partial(_ngrams if is_next else _counts, task))
    models: dict[str, Any] = {}

    def train(name: str) -> tuple[dict[str, Any], dict[str, Any]]:
        model, seconds = (_next_model if is_next else _gap_reader)(task, name, *counts())
        return model.to_arrays(), {"reader": name, "seconds": seconds} | model.describe({"reader": name})

    for name in (name for name in _GAP_READERS if name in task.config.model_names):
        with stage(name):
            arrays, about = execution.trained.fetch(name, task.identity(name), partial(train, name))
        models[name] = (_NEXT_MODELS[name] if is_next else Reader).from_checkpoint(arrays, about)
        yield RunModel(name, None, models[name], task.training_tokens / about["seconds"])
    for network in (model for model in networks if model.name + WITH_CHAIN in task.config.model_names):
        yield _product(task, network, models["chain"].reader if is_next else models["chain"], execution)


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
    start, events = time.perf_counter(), task.events(task.fitting_lines)
    (variant,) = _GAP_READERS[name](text)
    reader = readers.fit(dataclasses.replace(variant.reader, max_contexts=variant.contexts), events)
    return reader, counting + time.perf_counter() - start


def _ngrams(task: LineTask) -> tuple[Ngrams, float]:
    """Counts the n-grams that both models of the next token need, and gives the seconds that it took."""
    start, chunks = time.perf_counter(), track(task.text.corpus.chunks(UNSEALED), "n-grams")
    words = count_ngrams(chunks, task.vocabulary.ranks, ORDER)
    _ = words.trie
    return words, time.perf_counter() - start


def _next_model(task: LineTask, name: str, words: Ngrams, counting: float) -> tuple[Any, float]:
    start, window = time.perf_counter(), task.config.window
    if name == "kneser_ney":
        return NextNgrams.from_counts(words), counting + time.perf_counter() - start
    far = counts_from_the_left(task.text.corpus, task.vocabulary, window)
    model = NextChain(chain(words.cut(window + 1), far, task.trees.information)).fitted(task.fitting_lines)
    return model, counting + time.perf_counter() - start


def _product(task: LineTask, network: RunModel, reader: Chain, execution: Execution) -> RunModel:
    """Joins one seed of a network with `chain`. Only the powers need to be fitted and stored."""
    name, sees_unknown = network.name + WITH_CHAIN, task.left_out is None or task.config.task == "next"
    product, label = NetworkChain(network.model, reader, sees_unknown), f"{name} seed {network.seed}"
    # The network's weights stand for it, since its low bits depend on how it was trained.
    identity = json_sha256([task.identity("chain"), arrays_sha256(network.model.to_arrays())])
    with stage(label):
        powers, _ = execution.trained.fetch(
            label, identity, lambda: (product.fitted_powers(task.fitting_lines), {})
        )
    return RunModel(
        name, network.seed, dataclasses.replace(product, powers=powers), network.tokens_per_second
    )
