"""The remedies for correlated evidence and the stronger readers, on the same events."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from .. import readers
from ..allocator import give_back_freed_memory
from ..data.events import Events
from ..errors import InputError
from ..evaluation.event_scores import EventScores, Model
from ..evaluation.measures import Scores
from ..evaluation.paired import Comparison, improvements_of_pairs
from ..models import StoredModel
from ..models.kinds import PROBE_ROWS, probe_of_events
from ..progress import stage
from ..readers import Reader, TrainingData
from ..readers.base import READERS
from ..readers.definitions import BASELINE, ReaderDefinition, Setup
from ..readers.fitting import require_events
from ..readers.lookup import place
from ..readers.ngrams import Plan
from ..readers.remedies import Remedy
from ..text import Tokenized
from ..threads import made_ahead
from .config import Execution
from .posterior import split_scores
from .prepare import Prepared, prepare, read_text, sealed_events
from .reader_memory import require_memory
from .results import Results
from .tree_config import BUILT_TREES, CalibrationConfig

COMPARISON_COLUMNS = (
    "reader",
    "tree",
    "contexts",
    "against",
    "against_tree",
    "against_contexts",
    "split",
    "measure",
    "mean",
    "low",
    "high",
)


@dataclass(frozen=True, kw_only=True, eq=False)
class CalibrationResults(Results):
    readers: dict[Setup, Reader] = field(repr=False)  # Every variant, fitted on dev.
    events: dict[str, Events] = field(repr=False)  # By split: `dev`, and `sealed` if it was opened.
    scores: dict[str, dict[Setup, Scores]] = field(repr=False)  # By split, for each event.
    comparisons: list[Comparison]


def run_calibration(
    config: CalibrationConfig, execution: Execution | None = None, *, text: Tokenized | None = None
) -> CalibrationResults:
    """Fits and compares the readers. Its models are each named reader's best variant on dev."""
    execution = execution or Execution()
    text = text or read_text(config, execution)
    _require_memory(config, text, execution)
    data = prepare(config, execution, text, splits=[])
    fitted, dev = _fit_all(config, data)
    chosen = {name: best for name in config.readers if (best := _best(dev, name))}

    events, scores = {"dev": data.events}, {"dev": dev}
    if config.open_sealed:  # Nothing is chosen after this point.
        with stage("sealed"):
            events["sealed"] = sealed_events(config, data)
            scores["sealed"] = {
                setup: reader.score(events["sealed"]) for setup, reader in _sharing_evidence(fitted.items())
            }
    with stage("bootstrap"):
        comparisons = [row for split in scores for row in _compare(config, split, scores, events[split].line)]
    finite = all(np.isfinite(own.nll).all() for by_setup in scores.values() for own in by_setup.values())
    return CalibrationResults(
        basis=data.basis,
        event_scores=_event_scores(config, data, events, scores),
        checks={"scores_finite": finite},
        models={name: _stored(data, setup, fitted[setup]) for name, setup in chosen.items()},
        readers=fitted,
        events=events,
        scores=scores,
        comparisons=comparisons,
    )


def _orders(config: CalibrationConfig) -> list[int]:
    return sorted({min(order, config.window + 1) for order in config.orders})


def _require_memory(config: CalibrationConfig, text: Tokenized, execution: Execution) -> None:
    others = [name for name in config.readers if name not in ("kneser_ney", "chain")]
    if len(others) == len(config.readers):
        return
    orders = _orders(config) if "kneser_ney" in config.readers else _orders(config)[-1:]
    scales = [2**depth for depth in config.class_depths if "chain" in config.readers]
    controls = len({*config.chain_controls} - {"none"})
    smaller = {
        "`chain_controls=none`": Plan(orders, scales),
        "`orders=3`": Plan([min(3, orders[-1])], scales * (1 + controls)),
        f"`readers={','.join([*others, 'kneser_ney'])}`": Plan(_orders(config)),
        f"`readers={','.join(others) or 'backoff'}`": None,
    }
    pair_counts = 8 * config.target_vocab * config.context_vocab
    require_memory(text.corpus, execution, Plan(orders, scales * (1 + controls)), pair_counts, smaller)


def _training_data(config: CalibrationConfig, data: Prepared) -> TrainingData:
    tree_name = str(config.tree) if config.tree in BUILT_TREES else "file"
    return TrainingData(
        _corpus=data.corpus,
        _text_identity=config.text_identity,
        vocabulary=data.basis.vocabulary,
        counts=data.counts,
        tree=data.basis.tree,
        tree_name=tree_name,
        smoothing=config.smoothing,
        alpha=config.alpha,
        seed=config.seed,
        window=config.window,
        contexts=config.contexts,
        orders=_orders(config),
        beta=config.beta,
        band_cuts=config.band_cuts,
        class_depths=config.class_depths,
        chain_controls=config.chain_controls,
    )


def _definitions(config: CalibrationConfig) -> list[ReaderDefinition]:
    """Returns the named readers and the baseline."""
    return [READERS[name] for name in READERS if name in (BASELINE, *config.readers)]


def _variants(config: CalibrationConfig, training: TrainingData) -> Iterator[tuple[Setup, Reader]]:
    seen = set()
    with stage("readers' counts and trees"):
        for definition in _definitions(config):
            name = definition.name
            for reader, contexts, sees, tree, bins in definition.variants(training):
                if (setup := Setup(name, tree, bins, contexts, sees)) in seen:
                    raise InputError(
                        f"Two variants of the reader {name!r} have the same labels. Give each its own."
                    )
                seen.add(setup)
                yield setup, dataclasses.replace(reader, max_contexts=contexts)


def _fit_all(config: CalibrationConfig, data: Prepared) -> tuple[dict[Setup, Reader], dict[Setup, Scores]]:
    """Later variants are counted while earlier ones are fitted. Those that see the same stand together."""
    training, fitted, dev = _training_data(config, data), {}, {}
    weights = {reader.name: reader.weights(training) for reader in _definitions(config) if reader.weights}
    require_events(weights, len(data.events.gold), config.events)
    with made_ahead(_variants(config, training)) as variants:
        for setup, reader in _sharing_evidence(variants):
            with stage(f"{setup.reader}, {setup.tree}, {setup.contexts} context(s)"):
                fitted[setup], dev[setup] = _fit(reader, data.events)
    views = [setup.sees for setup in fitted]
    order = sorted(fitted, key=lambda setup: views.index(setup.sees))
    return {setup: fitted[setup] for setup in order}, {setup: dev[setup] for setup in order}


def _sharing_evidence(variants: Iterable[tuple[Setup, Reader]]) -> Iterator[tuple[Setup, Reader]]:
    """Remedies on the same arrays work out their tables once. These are dropped after the last remedy."""
    kept: dict[int, dict[str, Any]] = {}
    for setup, reader in variants:
        if type(reader) is Remedy:
            yield setup, reader.keeping_derived(kept.setdefault(id(reader.arrays), {}))
        else:
            kept.clear()
            yield setup, reader


def _fit(reader: Reader, events: Events) -> tuple[Reader, Scores]:
    give_back_freed_memory()
    placed = place(reader.inputs(events))
    reader = dataclasses.replace(readers.fit(reader, events, placed))  # A copy holds nothing derived.
    return reader, reader.score(events, placed)


def _best(dev: Mapping[Setup, Scores], reader: str) -> Setup | None:
    """A reader's variant with the lowest dev NLL, if the reader was fitted."""
    candidates = [setup for setup in dev if setup.reader == reader and not setup.is_control]
    return min(candidates, key=lambda setup: float(dev[setup].nll.mean()), default=None)


def _stored(data: Prepared, setup: Setup, reader: Reader) -> StoredModel:
    examples = data.events.take(np.arange(PROBE_ROWS) % len(data.events.gold)).nearest(setup.contexts)
    return data.basis.stored("reader", reader, setup._asdict(), probe_of_events(examples))


def _event_scores(
    config: CalibrationConfig,
    data: Prepared,
    events: Mapping[str, Events],
    scores: Mapping[str, Mapping[Setup, Scores]],
) -> EventScores:
    models = [
        Model(
            f"{setup.reader}-{setup.tree}-m{setup.contexts}",
            setup._asdict(),
            family=f"{setup.reader}-{setup.tree}" if setup.is_control else setup.reader,
            headline=setup.reader in config.readers and not setup.is_control,
        )
        for setup in scores["dev"]
    ]
    splits = {
        split: split_scores(config, data, split, events[split], by_setup.values())
        for split, by_setup in scores.items()
    }
    return EventScores(models, splits)


def _rivals(setup: Setup, dev: Mapping[Setup, Scores]) -> list[Setup]:
    """Rivals are chosen on dev, whichever split they are compared on."""
    definition, matched = READERS[setup.reader], setup._replace(reader=BASELINE)
    rivals = [matched if definition.remedy and matched in dev else _best(dev, BASELINE)]
    rivals += [_best(dev, name) for name in definition.rivals]
    rivals += definition.ablations(setup) if definition.ablations else []
    return [rival for rival in dict.fromkeys(rivals) if rival and rival in dev and rival != setup]


def _compare(
    config: CalibrationConfig, split: str, scores: Mapping[str, Mapping[Setup, Scores]], lines: np.ndarray
) -> Iterator[Comparison]:
    key, own = jax.random.key(config.seed), scores[split]
    pairs = [(setup, rival) for setup in own for rival in _rivals(setup, scores["dev"])]
    found = improvements_of_pairs(
        key, [(own[setup], own[rival]) for setup, rival in pairs], lines, config.resamples
    )
    for (setup, rival), by_measure in zip(pairs, found, strict=True):
        labels = setup.reader, setup.tree, setup.contexts, rival.reader, rival.tree, rival.contexts
        for measure, interval in by_measure.items():
            yield Comparison(
                zip(COMPARISON_COLUMNS, (*labels, split, measure, *interval.values()), strict=True)
            )
