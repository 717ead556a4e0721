"""`calibration` fits the remedies for correlated evidence and the stronger readers, and compares them."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from .. import readers
from ..allocator import give_back_freed_memory, host_memory
from ..data.corpus import UNSEALED, Corpus
from ..data.events import Events
from ..errors import InputError
from ..evaluation.event_scores import Model
from ..evaluation.measures import Scores
from ..evaluation.paired import Comparison, improvements
from ..models import StoredModel
from ..progress import stage
from ..readers import Reader, TrainingData
from ..readers.base import READERS
from ..readers.chain import DEPTHS
from ..readers.definitions import BASELINE, CONTROL_TREES, ReaderDefinition, Setup
from ..readers.fitting import require_events
from ..readers.kneser_ney import ORDERS
from ..readers.lookup import place
from ..readers.ngrams import Plan, distinct_ngrams, training_tokens
from ..readers.positional import BAND_CUTS, BETA
from ..readers.remedies import Remedy
from ..settings import setting
from ..sources import definition_sha256
from ..storage.checkpoints import PROBE_INPUT, PROBE_ROWS, nest
from ..storage.trained import Entry
from ..text import Tokenized
from ..threads import made_ahead
from .config import PSEUDO_COUNT, Execution, open_sealed_setting
from .identity import model_identity
from .posterior import event_scores
from .prepare import Prepared, held_out_events, prepare, read_text
from .results import Results
from .tree_config import BUILT_TREES, TreeConfig

# A comparison says how much better a reader is than its rival, with an interval from resampling lines.
COMPARISON_COLUMNS = (
    *("reader", "tree", "contexts", "against", "against_tree", "against_contexts"),
    *("split", "measure", "mean", "low", "high"),
)
_GIVEN_TO_READERS = (
    *("smoothing", "alpha", "seed", "window", "contexts"),
    *("beta", "band_cuts", "class_depths", "chain_controls"),
)


@dataclass(frozen=True, kw_only=True)
class CalibrationConfig(TreeConfig):
    """The settings of `calibration`."""

    readers: Sequence[str] = setting(
        str, lambda: tuple(READERS), "The readers to fit.", many=True, choices=READERS, trains=False
    )
    orders: Sequence[int] = setting(
        int,
        ORDERS,
        "Orders of the n-grams, as far as the window allows. chain takes the highest.",
        many=True,
        low=2,
        high=9,
    )
    beta: float | int = setting(
        float, BETA, "β, the count that smooths each split of a context's path.", **PSEUDO_COUNT
    )
    band_cuts: Sequence[int] = setting(
        int,
        BAND_CUTS,
        "The depths after which a path's evidence gets new weights.",
        many=True,
        low=1,
        high=30,
    )
    class_depths: Sequence[int] = setting(
        int, DEPTHS, "The depths whose bins are the classes of chain.", many=True, low=1, high=12
    )
    chain_controls: Sequence[str] = setting(
        str,
        ("random",),
        "What takes the place of chain's tree in its controls.",
        many=True,
        choices=(*CONTROL_TREES, "none"),
        trains=False,
    )
    open_sealed: bool = open_sealed_setting()

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_sealed_lines(from_the_corpus=True)
        if "flat" in self.chain_controls and max(self.band_cuts) > 12:
            raise InputError(
                "The flat control takes at most 2^12 classes, so `band_cuts` must be 12 or less."
            )

    @property
    def ngram_orders(self) -> list[int]:
        """Returns the `orders`, lowered to what the window allows."""
        return sorted({min(order, self.window + 1) for order in self.orders})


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
    _require_memory_for_ngrams(config, text, execution)
    data = prepare(config, execution, text, splits=[])
    fitted, dev = fit(config, execution, data)
    chosen = {name: best for name in config.readers if (best := _best(dev, name))}

    events, scores = held_out_events(config, data), {"dev": dev}  # Nothing is chosen after this point.
    if "sealed" in events:
        with stage("sealed"):
            variants = _sharing_evidence(fitted.items())
            scores["sealed"] = {setup: reader.score(events["sealed"]) for setup, reader in variants}
    with stage("bootstrap"):
        comparisons = list(_compare(config, events, scores))
    by_event = {split: by_setup.values() for split, by_setup in scores.items()}
    finite = all(np.isfinite(row.nll).all() for rows in by_event.values() for row in rows)
    return CalibrationResults(
        basis=data.basis,
        event_scores=event_scores(config, data, [_row(config, setup) for setup in dev], events, by_event),
        checks={"scores_finite": finite},
        models={name: _stored(data, setup, fitted[setup]) for name, setup in chosen.items()},
        readers=fitted,
        events=events,
        scores=scores,
        comparisons=comparisons,
    )


def fit(
    config: CalibrationConfig, execution: Execution, data: Prepared
) -> tuple[dict[Setup, Reader], dict[Setup, Scores]]:
    """Counts each variant on the training lines, and fits its weights on the dev events.

    It returns the dev scores too, because fitting has already gathered their inputs, which is slow.
    Weights that an earlier run has stored are not fitted again. Variants that see the same stand together.
    """
    training = _training_data(config, data)
    definitions = [READERS[name] for name in READERS if name in (BASELINE, *config.readers)]
    weights = {reader.name: reader.weights(training) for reader in definitions if reader.weights}
    require_events(weights, len(data.events.gold), config.events)
    fitted, dev = {}, {}
    with made_ahead(_variants(definitions, training)) as variants:  # Later ones are counted meanwhile.
        for setup, reader in _sharing_evidence(variants):
            with stage(f"{setup.reader}, {setup.tree}, {setup.contexts} context(s)"):
                fitted[setup], dev[setup] = _fit_variant(config, execution, data, setup, reader)
    views = [setup.sees for setup in fitted]
    order = sorted(fitted, key=lambda setup: views.index(setup.sees))
    return {setup: fitted[setup] for setup in order}, {setup: dev[setup] for setup in order}


def _training_data(config: CalibrationConfig, data: Prepared) -> TrainingData:
    return TrainingData(
        _corpus=data.corpus,
        _text_identity=config.text_identity,
        vocabulary=data.basis.vocabulary,
        counts=data.counts,
        tree=data.basis.tree,
        tree_name=str(config.tree) if config.tree in BUILT_TREES else "file",
        orders=config.ngram_orders,
        **{name: getattr(config, name) for name in _GIVEN_TO_READERS},
    )


def _require_memory_for_ngrams(config: CalibrationConfig, text: Tokenized, execution: Execution) -> None:
    """Refuses n-gram readers that do not fit into memory, and names settings under which they would."""
    others = [name for name in config.readers if name not in ("kneser_ney", "chain")]
    if len(others) == len(config.readers):
        return
    orders = config.ngram_orders if "kneser_ney" in config.readers else config.ngram_orders[-1:]
    scales = [2**depth for depth in config.class_depths if "chain" in config.readers]
    controls = len({*config.chain_controls} - {"none"})
    smaller = {
        "`chain_controls=none`": Plan(orders, scales),
        "`orders=3`": Plan([min(3, orders[-1])], scales * (1 + controls)),
        f"`readers={','.join([*others, 'kneser_ney'])}`": Plan(config.ngram_orders),
        f"`readers={','.join(others) or 'backoff'}`": None,
    }
    pair_counts = 8 * config.target_vocab * config.context_vocab
    require_memory(text.corpus, execution, Plan(orders, scales * (1 + controls)), pair_counts, smaller)


def require_memory(
    corpus: Corpus, execution: Execution, plan: Plan, beside: int, smaller: Mapping[str, Plan | None]
) -> None:
    """Raises an `InputError` unless the plan fits into memory, with `beside` more bytes.

    `smaller` gives the plan under other settings. The error advises those that fit.
    """
    limit = host_memory() if execution.memory_gb is None else execution.memory_gb * 1e9
    tokens, order = training_tokens(corpus), max(plan.orders)
    if beside + plan.bytes_needed(tokens, np.full(order, float(tokens))) <= limit:
        return  # Even if no n-gram repeats.
    distinct = distinct_ngrams(corpus.chunks(UNSEALED), corpus.pieces, order)
    needed = beside + plan.bytes_needed(tokens, distinct)
    if needed <= limit:
        return
    helps = [
        name
        for name, other in smaller.items()
        if other is None or beside + other.bytes_needed(tokens, distinct[: max(other.orders)]) <= limit
    ]
    fixed = beside + plan.bytes_needed(0, 0 * distinct)
    # Half the text has more than half the n-grams, so this leaves some room.
    if (lines := int(0.8 * len(corpus.lengths) * (limit - fixed) / (needed - fixed))) > 0:
        helps.append(f"`max_lines={lines}`")
    whose = "this machine has" if execution.memory_gb is None else "`memory_gb` allows"
    raise InputError(
        f"The n-gram readers need about {needed / 1e9:.1f} GB for {tokens:,} training tokens, and {whose} "
        f"{limit / 1e9:.1f} GB. Use {', or '.join(helps)}. To try anyway, raise `memory_gb`."
    ) from MemoryError()  # The cause tells a sweep that another machine may run this trial.


def _variants(definitions: list[ReaderDefinition], training: TrainingData) -> Iterator[tuple[Setup, Reader]]:
    """Builds the variants of all readers, with their counts but unfitted."""
    seen = set()
    with stage("readers' counts and trees"):
        for definition in definitions:
            name = definition.name
            for reader, contexts, sees, tree, bins in definition.variants(training):
                if (setup := Setup(name, tree, bins, contexts, sees)) in seen:
                    raise InputError(
                        f"Two variants of the reader {name!r} have the same labels. Give each its own."
                    )
                seen.add(setup)
                yield setup, dataclasses.replace(reader, max_contexts=contexts)


def _sharing_evidence(variants: Iterable[tuple[Setup, Reader]]) -> Iterator[tuple[Setup, Reader]]:
    """Lets the remedies on the same arrays share their tables, and drops these after the last remedy."""
    kept: dict[int, dict[str, Any]] = {}
    for setup, reader in variants:
        if type(reader) is Remedy:
            yield setup, reader.keeping_derived(kept.setdefault(id(reader.arrays), {}))
        else:
            kept.clear()
            yield setup, reader


def _fit_variant(
    config: CalibrationConfig, execution: Execution, data: Prepared, setup: Setup, reader: Reader
) -> tuple[Reader, Scores]:
    """Returns the reader with its fitted weights, and its dev scores. Only the weights go into the store."""
    give_back_freed_memory()
    placed = place(reader.inputs(data.events))

    def fit_weights() -> Entry:
        return readers.fit(reader, data.events, placed).free_params, {}

    source = definition_sha256(READERS, setup.reader)
    identity = model_identity(config, data.basis.facts, str(tuple(setup)), sources=[source])
    weights, _ = execution.trained.fetch(_row(config, setup).name, identity, fit_weights)
    fitted = reader.with_params(**weights)  # This copy lets go of the tables that the remedies share.
    return fitted, fitted.score(data.events, placed)


def _best(dev: Mapping[Setup, Scores], reader: str) -> Setup | None:
    """Returns a reader's variant with the lowest dev NLL, if the reader was fitted."""
    candidates = [setup for setup in dev if setup.reader == reader and not setup.is_control]
    return min(candidates, key=lambda setup: float(dev[setup].nll.mean()), default=None)


def _stored(data: Prepared, setup: Setup, reader: Reader) -> StoredModel:
    examples = data.events.take(np.arange(PROBE_ROWS) % len(data.events.gold)).nearest(setup.contexts)
    return data.basis.stored("reader", reader, setup._asdict(), nest(PROBE_INPUT, examples._asdict()))


def _row(config: CalibrationConfig, setup: Setup) -> Model:
    """Labels a variant's row of the event scores."""
    return Model(
        f"{setup.reader}-{setup.tree}-m{setup.contexts}",
        setup._asdict(),
        family=f"{setup.reader}-{setup.tree}" if setup.is_control else setup.reader,
        headline=setup.reader in config.readers and not setup.is_control,
    )


def _rivals(setup: Setup, dev: Mapping[Setup, Scores]) -> list[Setup]:
    """Chooses on dev the variants that this one is compared with, on every split."""
    definition, matched = READERS[setup.reader], setup._replace(reader=BASELINE)
    rivals = [matched if definition.remedy and matched in dev else _best(dev, BASELINE)]
    rivals += [_best(dev, name) for name in definition.rivals]
    rivals += definition.ablations(setup) if definition.ablations else []
    return [rival for rival in dict.fromkeys(rivals) if rival and rival in dev and rival != setup]


def _compare(
    config: CalibrationConfig, events: Mapping[str, Events], scores: Mapping[str, Mapping[Setup, Scores]]
) -> Iterator[Comparison]:
    """Compares each variant with its rivals, on each split."""
    pairs = [(setup, rival) for setup in scores["dev"] for rival in _rivals(setup, scores["dev"])]
    for split, by_setup in scores.items():
        sides = [(by_setup[setup], by_setup[rival]) for setup, rival in pairs]
        found = improvements(jax.random.key(config.seed), sides, events[split].line, config.resamples)
        for (setup, rival), by_measure in zip(pairs, found, strict=True):
            labels = setup.reader, setup.tree, setup.contexts, rival.reader, rival.tree, rival.contexts, split
            for measure, bounds in by_measure.items():
                yield Comparison(zip(COMPARISON_COLUMNS, (*labels, measure, *bounds), strict=True))
