"""Trains, counts and fits the models of a `sentence` run. Only dev lines are held out to them."""

import dataclasses
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from ... import readers, training
from ...data.corpus import HELDOUT, UNSEALED, count_tokens
from ...data.events import Events
from ...evaluation.measures import Scores
from ...progress import stage, track
from ...readers import Reader, catalogue
from ...readers.chain import DEPTHS
from ...readers.definitions import TrainingText
from ...readers.fitting import require_events
from ...readers.ngrams import count_ngrams
from ...readers.positional import BAND_CUTS, BETA
from ...sentence.audits import mean_nll
from ...sentence.base import SentenceNetwork
from ...sentence.batches import LineBatches, regroup
from ...sentence.counted import ORDER, NextNgrams, TreeChain
from ...sentence.lines import Lines
from ...sentence.loss import Candidates, Shared, line_loss
from ...sentence.stored import SentenceModel
from ...sentence.trained import TrainedNetwork
from ..config import Execution
from ..prepare import data_identity_in_0_2_0
from .engine import REVISED, Entrant, require_batches_fit, trained_entrants, unless_begun
from .sentence_data import SentenceData

_GAP_READERS = {"kneser_ney": catalogue.kneser_ney_variants, "chain": catalogue.chain_variants}
_GAP_WEIGHTS = {"kneser_ney": catalogue.kneser_ney_weights, "chain": catalogue.chain_weights}


SentenceEntrant = Entrant[SentenceModel | Reader]


def parameters_of(model: SentenceModel | Reader) -> int:
    """Counts are not among them."""
    if isinstance(model, Reader):
        return sum(array.size for array in model.free_params.values())
    return model.parameters


def scores_of(model: SentenceModel | Reader, data: SentenceData, lines: Lines) -> Scores:
    return model.score(events_of(data, lines)) if isinstance(model, Reader) else model.scores(lines)


def events_of(data: SentenceData, lines: Lines) -> Events:
    return lines.events(data.vocabulary.contexts, data.config.window, data.left_out)


def train_networks(data: SentenceData, execution: Execution, dev_sample: Lines) -> list[SentenceEntrant]:
    config, corpus = data.config, data.text.corpus
    if config.network_names:
        scored = corpus.lines_of(HELDOUT + (corpus.sealed if config.open_sealed else ()))
        require_batches_fit(config, execution, corpus.lengths[data.training], corpus.lengths[scored])
    return [one for name in config.network_names for one in _train(data, execution, name, dev_sample)]


def with_counted_models(
    data: SentenceData, networks: list[SentenceEntrant], dev: Lines
) -> list[SentenceEntrant]:
    """All the run's models, in the order of its tables."""
    config = data.config
    entrants = [*networks, *(_gap_readers(data, dev) if config.task == "gap" else _next_ngrams(data))]
    if "tree_chain" in config.model_names:
        entrants += _products(data, entrants, dev)
    return sorted(entrants, key=lambda one: config.model_names.index(one.name))


def _train(
    data: SentenceData, execution: Execution, name: str, dev_sample: Lines
) -> Iterator[SentenceEntrant]:
    config, corpus, numbers = data.config, data.text.corpus, data.training
    module = config.network_of(name, data.symbols, corpus.lengths[numbers])
    batches, untrimmed = (
        LineBatches(data.corpus_lines, numbers, config.batch_size, trim) for trim in (True, False)
    )
    counts = np.append(count_tokens(corpus)[data.vocabulary.ids], len(numbers))

    def with_weights(variables: Any) -> TrainedNetwork:
        return TrainedNetwork(module, variables, data.targets, data.unknown)

    def job_of(loss: Any, batches: LineBatches, is_revised: bool) -> training.Job:
        return training.Job(
            name,
            training.Trainer(module, loss, config.recipe, batches.steps_per_epoch, regroup),
            config.seeds,
            module.example(),
            batches,
            Shared(Candidates.for_counts(counts, config.candidates), np.array(data.unknown, np.int32)),
            evaluate=lambda variables: mean_nll(with_weights(variables), dev_sample),
            data_identity=data_identity_in_0_2_0(data.text, config, _DECIDE_THE_DATA)
            + (REVISED if is_revised else ""),
            keep_best=True,
        )

    only_leaves = name == "nearest_leaves"
    job = unless_begun(
        job_of(line_loss, batches, is_revised=only_leaves or batches.shapes != untrimmed.shapes),
        job_of(_loss_without_coarse_reading if only_leaves else line_loss, untrimmed, is_revised=False),
        execution,
    )
    return trained_entrants(job, execution, config.seed_group, with_weights, data.training_tokens)


def _loss_without_coarse_reading(network: SentenceNetwork, *arguments: Any) -> training.Loss:
    """The loss of `nearest_leaves` in release 0.2.0, where it ignored its `coarse_share`."""
    return line_loss(network.clone(coarse_share=0.0), *arguments)


_DECIDE_THE_DATA = (
    *("max_tokens", "block_lines", "batch_size", "candidates"),
    *("target_vocab", "context_vocab", "window", "events", "event_tokens", "audit_tokens"),
)


def require_dev_events(data: SentenceData, dev: Lines) -> None:
    """Refuses a run whose gap readers have too few dev events. `tree_chain` fits fewer weights than they."""
    config = data.config
    if config.task == "gap":
        text = _training_text(data)
        weights = {name: count(text) for name, count in _GAP_WEIGHTS.items() if name in config.model_names}
        require_events(weights, int(dev.scored.sum()), config.events)


def _training_text(data: SentenceData) -> TrainingText:
    config = data.config
    return TrainingText(
        _corpus=data.text.corpus.narrowed(data.text.tokenizer.left_out),
        _text_identity=(config.text_identity, config.event_tokens),
        vocabulary=data.vocabulary,
        seed=config.seed,
        window=config.window,
        orders=[min(ORDER, config.window + 1)],
        beta=BETA,
        band_cuts=BAND_CUTS,
        class_depths=DEPTHS,
        chain_controls=(),
    )


def _gap_readers(data: SentenceData, dev: Lines) -> Iterator[SentenceEntrant]:
    """`calibration`'s own, at their default settings."""
    config, start = data.config, time.perf_counter()
    names = [name for name in _GAP_READERS if name in config.model_names]
    if not names:
        return
    with stage("n-grams"):
        text = _training_text(data)
        _ = text.ngrams.trie, text.offset_counts_of_all_tokens
    counting = time.perf_counter() - start  # The two share these counts, and each is charged for them.
    for name in names:
        with stage(name):
            start = time.perf_counter() - counting
            (variant,) = _GAP_READERS[name](text)
            reader = dataclasses.replace(variant.reader, max_contexts=variant.contexts)
            reader = readers.fit(reader, events_of(data, dev))
        yield Entrant(name, None, reader, data.training_tokens / (time.perf_counter() - start))


def _next_ngrams(data: SentenceData) -> Iterator[SentenceEntrant]:
    if "kneser_ney" in data.config.model_names:
        with stage("kneser_ney"):
            start, chunks = time.perf_counter(), track(data.text.corpus.chunks(UNSEALED), "n-grams")
            model = NextNgrams.from_counts(count_ngrams(chunks, data.vocabulary.ranks, ORDER))
        yield Entrant("kneser_ney", None, model, data.training_tokens / (time.perf_counter() - start))


def _products(data: SentenceData, entrants: list[SentenceEntrant], dev: Lines) -> list[SentenceEntrant]:
    (chain,) = (one.model for one in entrants if one.name == "chain")
    products: list[SentenceEntrant] = []
    for tree in (one for one in entrants if one.name == "tree"):
        assert isinstance(tree.model, TrainedNetwork) and isinstance(chain, Reader)
        with stage(f"tree_chain seed {tree.seed}"):
            product = TreeChain(tree.model, chain, sees_unknown=data.left_out is None).fitted(dev)
        products.append(Entrant("tree_chain", tree.seed, product, tree.tokens_per_second))
    return products
