"""The remedies for correlated evidence and the stronger readers, on the same events."""

import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import jax
import numpy as np

from .. import readers
from ..data.events import Events
from ..errors import InputError
from ..evaluation.comparison import improvements
from ..evaluation.event_scores import EventScores, Model
from ..evaluation.measures import Scores
from ..models import StoredModel
from ..models.kinds import PROBE_ROWS, probe_of_events
from ..progress import stage
from ..readers import READERS, Reader, TrainingData
from ..readers.definitions import BASELINE, Setup
from ..readers.placement import place
from ..text import Tokenized
from . import kept_scores
from .config import Execution
from .prepare import Prepared, prepare, sealed_events
from .results import Results
from .tree_config import BUILT_TREES, CalibrationConfig


@dataclass(frozen=True)
class Comparison:
    """How much better a reader is than its rival, with a 95% interval from resampling lines."""

    reader: str
    tree: str
    contexts: int
    against: str
    against_tree: str
    against_contexts: int
    split: str
    measure: str
    mean: float
    low: float
    high: float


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
    data = prepare(config, execution, text, splits=[])
    with stage("readers' counts and trees"):
        fitted = _variants(config, data)
    dev = {}
    for setup, reader in _sharing_what_is_derived(fitted):
        with stage(f"{setup.reader}, {setup.tree}, {setup.contexts} context(s)"):
            fitted[setup], dev[setup] = _fit(reader, data.events)
    chosen = {name: best for name in config.readers if (best := _best(dev, name))}

    events, scores = {"dev": data.events}, {"dev": dev}
    if config.open_sealed:  # Nothing is chosen after this point.
        with stage("sealed"):
            events["sealed"] = sealed_events(config, data)
            scores["sealed"] = {
                setup: reader.score(events["sealed"]) for setup, reader in _sharing_what_is_derived(fitted)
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


def _variants(config: CalibrationConfig, data: Prepared) -> dict[Setup, Reader]:
    """The variants of the named readers and of the baseline. Those that see the same stand together."""
    tree_name = str(config.tree) if config.tree in BUILT_TREES else "file"
    training = TrainingData(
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
        orders=sorted({min(order, config.window + 1) for order in config.orders}),
        beta=config.beta,
        band_cuts=config.band_cuts,
        class_depths=config.class_depths,
        chain_controls=config.chain_controls,
    )
    by_view: dict[str, dict[Setup, Reader]] = {}
    for name, definition in READERS.items():
        if name not in (BASELINE, *config.readers):
            continue
        for reader, contexts, sees, tree, bins in definition.variants(training):
            setup, same_view = Setup(name, tree, bins, contexts, sees), by_view.setdefault(sees, {})
            if setup in same_view:
                raise InputError(
                    f"Two variants of the reader {name!r} have the same labels. Give each its own."
                )
            same_view[setup] = dataclasses.replace(reader, max_contexts=contexts)
    return {setup: reader for same_view in by_view.values() for setup, reader in same_view.items()}


def _sharing_what_is_derived(variants: Mapping[Setup, Reader]) -> Iterator[tuple[Setup, Reader]]:
    """Variants that follow one another on the same arrays derive their tables once."""
    reader = None
    for setup in list(variants):
        reader = variants[setup].keeping_derived(beside=reader)
        yield setup, reader


def _fit(reader: Reader, events: Events) -> tuple[Reader, Scores]:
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
        split: kept_scores.of_posteriors(config, data, split, events[split], by_setup.values())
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
    for setup in own:
        for rival in _rivals(setup, scores["dev"]):
            labels = setup.reader, setup.tree, setup.contexts, rival.reader, rival.tree, rival.contexts
            for measure, interval in improvements(
                key, own[setup], own[rival], lines, config.resamples
            ).items():
                yield Comparison(*labels, split, measure, interval["mean"], interval["low"], interval["high"])
