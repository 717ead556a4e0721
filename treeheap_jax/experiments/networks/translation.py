"""The tree pair and the Transformer, on the same pairs: NLL, BLEU, chrF and audits."""

import dataclasses
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from ...evaluation.bleu import whole_words
from ...evaluation.event_scores import EventScores, Model
from ...models import StoredModel
from ...models.kinds import PROBE_INPUT, PROBE_ROWS
from ...progress import stage
from ...storage.checkpoints import nest
from ...text import Tokenized
from ...translation import audits
from ...translation.pairs import Pairs
from ...translation.stored import pairs_to_arrays
from ..config import Execution
from ..prepare import read_text
from ..results import Results, RunContext
from .engine import Audit, audits_of, require_batches_fit, size_notes, training_together
from .sentence_comparisons import Comparison
from .translation_config import CONTROL, TranslationConfig
from .translation_data import TranslationData
from .translation_models import TranslationEntrant, train
from .translation_scores import Scored, ScoredSplit, suited_tokenizer

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TranslationRun:
    model: str
    seed: int | None
    split: str
    parameters: int  # With the embedding.
    tokens: int  # Those that are scored: the targets' known tokens, and an end mark for each.
    nll: float
    translated: int  # The pairs that the next four figures cover.
    bleu: float
    chrf: float
    length_ratio: float  # The translations' characters over the references'.
    distinct: float  # Distinct translations for each distinct source.
    best_epoch: int | None
    tokens_per_second: float
    checkpoint: str


@dataclass(frozen=True)
class Translation:
    model: str
    seed: int | None
    split: str
    line: int  # In its file.
    source: str
    reference: str  # Several have a tab between them.
    translation: str


@dataclass(frozen=True, kw_only=True, eq=False)
class TranslationResults(Results):
    runs: list[TranslationRun]
    comparisons: list[Comparison]
    audits: list[Audit]
    translations: list[Translation] = field(repr=False)


def run_translation(
    config: TranslationConfig, execution: Execution | None = None, *, text: Tokenized | None = None
) -> TranslationResults:
    """Trains and compares the translators. Each is kept as it was after its best epoch on dev."""
    execution = execution or Execution()
    text = text or read_text(config, execution)
    with stage("pairs"):
        data = TranslationData.prepare(config, text)
        held_out = {name: data.held_out(name) for name in ("dev", "sealed")[: 1 + config.open_sealed]}
        dev = held_out["dev"]
        lengths = data.text.corpus.lengths.reshape(-1, 2).max(1)  # Of each pair's longer side.
        scored = np.concatenate([split.numbers for split in held_out.values()])
        require_batches_fit(config, execution, lengths[data.training], lengths[scored])
        sample = dev.sample(-(-len(dev.numbers) * config.audit_tokens // len(dev.pair_of_tokens)))
    _log.info("%s training pairs, and %s for dev", f"{len(data.training):,}", f"{len(dev.numbers):,}")
    with training_together(config, text, execution.hosts) as of_hosts:
        entrants = [one for name in config.model_names for one in train(data, execution, name, sample.pairs)]
    with stage("audits"):
        audited = list(_audits(data, entrants, sample.pairs)) if config.audits else []

    suited = suited_tokenizer(pair.reference for pair in dev.texts)
    splits: list[ScoredSplit] = []
    comparisons: list[Comparison] = []
    for name, own in held_out.items():  # Nothing is chosen after this point.
        with stage(f"scores on {name}"):
            splits.append(ScoredSplit.of(data, name, own, entrants, config.bleu_tokenizer or suited))
        with stage("bootstrap"):
            comparisons += splits[-1].comparisons(config.seed, config.resamples)

    basis = data.basis(
        seed_group=max(one.group for one in entrants),
        audit_tokens=len(sample.pair_of_tokens),
        **of_hosts,
        **{
            f"{split.name}_{measure}_signature".removeprefix("dev_"): metric.signature
            for split in splits
            for measure, metric in split.metrics.items()
        },
    )
    return TranslationResults(
        basis=basis,
        event_scores=_event_scores(data, basis, splits),
        checks={"scores_finite": all(np.isfinite(one.nll).all() for split in splits for one in split.models)},
        notes=list(_notes(config, splits[0], suited)),
        models={one.full_name: _stored(basis, one, sample.pairs) for one in entrants},
        curves={one.full_name: one.curve for one in entrants if one.curve},
        runs=[_run(split, one) for split in splits for one in split.models],
        comparisons=comparisons,
        audits=audited,
        translations=[
            Translation(
                *(one.entrant.name, one.entrant.seed, split.name, pair.line, pair.source),
                reference="\t".join(pair.references),
                translation=one.translations[row],
            )
            for split in splits
            for row, pair in enumerate(split.translated)
            for one in split.models
        ],
    )


def _run(split: ScoredSplit, one: Scored) -> TranslationRun:
    entrant = one.entrant
    return TranslationRun(
        model=entrant.name,
        seed=entrant.seed,
        split=split.name,
        parameters=entrant.model.parameters,
        tokens=len(one.nll),
        nll=float(one.nll.mean()),
        translated=len(one.translations),
        bleu=split.merit(one, "bleu"),
        chrf=split.merit(one, "chrf"),
        length_ratio=split.length_ratio(one),
        distinct=split.distinct(one),
        best_epoch=entrant.best_epoch,
        tokens_per_second=entrant.tokens_per_second,
        checkpoint=entrant.full_name,
    )


def _audits(data: TranslationData, entrants: Sequence[TranslationEntrant], sample: Pairs) -> Iterator[Audit]:
    return audits_of(
        entrants,
        lambda model: audits.audit(model, sample, data.word_edges),
        lambda model: audits.mean_nll(model, sample),
    )


def _stored(basis: RunContext, one: TranslationEntrant, sample: Pairs) -> StoredModel:
    source, target = sample.take(sample.widths.argmin(0, keepdims=True))
    target = target._replace(scored=target.scored & (np.cumsum(target.scored) <= PROBE_ROWS))
    probe = nest(PROBE_INPUT, pairs_to_arrays(Pairs(source, target)))
    return basis.stored("translator", one.model, {"model": one.name, "seed": one.seed}, probe)


def _event_scores(data: TranslationData, basis: RunContext, splits: Sequence[ScoredSplit]) -> EventScores:
    entrants, corpus = [one.entrant for one in splits[0].models], data.text.corpus
    only_control = data.config.model_names == [CONTROL]
    models = [
        Model(one.name, {"model": one.name}, one.name, only_control or one.name != CONTROL, one.seed)
        for one in entrants
    ]
    by_pair = dataclasses.replace(
        corpus,
        lengths=corpus.lengths.reshape(-1, 2).sum(1),
        parts=None if corpus.parts is None else corpus.parts[::2],
        file_starts=tuple(start // 2 for start in corpus.file_starts),
        repeats=None if corpus.repeats is None else corpus.repeats[::2],
    )
    kept = {}
    for split in splits:
        nll, _, _, rank = zip(*(one.tokens for one in split.models), strict=True)
        events = split.held_out.pairs.target.gold, split.held_out.pair_of_tokens
        kept[split.name] = basis.token_scores(
            by_pair, split.name, *events, nll, rank, rule={}, task="translated tokens", settings=()
        )
    return EventScores(models, kept)


def _notes(config: TranslationConfig, dev: ScoredSplit, suited: str) -> Iterator[str]:
    if suited != "13a" and config.bleu_tokenizer not in (None, suited, "char"):
        yield (
            f"The targets are written without spaces, and `bleu_tokenizer={config.bleu_tokenizer}` does not "
            f"split their script, so this BLEU means little. Read chrF, or set `bleu_tokenizer={suited}`."
        )
    if any(whole_words(pair.reference) != pair.reference for pair in dev.translated):
        yield "The targets are cut into subwords. BLEU and chrF are of the whole words."
    parameters = {one.entrant.name: one.entrant.model.parameters for one in dev.models}
    yield from size_notes(parameters)
    if config.audits and "tree" in parameters and CONTROL not in parameters:
        yield f"To see what the upper levels earn in training, add {CONTROL} to `models`."
