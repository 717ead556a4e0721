"""Prepares the counts, trains the codecs and scores their pairs, for all three experiments on codecs."""

import dataclasses
import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice, product
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int
from scipy import special

from ... import codec as codecs
from ... import training
from ...codec import TrainedCodec
from ...codec.arms import ARMS
from ...codec.base import CodecData, leaf_order
from ...codec.baselines import LowRank, choose_low_rank, free_roots
from ...codec.training import Tables, codec_trainer, migrate_progress, released_progress
from ...data.corpus import HELDOUT, OWN_SEALED, SEALED, UNSEALED, Corpus, rank_tokens
from ...data.counts import list_pairs
from ...errors import InputError
from ...evaluation.event_scores import EventScores, Model, SplitScores
from ...progress import stage
from ...sharing import shared
from ...sources import definition_sha256
from ...storage.checkpoints import PROBE_INPUT, PROBE_ROWS
from ...storage.digests import arrays_sha256, json_sha256
from ...storage.trained import Entry
from ...text import Tokenized
from ...trees import Tree
from ..config import Execution
from ..identity import model_identity
from ..prepare import count_splits, read_text
from ..results import Curve, RunContext
from .config import CodecConfig

NO_TEST = (
    "The test figures are blank: with `dev_corpus`, a codec's test is `sealed_corpus`, and there is none."
)
ORDER_SAW_DEV = (
    "With `joint_thinning`, the learned order has seen most of the dev pairs, which flatters the dev scores."
)
_ORDER_SAW_SEALED = (
    "the first release trained it on an order that had seen the sealed lines, so that progress is not used."
)

# These settings shape a model only through its recipe, its architecture, its order or its counts.
_HASHED_APART = (
    *("epochs", "learning_rate", "batch_size", "weight_decay", "beta2", "clip", "schedule"),
    *("passes", "coarse_weight", "seed", "joint_thinning"),
)
_KEPT = 8  # How many orders a sweep keeps for later trials.
_GROUPS = 2_000  # Pairs that have no lines are resampled in this many random groups.
_log = logging.getLogger(__name__)

Pairs = tuple[np.ndarray, np.ndarray, np.ndarray]  # Targets, contexts, and the line or group of each pair.
PairNlls = Sequence[Float[np.ndarray, "targets contexts"]]  # A table for each model.


class Design(NamedTuple):
    """A design is all that defines a codec but its seed."""

    arm: str
    dim: int
    topology: str
    recipe: str

    @property
    def name(self) -> str:
        return f"{self.arm}-d{self.dim}-{self.topology}-{self.recipe}"


@dataclass(frozen=True)
class Labels:
    """The columns that name a trained codec in the tables."""

    arm: str
    dim: int
    seed: int
    topology: str
    recipe: str

    @property
    def design(self) -> Design:
        return Design(self.arm, self.dim, self.topology, self.recipe)

    @property
    def name(self) -> str:
        """Returns the name of the model and of its curve."""
        return f"{self.design.name}-seed{self.seed}"


class Trained(NamedTuple):
    labels: Labels
    codec: TrainedCodec
    curve: Curve
    group: int  # How many seeds were trained at once.


class Data(NamedTuple):
    """The counts that codecs are trained and scored on."""

    basis: RunContext
    corpus: Corpus
    counts: CodecData  # Without test text, the test counts are NaN, and so is all that is measured on them.
    unseen: CodecData  # Targets that are neither trained on nor contexts. It may have no rows.
    p: Float[np.ndarray, "targets contexts"]
    background: Float[np.ndarray, " contexts"]
    orders: dict[str, Int[np.ndarray, " contexts"]]  # By topology, the context at each leaf.
    test_split: tuple[int, ...] | None
    notes: list[str]


def prepare_codec(config: CodecConfig, execution: Execution, text: Tokenized | None) -> Data:
    """Counts the pairs, divides them into fit, dev and test, and orders the contexts."""
    text = text or read_text(config, execution)
    targets, contexts = config.target_vocab, config.context_vocab
    vocabulary = rank_tokens(text.corpus, targets, contexts)
    first_unseen, seen_tokens = max(targets, contexts), int(np.count_nonzero(vocabulary.frequencies))
    with_unseen = vocabulary._replace(targets=min(first_unseen + targets, seen_tokens))
    thinned = not text.corpus.has_own_splits
    if thinned:
        splits, test_split = [SEALED, HELDOUT] if config.TRAINS_ON_SEALED else [HELDOUT], HELDOUT
    elif config.sealed_corpus and config.TRAINS_ON_SEALED:
        splits, test_split = [HELDOUT, OWN_SEALED], OWN_SEALED
    else:
        splits, test_split = [HELDOUT], None
    tables = count_splits(config, text, with_unseen, execution.hosts, splits)
    trained_on = tables[UNSEALED] + tables.get(SEALED, 0)

    def divided(training: np.ndarray, seed: int | list[int] = config.split_seed) -> CodecData:
        """Thins the training pairs into fit and dev, unless the user gave a dev text."""
        heldout = tables[HELDOUT][: len(training)]
        if thinned:
            return codecs.split_counts(training, heldout, seed, config.fit_share)
        test = tables[test_split][: len(training)] if test_split else np.full(training.shape, np.nan)
        return CodecData(*(part.astype(np.float32) for part in (training, heldout, test)))

    # An order is exported as a tree for other runs, so it must not depend on the sealed lines. For a learned
    # one their pairs are therefore thinned apart, and it is built from the fit pairs of the other lines.
    all_rows = unsealed = divided(tables[UNSEALED])
    is_joint = SEALED in tables and config.thins_jointly
    if is_joint:
        all_rows = divided(trained_on)
    elif SEALED in tables:
        sealed = divided(tables[SEALED], [config.split_seed, 1])
        all_rows = CodecData(unsealed.fit + sealed.fit, unsealed.dev + sealed.dev, unsealed.test)
    counts = CodecData(*(part[:targets] for part in all_rows))
    if not all(part.any() for part in counts):
        raise InputError("Too little text: the fit, dev or test counts are empty. Add text.")
    with stage("topology"):
        fit = unsealed.fit[:targets]
        identity = config.counts_identity, config.split_seed, config.fit_share, config.seed
        orders = {
            name: shared("order", (identity, name), partial(leaf_order, name, fit, config.seed), _KEPT)
            for name in config.topology
        }
    tree = Tree(np.argsort(orders.get("learned", orders[config.topology[0]])), contexts.bit_length() - 1)
    facts = text.facts | {"train_pairs": int(trained_on[:targets].sum())}
    return Data(
        basis=RunContext(config, text.tokenizer, vocabulary, tree, facts),
        corpus=text.corpus,
        counts=counts,
        unseen=CodecData(*(part[first_unseen:] for part in all_rows)),
        p=np.asarray(codecs.smooth(counts.fit, config.alpha)),
        background=np.asarray(codecs.smooth(counts.fit.sum(0), config.alpha)),
        orders=orders,
        test_split=test_split,
        notes=[ORDER_SAW_DEV] if is_joint and "learned" in orders else [],
    )


def low_rank(config: CodecConfig, execution: Execution, data: Data, dim: int) -> LowRank:
    """Fits the `low_rank` baseline with the penalty that is best on dev, unless it is stored."""

    def choose() -> Entry:
        best = choose_low_rank(data.counts.fit, data.counts.dev, dim, config.penalties, config.alpha)
        return {"logits": np.asarray(best.logits)}, {"penalty": best.penalty, "parameters": best.parameters}

    identity = _identity(config, data, f"low_rank {dim} {config.penalties}")
    arrays, record = execution.trained.fetch(f"low_rank d={dim}", identity, choose)
    return LowRank(jax.device_put(arrays["logits"]), **record)


def _identity(config: CodecConfig, data: Data, name: str, sources: Sequence[str] = ()) -> str:
    """Returns a model's identity. It hashes the counts, as the list of topologies changes their thinning."""
    counts = arrays_sha256({"fit": data.counts.fit, "dev": data.counts.dev})
    return model_identity(config, data.basis.facts, name + counts, without=_HASHED_APART, sources=sources)


def fit(config: CodecConfig, execution: Execution, data: Data, free: bool = False) -> list[Trained]:
    """Trains every design and seed that the config names. With `free`, a table of roots replaces FOLD."""

    def for_trials(trials: Sequence[CodecConfig]) -> list[list[Trained]]:
        by_trial: list[list[Trained]] = [[] for _ in trials]
        for design in map(Design._make, product(config.arms, config.dims, config.topology, config.recipe)):
            trained = iter(_train(trials, execution, data, design, free))
            for models, trial in zip(by_trial, trials, strict=True):
                models += islice(trained, len(trial.seeds))
        return by_trial

    return execution.in_batch("free roots" if free else "codecs", config, for_trials)


def _train(
    trials: Sequence[CodecConfig], execution: Execution, data: Data, design: Design, free: bool
) -> list[Trained]:
    """Trains a design from each trial's seeds, with that trial's rates."""
    config = trials[0]
    module = config.module_of(design.arm, design.dim)
    recipes = [trial.recipe_of(design.recipe, design.arm) for trial in trials for _ in trial.seeds]
    recipe, order = recipes[0], data.orders[design.topology]
    counts, inputs = data.counts.fit[:, order], data.p[:, order]
    frame = jax.device_get(codecs.make_frame(counts, config.alpha))
    name = f"{design.arm} d={design.dim} {design.topology} {design.recipe}"
    if free:
        module, inputs, name = free_roots(module), np.eye(len(counts), dtype=np.float32), f"free {name}"

    def dev_nll(variables: Any) -> float:
        codec = TrainedCodec(module, variables, frame, order)
        return float(codecs.pair_nll(codec.read(codec.fold_leaves(inputs)), data.counts.dev))

    sources = [definition_sha256(ARMS, design.arm)]
    job = training.Job(
        name,
        codec_trainer(module, recipe, len(counts)),
        [seed for trial in trials for seed in trial.seeds],
        example=(inputs[:1], frame),
        batches=training.shuffled_rows(len(counts), recipe.batch),
        shared=Tables(inputs, frame, counts),
        evaluate=dev_nll,
        data_identity=arrays_sha256({"fit": counts, "alpha": np.array(config.alpha)}),  # As in 0.2.0.
        identity=_identity(config, data, arrays_sha256({"order": order}), sources),
        rates=[member.hyperparams() for member in recipes] if len(trials) > 1 else (),
    )
    if execution.resume_dir is not None:
        folder = Path(execution.resume_dir).expanduser().resolve()
        if design.topology != "learned" or not config.TRAINS_ON_SEALED or data.corpus.has_own_splits:
            migrate_progress(job, folder)  # It converts what release 0.1.0 saved.
        elif released_progress(job, folder):
            _log.warning("%s: %s", job.name, _ORDER_SAW_SEALED)
    return [
        Trained(
            Labels(design.arm, design.dim, fitted.seed, design.topology, design.recipe),
            TrainedCodec(module, fitted.variables, frame, order),
            Curve(fitted.losses, fitted.dev),
            fitted.group,
        )
        for fitted in execution.fit(job, config.seeds_in_a_group(), alone=True)
    ]


def pair_scores(config: CodecConfig, data: Data, models: list[Trained]) -> dict[str, SplitScores]:
    """Returns each codec's mean NLL of the dev and test (target, context) pairs, by line.

    Without the user's own splits, the dev pairs are averaged by random group instead.
    """
    logits = [model.codec.read(model.codec.fold(data.p)) for model in models]
    nlls = [-special.log_softmax(table.astype(np.float64), axis=1) for table in logits]
    if data.corpus.has_own_splits:
        splits = {"dev": _scores_by_line(data, HELDOUT, "dev_corpus_sha256", nlls)}
    else:
        splits = {"dev": _scores_by_random_group(config, data, nlls)}
    if data.test_split:
        splits["test"] = _scores_by_line(data, data.test_split, "sealed_corpus_sha256", nlls)
    return splits


def _scores_by_line(data: Data, split: Sequence[int], source: str, nlls: PairNlls) -> SplitScores:
    """Averages the NLLs over the pairs of each line of a split. `source` names the hash of its text."""
    corpus, run_context, numbers = data.corpus, data.basis, data.corpus.lines_of(split)
    pairs = (
        (target, context, np.searchsorted(numbers, lines))
        for chunk in corpus.chunks(split)
        for target, context, lines in list_pairs(chunk, run_context.vocabulary, run_context.config.window)
    )
    in_source = corpus.line_in_source(numbers)
    defined_by = run_context.defined_by("pairs", source, ("window",))
    scores = _scores_by_unit(data, pairs, in_source, nlls, defined_by)
    return scores._replace(repeated=corpus.is_repeated(numbers[np.isin(in_source, scores.line)]))


def _scores_by_random_group(config: CodecConfig, data: Data, nlls: PairNlls) -> SplitScores:
    """Averages the NLLs over random groups of the dev pairs, which thinning has parted from their lines."""

    def pairs() -> Iterator[Pairs]:
        rng = np.random.default_rng([config.split_seed, _GROUPS])
        for target, row in enumerate(data.counts.dev.astype(np.int64)):
            contexts = np.repeat(np.arange(len(row)), row)
            yield np.full_like(contexts, target), contexts, rng.integers(_GROUPS, size=len(contexts))

    defined_by = data.basis.defined_by("pairs", "corpus_sha256", ("window", "split_seed", "fit_share"))
    defined_by["joint_thinning"] = config.thins_jointly
    groups = np.arange(_GROUPS, dtype=np.int32)
    return _scores_by_unit(data, pairs(), groups, nlls, defined_by)._replace(unit="group")


def _scores_by_unit(
    data: Data, pairs: Iterable[Pairs], units: np.ndarray, nlls: PairNlls, defined_by: dict[str, Any]
) -> SplitScores:
    """Averages each model's NLLs over the pairs of each unit, and leaves out the units without pairs."""
    sums, sizes = np.zeros((len(nlls), len(units))), np.zeros(len(units), np.int64)
    counts = np.zeros(nlls[0].shape, np.int64)
    for target, context, unit in pairs:
        np.add.at(sizes, unit, 1)
        np.add.at(counts, (target, context), 1)
        for total, table in zip(sums, nlls, strict=True):
            np.add.at(total, unit, table[target, context])
    used, tokens = sizes > 0, data.basis.vocabulary.ids[: max(counts.shape)]
    contents = arrays_sha256({"counts": counts, "units": units[used], "sizes": sizes[used]})
    return SplitScores(
        line=units[used],
        weight=sizes[used].astype(np.float32),
        nll=(sums[:, used] / sizes[used]).astype(np.float32),
        sha256=json_sha256([contents, [data.basis.tokenizer.pieces[i] for i in tokens]]),
        defined_by=defined_by,
    )


def results_of(
    data: Data, models: list[Trained], scores: dict[str, SplitScores], **facts: int
) -> dict[str, Any]:
    """Returns the fields of `Results` that follow from the trained codecs and their scores by split."""
    facts["seed_group"] = max(model.group for model in models)
    run_context = dataclasses.replace(data.basis, facts=data.basis.facts | facts)
    probe, stored, curves, rows = {PROBE_INPUT: data.p[:PROBE_ROWS]}, {}, {}, []
    for labels, codec, curve, _ in models:
        model = run_context.stored("codec", codec, dataclasses.asdict(labels), probe, max(data.p.shape))
        stored[labels.name], curves[labels.name] = dataclasses.replace(model, roots=codec.fold(data.p)), curve
        rows.append(Model(labels.design.name, labels.design._asdict(), labels.arm, seed=labels.seed))
    packed = EventScores(rows, scores)
    return {"basis": run_context, "models": stored, "curves": curves, "event_scores": packed}
