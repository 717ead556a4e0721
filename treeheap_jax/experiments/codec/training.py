"""What `codec`, `distortion` and `occurrence` share: their data, and training every design and seed."""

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
from ...codec import training as migration
from ...codec.base import CodecData, leaf_order
from ...codec.baselines import LowRank, choose_low_rank, free_roots
from ...codec.training import Tables, codec_trainer
from ...data.corpus import HELDOUT, OWN_SEALED, SEALED, UNSEALED, Corpus, rank_tokens
from ...data.counts import list_pairs
from ...errors import InputError
from ...evaluation.event_scores import EventScores, Model, SplitScores
from ...models.kinds import PROBE_INPUT, PROBE_ROWS
from ...progress import stage
from ...sharing import shared
from ...storage.digests import arrays_sha256, json_sha256
from ...text import Tokenized
from ...trees import Tree
from ..config import Execution
from ..prepare import count_splits, read_text
from ..results import Curve, RunContext
from .config import CodecConfig

NO_TEST = (
    "The test figures are blank: with `dev_corpus`, a codec's test is `sealed_corpus`, and there is none."
)
ORDER_SAW_DEV = (
    "With `joint_thinning`, the learned order has seen most of the dev pairs, which flatters the dev scores."
)

_KEPT = 8  # Orders and low-rank fits that a sweep keeps for later trials.
_log = logging.getLogger(__name__)
_GROUPS = 2_000  # For pairs without lines.

Pairs = Iterable[tuple[np.ndarray, np.ndarray, np.ndarray]]  # Targets, contexts, and the unit of each pair.
Logits = Sequence[Float[np.ndarray, "targets contexts"]]  # One table for each model.


class Design(NamedTuple):
    """All that defines a codec's run but its seed."""

    arm: str
    dim: int
    topology: str
    recipe: str

    @property
    def name(self) -> str:
        return f"{self.arm}-d{self.dim}-{self.topology}-{self.recipe}"


@dataclass(frozen=True)
class Labels:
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
        """The name of its model and of its curve."""
        return f"{self.design.name}-seed{self.seed}"


class Trained(NamedTuple):
    labels: Labels
    codec: TrainedCodec
    curve: Curve
    group: int  # How many seeds were trained at once.


class Data(NamedTuple):
    basis: RunContext
    corpus: Corpus
    counts: CodecData  # Without test text, the test counts are NaN, and so is all that is measured on them.
    unseen: CodecData  # Targets that are neither trained on nor contexts. It may have no rows.
    p: Float[np.ndarray, "targets contexts"]
    background: Float[np.ndarray, " contexts"]
    orders: dict[str, Int[np.ndarray, " contexts"]]  # By topology, the context at each leaf.
    trains_on_sealed: bool
    test_split: tuple[int, ...] | None
    notes: list[str]


def prepare_codec(
    config: CodecConfig, execution: Execution | None, text: Tokenized | None, train_on_sealed: bool
) -> Data:
    execution = execution or Execution()
    text = text or read_text(config, execution)
    targets, contexts = config.target_vocab, config.context_vocab
    vocabulary = rank_tokens(text.corpus, targets, contexts)
    first_unseen, seen_tokens = max(targets, contexts), int(np.count_nonzero(vocabulary.frequencies))
    with_unseen = vocabulary._replace(targets=min(first_unseen + targets, seen_tokens))
    thinned = not text.corpus.has_own_splits
    if thinned:
        splits, test_split = [SEALED, HELDOUT] if train_on_sealed else [HELDOUT], HELDOUT
    elif config.sealed_corpus and train_on_sealed:
        splits, test_split = [HELDOUT, OWN_SEALED], OWN_SEALED
    else:
        splits, test_split = [HELDOUT], None
    tables = count_splits(config, text, with_unseen, execution.hosts, splits)
    trained_on = tables[UNSEALED] + tables.get(SEALED, 0)

    def divided(training: np.ndarray, seed: int | list[int] = config.split_seed) -> CodecData:
        """With the user's own files there is a dev text, so all training pairs are fit."""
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
        fit, identity = unsealed.fit[:targets], (_counts_identity(config), config.seed)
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
        trains_on_sealed=train_on_sealed and thinned,
        test_split=test_split,
        notes=[ORDER_SAW_DEV] if is_joint and "learned" in orders else [],
    )


def _counts_identity(config: CodecConfig) -> tuple[Any, ...]:
    return config.counts_identity, config.split_seed, config.fit_share, config.thins_jointly


def low_rank(config: CodecConfig, data: Data, dim: int) -> LowRank:
    settings = dim, config.penalties, config.alpha
    fit = partial(choose_low_rank, data.counts.fit, data.counts.dev, *settings)
    return shared("low_rank", (_counts_identity(config), settings), fit, _KEPT)


def train_all(
    config: CodecConfig, execution: Execution | None, data: Data, free: bool = False
) -> list[Trained]:
    """Trains every design and seed that the config names. With `free`, a table of roots replaces FOLD."""
    execution = execution or Execution()

    def train_batch(batch: Sequence[CodecConfig]) -> list[list[Trained]]:
        by_config: list[list[Trained]] = [[] for _ in batch]
        for design in map(Design._make, product(config.arms, config.dims, config.topology, config.recipe)):
            trained = iter(_train(batch, execution, data, design, free))
            for own, one in zip(by_config, batch, strict=True):
                own += islice(trained, len(one.seeds))
        return by_config

    return execution.in_batch("free roots" if free else "codecs", config, train_batch)


def row_of(labels: Labels) -> Model:
    return Model(labels.design.name, labels.design._asdict(), labels.arm, seed=labels.seed)


def pair_scores(config: CodecConfig, data: Data, trained: list[Trained]) -> EventScores:
    """Each codec's NLL on dev and on test, line by line."""
    logits, basis = [one.codec.read(one.codec.fold(data.p)) for one in trained], data.basis
    if data.corpus.has_own_splits:
        splits = {"dev": of_pairs_in_lines(basis, data.corpus, "dev", HELDOUT, logits)}
    else:
        splits = {"dev": of_thinned_pairs(basis, data.counts.dev, config.split_seed, logits)}
        splits["dev"].defined_by["joint_thinning"] = config.thins_jointly
    if data.test_split:
        splits["test"] = of_pairs_in_lines(basis, data.corpus, "test", data.test_split, logits)
    return EventScores([row_of(one.labels) for one in trained], splits)


def of_pairs_in_lines(
    basis: RunContext, corpus: Corpus, split: str, parts: Sequence[int], logits: Logits
) -> SplitScores:
    """A codec's mean NLL over the pairs of each line."""
    numbers = corpus.lines_of(parts)
    pairs = (
        (target, context, np.searchsorted(numbers, lines))
        for chunk in corpus.chunks(parts)
        for target, context, lines in list_pairs(chunk, basis.vocabulary, basis.config.window)
    )
    source = "dev_corpus_sha256" if split == "dev" else "sealed_corpus_sha256"
    defined_by = basis.defined_by("pairs", source, ("window",))
    in_source = corpus.line_in_source(numbers)
    scores = _of_pairs(basis, pairs, in_source, logits, defined_by)
    return scores._replace(repeated=corpus.is_repeated(numbers[np.isin(in_source, scores.line)]))


def of_thinned_pairs(
    basis: RunContext, counts: Float[np.ndarray, "targets contexts"], seed: int, logits: Logits
) -> SplitScores:
    """As `of_pairs_in_lines`, for counts that were thinned at random. Random groups take the lines' place."""

    def pairs() -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        rng = np.random.default_rng([seed, _GROUPS])
        for target, row in enumerate(counts.astype(np.int64)):
            contexts = np.repeat(np.arange(len(row)), row)
            yield np.full_like(contexts, target), contexts, rng.integers(_GROUPS, size=len(contexts))

    defined_by = basis.defined_by("pairs", "corpus_sha256", ("window", "split_seed", "fit_share"))
    return _of_pairs(basis, pairs(), np.arange(_GROUPS, dtype=np.int32), logits, defined_by)._replace(
        unit="group"
    )


def _of_pairs(
    basis: RunContext, pairs: Pairs, units: np.ndarray, logits: Logits, defined_by: dict[str, Any]
) -> SplitScores:
    tables = [-special.log_softmax(table.astype(np.float64), axis=1) for table in logits]
    sums, sizes = np.zeros((len(tables), len(units))), np.zeros(len(units), np.int64)
    counts = np.zeros(tables[0].shape, np.int64)
    for target, context, unit in pairs:
        np.add.at(sizes, unit, 1)
        np.add.at(counts, (target, context), 1)
        for total, table in zip(sums, tables, strict=True):
            np.add.at(total, unit, table[target, context])
    used, tokens = sizes > 0, basis.vocabulary.ids[: max(counts.shape)]
    contents = arrays_sha256({"counts": counts, "units": units[used], "sizes": sizes[used]})
    return SplitScores(
        line=units[used],
        weight=sizes[used].astype(np.float32),
        nll=(sums[:, used] / sizes[used]).astype(np.float32),
        sha256=json_sha256([contents, [basis.tokenizer.pieces[i] for i in tokens]]),
        defined_by=defined_by,
    )


def shared_results(data: Data, trained: list[Trained]) -> dict[str, Any]:
    """The fields of `Results` that follow from the trained codecs."""
    facts = data.basis.facts | {"seed_group": max(one.group for one in trained)}
    basis, probe = dataclasses.replace(data.basis, facts=facts), {PROBE_INPUT: data.p[:PROBE_ROWS]}
    models = {}
    for one in trained:
        stored = basis.stored("codec", one.codec, dataclasses.asdict(one.labels), probe, max(data.p.shape))
        models[one.labels.name] = dataclasses.replace(stored, roots=one.codec.fold(data.p))
    return {"basis": basis, "models": models, "curves": {one.labels.name: one.curve for one in trained}}


def _train(
    batch: Sequence[CodecConfig], execution: Execution, data: Data, design: Design, free: bool
) -> list[Trained]:
    """One design, from each config's seeds and with its rates."""
    config = batch[0]
    module = config.module_of(design.arm, design.dim)
    rates = [one.recipe_of(design.recipe, design.arm).hyperparams() for one in batch for _ in one.seeds]
    recipe, order = config.recipe_of(design.recipe, design.arm), data.orders[design.topology]
    fit, inputs = data.counts.fit[:, order], data.p[:, order]
    frame = jax.device_get(codecs.make_frame(fit, config.alpha))
    name = f"{design.arm} d={design.dim} {design.topology} {design.recipe}"
    if free:
        module, inputs, name = free_roots(module), np.eye(len(fit), dtype=np.float32), f"free {name}"

    def dev_nll(variables: Any) -> float:
        codec = TrainedCodec(module, variables, frame, order)
        return float(codecs.pair_nll(codec.read(codec.fold_leaves(inputs)), data.counts.dev))

    job = training.Job(
        name,
        codec_trainer(module, recipe, len(fit)),
        [seed for one in batch for seed in one.seeds],
        example=(inputs[:1], frame),
        batches=training.shuffled_rows(len(fit), recipe.batch),
        shared=Tables(inputs, frame, fit),
        evaluate=dev_nll,
        data_identity=arrays_sha256({"fit": fit, "alpha": np.array(config.alpha)}),
        rates=rates if len(batch) > 1 else (),
    )
    if execution.resume_dir is not None:
        leaked = design.topology == "learned" and data.trains_on_sealed
        _take_over_released_progress(job, Path(execution.resume_dir).expanduser().resolve(), leaked)
    group = config.seeds_in_a_group()
    return [
        Trained(
            Labels(design.arm, design.dim, fitted.seed, design.topology, design.recipe),
            TrainedCodec(module, fitted.variables, frame, order),
            Curve(fitted.losses, fitted.dev),
            fitted.group,
        )
        for fitted in training.fit(job, execution.resume_dir, execution.checkpoint_seconds, group)
    ]


def _take_over_released_progress(job: training.Job, resume_dir: Path, leaked: bool) -> None:
    if not leaked:
        migration.migrate_progress(job, resume_dir)
    elif migration.released_progress(job, resume_dir):
        _log.warning(
            "%s: the first release trained it on an order that had seen the sealed lines, so that progress "
            "is not used.",
            job.name,
        )
