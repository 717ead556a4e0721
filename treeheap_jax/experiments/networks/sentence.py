"""The sentence model and its rivals, on the same lines and the same held-out tokens."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from ...evaluation import measures
from ...evaluation.event_scores import EventScores, Model
from ...evaluation.measures import Scores
from ...models import StoredModel
from ...models.kinds import PROBE_ROWS, probe_of_events, probe_of_lines
from ...progress import stage
from ...readers import Reader
from ...readers.chain import DEPTHS
from ...readers.ngrams import Plan
from ...sentence import audits
from ...sentence import catalogue as sizes
from ...sentence.counted import ORDER
from ...sentence.lines import Lines
from ...sentence.trained import TrainedNetwork
from ...text import Tokenized
from ..config import Execution
from ..example import Example
from ..prepare import read_text
from ..reader_memory import require_memory
from ..results import Results, RunContext
from .config import SentenceConfig
from .counted import (
    SentenceEntrant,
    events_of,
    parameters_of,
    require_dev_events,
    scores_of,
    train_networks,
    with_counted_models,
)
from .engine import Audit, audits_of, size_notes, training_together
from .examples import Sample, samples_of, tree_example
from .sentence_comparisons import Comparison, compare_models
from .sentence_data import HeldOut, SentenceData, sample_rows


@dataclass(frozen=True)
class SentenceRun:
    model: str
    task: str
    seed: int | None
    split: str
    parameters: int  # With the embeddings, and without n-gram counts.
    tokens: int  # Those that are scored.
    unknown: int  # Read as the unknown token, and not scored.
    nll: float
    perplexity: float
    top1: float
    ece: float
    new_tokens: int  # In the lines that do not stand in training.
    new_nll: float
    sample_nll: float  # On the sample of dev that the learning curves and audits use. NaN for sealed.
    best_epoch: int | None
    tokens_per_second: float
    checkpoint: str


@dataclass(frozen=True, kw_only=True, eq=False)
class SentenceResults(Results):
    runs: list[SentenceRun]
    comparisons: list[Comparison]
    audits: list[Audit]
    scores: dict[str, dict[str, Scores]] = field(repr=False)  # Each token's, by split and checkpoint.
    samples: list[Sample] = field(repr=False)  # Of each model's first seed.
    example: Example = field(repr=False)  # It is empty unless the run has a `tree` that fills gaps.


def run_sentence(
    config: SentenceConfig, execution: Execution | None = None, *, text: Tokenized | None = None
) -> SentenceResults:
    """Trains and compares the models. Each network is kept as it was after its best epoch on dev."""
    execution = execution or Execution()
    text = text or read_text(config, execution)
    _require_memory(config, text, execution)
    with stage("lines"):
        data = SentenceData.prepare(config, text)
        splits = {split: data.held_out(split) for split in ("dev", "sealed")[: 1 + config.open_sealed]}
        require_dev_events(data, splits["dev"].lines)
        sample = splits["dev"].lines.take(sample_rows(splits["dev"].lines, config.audit_tokens))
    with training_together(config, text, execution.hosts) as of_hosts:
        networks = train_networks(data, execution, sample)
    entrants = with_counted_models(data, networks, splits["dev"].lines)
    with stage("audits"):
        audited = list(_audits(entrants, sample)) if config.audits else []

    scores: dict[str, dict[str, Scores]] = {}
    comparisons: list[Comparison] = []
    for split, held_out in splits.items():  # Nothing is chosen after this point.
        with stage(f"scores on {split}"):
            scores[split] = {one.full_name: scores_of(one.model, data, held_out.lines) for one in entrants}
        by_model = {
            name: {one.seed: scores[split][one.full_name] for one in entrants if one.name == name}
            for name in config.model_names
        }
        with stage("bootstrap"):
            comparisons += compare_models(config, split, held_out, by_model)

    basis = data.basis(
        seed_group=max(one.group for one in entrants), audit_tokens=int(sample.scored.sum()), **of_hosts
    )
    models = {one.full_name: _stored(data, basis, one, sample) for one in entrants}
    with stage("samples"):
        first = [one for one in entrants if one.seed in (None, config.seeds[0])]
        samples = samples_of(data, splits["dev"], [models[one.full_name] for one in first])
        example = _example(data, basis, splits["dev"], first, scores["dev"])
    finite = all(np.isfinite(own.nll).all() for by_name in scores.values() for own in by_name.values())
    return SentenceResults(
        basis=basis,
        event_scores=_event_scores(data, basis, entrants, splits, scores),
        checks={"scores_finite": finite},
        notes=list(_notes(data, entrants, splits)),
        models=models,
        curves={one.full_name: one.curve for one in entrants if one.curve},
        runs=[
            _run(config, one, split, splits[split], scores[split][one.full_name])
            for split in splits
            for one in entrants
        ],
        comparisons=comparisons,
        audits=audited,
        scores=scores,
        samples=samples,
        example=example,
    )


def _example(
    data: SentenceData,
    basis: RunContext,
    dev: HeldOut,
    entrants: Sequence[SentenceEntrant],
    scores: Mapping[str, Scores],
) -> Example:
    tree = next((one for one in entrants if one.name == "tree"), None)
    if tree is None or data.config.task != "gap":
        return Example()
    assert isinstance(tree.model, TrainedNetwork)
    return tree_example(data, basis, dev, tree.model, scores[tree.full_name])


def _run(
    config: SentenceConfig, one: SentenceEntrant, split: str, held_out: HeldOut, scores: Scores
) -> SentenceRun:
    nll, summary = np.asarray(scores.nll, np.float64), measures.summarize(scores)
    lines = held_out.lines
    in_sample = np.isin(lines.line[lines.scored], sample_rows(lines, config.audit_tokens))
    return SentenceRun(
        model=one.name,
        task=config.task,
        seed=one.seed,
        split=split,
        parameters=parameters_of(one.model),
        tokens=len(nll),
        unknown=held_out.unknown,
        nll=float(nll.mean()),
        perplexity=float(np.exp(min(nll.mean(), 700))),
        top1=float(summary.top1),
        ece=float(summary.ece),
        new_tokens=int(held_out.is_new.sum()),
        new_nll=float(nll[held_out.is_new].mean()) if held_out.is_new.any() else math.nan,
        sample_nll=float(nll[in_sample].mean()) if split == "dev" else math.nan,
        best_epoch=one.best_epoch,
        tokens_per_second=one.tokens_per_second,
        checkpoint=one.full_name,
    )


def _require_memory(config: SentenceConfig, text: Tokenized, execution: Execution) -> None:
    counted = [name for name in config.model_names if name in ("kneser_ney", "chain")]
    if counted and not execution.process_id:
        plan = Plan([ORDER], [2**depth for depth in DEPTHS if "chain" in counted])
        networks = f"`models={','.join(config.network_names) or 'tree'}`"
        require_memory(text.corpus, execution, plan, 0, {networks: None})


def _audits(entrants: Sequence[SentenceEntrant], sample: Lines) -> Iterator[Audit]:
    return audits_of(
        (one for one in entrants if one.name in sizes.NETWORKS),
        lambda model: audits.audit(model, sample),
        lambda model: audits.mean_nll(model, sample),
    )


def _stored(data: SentenceData, basis: RunContext, one: SentenceEntrant, sample: Lines) -> StoredModel:
    labels = {"model": one.name, "task": data.config.task, "seed": one.seed}
    few = sample._replace(scored=sample.scored & (np.cumsum(sample.scored) <= PROBE_ROWS))
    few = few.take(np.unique(few.line[few.scored]))
    if isinstance(one.model, Reader):
        return basis.stored(
            "reader", one.model, labels | {"reader": one.name}, probe_of_events(events_of(data, few))
        )
    return basis.stored("sentence", one.model, labels, probe_of_lines(few))


def _event_scores(
    data: SentenceData,
    basis: RunContext,
    entrants: Sequence[SentenceEntrant],
    splits: Mapping[str, HeldOut],
    scores: Mapping[str, Mapping[str, Scores]],
) -> EventScores:
    config = data.config
    is_gap, only_controls = config.task == "gap", set(config.model_names) <= set(sizes.CONTROLS)
    models = [
        Model(
            one.name, {"model": one.name}, one.name, only_controls or one.name not in sizes.CONTROLS, one.seed
        )
        for one in entrants
    ]
    cut = min(filter(None, (config.event_tokens, config.max_tokens)), default=None)
    kept = {}
    for split, held_out in splits.items():
        nll, _, _, rank = zip(*scores[split].values(), strict=True)
        kept[split] = basis.token_scores(
            *(data.text.corpus, split, held_out.lines.gold, held_out.line, nll, rank),
            rule=config.event_rule | {"max_tokens": cut} if is_gap else {},
            task="hidden tokens" if is_gap else "next tokens",
        )
    return EventScores(models, kept)


def _notes(
    data: SentenceData, entrants: Sequence[SentenceEntrant], splits: Mapping[str, HeldOut]
) -> Iterator[str]:
    config, corpus = data.config, data.text.corpus
    if config.task == "gap" and data.vocabulary.targets < config.target_vocab:
        yield f"Training has only {data.vocabulary.targets:,} distinct tokens, so all are targets."
    if config.task == "gap" and (long := int((corpus.lengths > (config.event_tokens or math.inf)).sum())):
        yield (
            f"{long:,} line(s) have more than {config.event_tokens} tokens. Every model reads them whole. "
            f"Events stand among their first {config.event_tokens}: see `event_tokens`."
        )
    for split, held_out in splits.items():
        if not held_out.is_new.any():
            yield f"new_nll is blank on {split}: all its scored lines also occur in training."
    parameters = {one.name: parameters_of(one.model) for one in entrants if one.name in sizes.NETWORKS}
    yield from size_notes(parameters)
    if config.audits and "tree" in parameters and not set(sizes.CONTROLS) & set(parameters):
        yield f"To see what the upper levels earn in training, add {','.join(sizes.CONTROLS)} to `models`."
