"""Scores stored models on one text, each as its run scored dev, and compares every two of them."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float

from ...errors import InputError
from ...evaluation import bleu, paired
from ...evaluation.event_scores import EventScores, Model, SplitScores
from ...evaluation.stretches import by_byte, note_on_blocks
from ...models import TextModel
from ...models.line_scores import TokenScores
from ...progress import stage, track
from ...sentence.lines import END_MARK
from ...storage.digests import json_sha256
from ...storage.results import Row
from ...text.source import batches
from ...text.tokenizer import SPACE, WordTokenizer
from ..comparisons import MINIMAL_PAIRS, OF_TRANSLATIONS, Difference, ScoredRun, Side, differences
from ..context_curves import AtContext, AtPosition, by_position
from ..identity import EARLIER_DEFAULTS
from ..networks.pair_task import suited_tokenizer
from ..networks.task import evenly_spaced
from ..origins import documents_in_training, lines_in_training
from .documents import DocumentScores, score_documents
from .inputs import LEFT_OUT, EvaluateConfig, Inputs, read_inputs

_NATS_PER_BYTE = math.log(256)
_PREDICTS = {"gap": "hidden tokens", "next": "next tokens", "translation": "translated tokens"}


@dataclass(frozen=True, kw_only=True, eq=False)
class EvaluateResults(ScoredRun):
    """`compare` takes it as it takes the results of an experiment."""

    runs: list[Row]
    comparisons: list[Difference]
    checks: dict[str, bool]
    notes: list[str]
    # These two are empty unless the text is read as documents.
    by_position: list[AtPosition] = field(default_factory=list)
    by_context: list[AtContext] = field(default_factory=list)


class _Lines(NamedTuple):
    """One model's scores of some texts."""

    total_nll: Float[np.ndarray, " lines"]  # As `score` gives it.
    line_nll: Float[np.ndarray, " lines"]  # Of the scored tokens, plus the cost of spelling out the rest.
    coverage: float  # The share of the tokens that are scored.
    events: TokenScores


class _Scored(NamedTuple):
    """All that is kept of one model."""

    figures: Row  # For its row in `runs`.
    line_nll: Float[np.ndarray, " lines"]  # For minimal pairs, of the good sentences.
    tokens: SplitScores | None = None
    is_right: Bool[np.ndarray, " lines"] | None = None
    note: str = ""


def run_evaluate(config: EvaluateConfig, *, inputs: Inputs | None = None) -> EvaluateResults:
    """Scores the stored models on the text. Nothing is trained, fitted or chosen on it."""
    inputs = inputs or read_inputs(config)
    config = inputs.config
    with stage("training lines"):
        repeated, notes = _repeated_lines(config, inputs)
    runs, scored, translations = list[Row](), list[Any](), list[Row]()
    for run in inputs.runs:
        for model in map(run.stored.open, run.checkpoints):  # One model at a time is in memory.
            seed = model.stored.labels.get("seed")
            design = model.name.removesuffix(f"-seed{seed}")
            task = "translation" if config.pair else "next" if model.filler.predicts_next else "gap"
            with stage(run.prefix + model.name):
                if config.minimal_pairs:
                    scored.append(_score_minimal_pairs(config, inputs, model))
                elif config.reads_documents:
                    scored.append(score_documents(inputs, model, run.prefix + design, repeated))
                else:
                    scored.append(_score_text(config, inputs, model, task, repeated))
                if config.pair:
                    translations += _translations(config, inputs, model, run.prefix + design)
            labels = {"workdir": str(model.workdir), "model": design, "seed": seed}
            runs.append(labels | {"name": run.prefix + design, "task": task} | scored[-1].figures)

    facts = inputs.facts | {"repeated_lines": int(repeated.sum())} | _bleu_signatures(config, inputs)
    # As with a run's `dev_corpus`, the tables cover all lines. Only `compare` leaves the repeated ones out.
    packed = _document_scores if config.reads_documents else _event_scores
    whole = ScoredRun(packed(inputs, runs, scored, np.zeros_like(repeated)), facts, translations)
    event_sets = list(dict.fromkeys(tokens.sha256 for tokens in whole.scores.tokens_by_model))
    for number, tokens in enumerate(whole.scores.tokens_by_model):
        runs[number]["event_set"] = event_sets.index(tokens.sha256) + 1
        for measure in OF_TRANSLATIONS if config.pair else ():
            runs[number][measure] = whole.measured([number], measure, "dev", tokens.line).value
    with stage("bootstrap"):
        comparisons, about_them = _compare(config, whole, runs)
    curves: dict[str, Any] = {}
    if config.reads_documents:
        models = [
            (row["name"], row["seed"], model.stretches) for row, model in zip(runs, scored, strict=True)
        ]
        curves["by_position"] = [*by_position(models, "dev", config.seed, config.resamples)]
        curves["by_context"] = [row for model in scored for row in model.by_context]
        notes += [note for model in scored for note in note_on_blocks(model.stretches, "The text")]
    else:
        notes += [model.note for model in scored if model.note]
    notes += about_them
    notes += [f"Left out: {facts[name]:,} {what}." for name, what in LEFT_OUT.items() if facts[name]]
    return EvaluateResults(
        packed(inputs, runs, scored, repeated),
        facts,
        translations,
        runs=runs,
        comparisons=comparisons,
        checks={"scores_finite": bool(np.isfinite(whole.scores.splits["dev"].nll).all())},
        notes=list(dict.fromkeys(notes)),
        **curves,
    )


def _score_minimal_pairs(config: EvaluateConfig, inputs: Inputs, model: TextModel) -> _Scored:
    good, bad = (
        _score_lines(model, side, None, config.max_tokens) for side in (inputs.texts, inputs.targets)
    )
    is_right, ties = good.total_nll < bad.total_nll, int((good.total_nll == bad.total_nll).sum())
    from scipy import stats  # It is slow to import, and every command would pay for that.

    share = stats.binomtest(int(is_right.sum()), len(is_right))
    low, high = map(float, share.proportion_ci(method="wilson"))
    figures = {"pairs": share.n, "accuracy": float(share.statistic), "low": low, "high": high, "ties": ties}
    return _Scored(figures | {"coverage": good.coverage}, good.line_nll, is_right=is_right)


def _score_text(
    config: EvaluateConfig, inputs: Inputs, model: TextModel, task: str, repeated: Bool[np.ndarray, " lines"]
) -> _Scored:
    """Scores the whole lines, and the events that the model's run would have chosen among their tokens."""
    texts, sources = (inputs.targets, inputs.texts) if config.pair else (inputs.texts, None)
    lines = _score_lines(model, texts, sources, config.max_tokens)
    cut = config.setting_for(model, "max_tokens")
    events = lines.events if cut == config.max_tokens else _score_lines(model, texts, sources, cut).events
    if not len(events.line):
        raise InputError(
            f"{model.name} of {model.workdir} can score no token of this text as its run did: the tokens are "
            "unknown or rare, or have too few known neighbours. Check `corpus`, or use `treeheap score`."
        )
    note = f"As in {model.workdir}, nll is of each line's first {cut} tokens. Raise `max_tokens` for more."
    note *= len(events.line) < len(lines.events.line)
    if task == "gap":
        events = events.take(evenly_spaced(len(events.line), config.setting_for(model, "events")))
    tokens, is_new = _token_scores(config, inputs, model, task, events), ~repeated[events.line]
    nll, low, high = paired.by_line(
        jax.random.key(config.seed), events.nll, tokens.weight, tokens.line, config.resamples
    )
    figures = {"tokens": len(events.line), "nll": nll, "low": low, "high": high}
    if repeated.any():
        figures["new_nll"] = float(events.nll[is_new].mean()) if is_new.any() else math.nan
    figures |= {"coverage": lines.coverage, "line_nll": float(lines.line_nll.mean())}
    return _Scored(figures, lines.line_nll, tokens, note=note)


def _score_lines(
    model: TextModel, texts: list[str], sources: list[str] | None, max_tokens: int | None
) -> _Lines:
    """Scores the texts in batches. A translator gets their `sources`."""
    # A token's bytes include the space before its word. The end mark has none.
    space = " " * isinstance(model.tokenizer, WordTokenizer)
    spelled = [(space + token).replace(SPACE, " ").encode() for token in model.stored.tokens]
    sizes = np.array([*map(len, spelled), 0])
    sums, events, start = [], [], 0
    for batch in track(batches(texts), model.name):
        if sources:
            tokens = model.translator.score_tokens(sources[start : start + len(batch)], batch, max_tokens)
        else:
            tokens = model.filler.score_tokens(batch, max_tokens, model.stored.settings.get("event_tokens"))
        covered, missed = sizes[tokens.rank] * tokens.scored, ~tokens.scored | tokens.cut
        by_token = tokens.total_nll, tokens.nll, covered, missed, np.ones_like(covered)
        sums.append([np.bincount(tokens.line, values, len(batch)) for values in by_token])
        events.append(tokens._replace(line=tokens.line + start).take(tokens.event))
        start += len(batch)
    total_nll, nll, scored_bytes, unscored, counts = np.concatenate(sums, 1)
    # `total_nll` would let a model win by having few targets, since the least likely of those is cheap.
    other_bytes = [len(" ".join(text.split()).encode()) + 1 for text in texts] - scored_bytes
    spelling = _NATS_PER_BYTE * np.where(unscored > 0, np.maximum(other_bytes, unscored), 0)
    joined = TokenScores.joined(events)
    return _Lines(total_nll, nll + spelling, float(1 - unscored.sum() / max(counts.sum(), 1)), joined)


def _token_scores(
    config: EvaluateConfig, inputs: Inputs, model: TextModel, task: str, events: TokenScores
) -> SplitScores:
    """Packs a model's events as its run would have, had this text been its `dev_corpus`."""
    stored = model.stored
    defined_by = {
        "task": _PREDICTS[task],
        "scored_text_sha256": inputs.facts["corpus_sha256"],
        "tokenizer_sha256": stored.tokenizer_sha256,
        "block_lines": 1,
        "max_tokens": config.setting_for(model, "max_tokens"),
    }
    if task == "gap":
        sizes = {name: stored.settings[name] for name in ("target_vocab", "context_vocab")}
        defined_by |= sizes | {"events": config.setting_for(model, "events")} | model.filler.event_rule
    pieces = [*model.tokenizer.pieces, END_MARK]
    ids = np.append(stored.token_ids, len(pieces) - 1)[events.rank]
    return SplitScores.of_tokens(events.line, ids, pieces, [events.nll], defined_by)


def _translations(config: EvaluateConfig, inputs: Inputs, model: TextModel, name: str) -> list[Row]:
    chosen = evenly_spaced(len(inputs.lines), config.setting_for(model, "bleu_pairs")).tolist()
    search = (config.setting_for(model, setting) for setting in ("beam", "length_penalty", "max_tokens"))
    lines = [inputs.lines[at] for at in chosen]
    references = ["\t".join(inputs.references[at]) for at in chosen]
    written = model.translator.translate([line.text for line in lines], *search)
    labels = {"model": name, "seed": model.stored.labels["seed"], "split": "dev"}
    return [
        labels | {"line": line.number, "source": line.text, "reference": reference, "translation": text}
        for line, reference, text in zip(lines, references, written, strict=True)
    ]


def _bleu_signatures(config: EvaluateConfig, inputs: Inputs) -> dict[str, str]:
    """Returns sacreBLEU's signatures. All translators get one tokenizer: their runs', if those agree."""
    if not config.pair:
        return {}
    flags = (EARLIER_DEFAULTS | run.stored.run.results["flags"] for run in inputs.runs)
    named = {config.bleu_tokenizer or its_flags["bleu_tokenizer"] for its_flags in flags}
    tokenizer = (named.pop() if len(named) == 1 else None) or suited_tokenizer(inputs.targets)
    metrics = bleu.metrics(inputs.references, tokenizer)
    return {f"{measure}_signature": metric.signature for measure, metric in metrics.items()}


def _repeated_lines(config: EvaluateConfig, inputs: Inputs) -> tuple[Bool[np.ndarray, " lines"], list[str]]:
    """Marks the lines or documents that any of the runs trained on, and returns notes about them."""
    source: Any = config.source
    repeated, notes, units = np.zeros(inputs.facts["scored_lines"], bool), [], f"{source.UNIT}s"
    for run in () if config.score_repeats or config.minimal_pairs else inputs.runs:
        folder, record = run.stored.run.folder, run.stored.run.results
        try:
            seen = np.array(
                documents_in_training(record, source)
                if config.reads_documents
                else lines_in_training(record, inputs.texts)
            )
        except InputError as error:
            notes.append(f"It is not known whether {folder} trained on any of these {units}. {error}")
            continue
        if seen.any():
            notes.append(
                f"{seen.sum():,} of the {len(seen):,} {units} also occur in the training text of {folder}, "
                "which flatters its models. Only new_nll and treeheap compare leave them out."
            )
        repeated |= seen
    return repeated, notes


def _models(inputs: Inputs, runs: Sequence[Row]) -> list[Model]:
    """Names the rows. The headline is the first run's best on its dev, so this text chooses nothing."""
    first = inputs.runs[0]
    headline = first.prefix + first.stored.best(first.checkpoints).partition("-seed")[0]
    return [Model(row["name"], {}, row["name"], row["name"] == headline, row["seed"]) for row in runs]


def _document_scores(
    inputs: Inputs,
    runs: Sequence[Row],
    scored: Sequence[DocumentScores],
    repeated: Bool[np.ndarray, " lines"],
) -> EventScores:
    bits, numbers = np.array([model.bits for model in scored]), np.arange(len(repeated))
    whole = {"dev": by_byte(bits, scored[0].sizes, numbers, repeated, inputs.facts["corpus_sha256"])}
    tokens = [model.events._replace(repeated=repeated[model.stretches.document]) for model in scored]
    return EventScores(_models(inputs, runs), whole, tokens, whole)


def _event_scores(
    inputs: Inputs, runs: Sequence[Row], scored: Sequence[_Scored], repeated: Bool[np.ndarray, " lines"]
) -> EventScores:
    are_right = [model.is_right for model in scored if model.is_right is not None]
    text = {"scored_text_sha256": inputs.facts["corpus_sha256"]}
    defined_by = {"task": MINIMAL_PAIRS if are_right else "whole lines"} | text
    by_line = SplitScores(
        line=np.arange(len(repeated), dtype=np.int32),
        weight=np.ones(len(repeated), np.float32),
        nll=np.array([model.line_nll for model in scored], np.float32),
        sha256=json_sha256(defined_by),
        defined_by=defined_by,
        rank=np.where(are_right, 1, 2).astype(np.int32) if are_right else None,
        repeated=repeated,
    )
    tokens = [model.tokens._replace(repeated=repeated[model.tokens.line]) for model in scored if model.tokens]
    return EventScores(_models(inputs, runs), {"dev": by_line}, tokens)


def _compare(
    config: EvaluateConfig, whole: ScoredRun, runs: Sequence[Row]
) -> tuple[list[Difference], list[str]]:
    """Compares each design with those after it, as `compare` would. Returns the rows and the notes."""
    found, notes, by_model = list[Difference](), list[str](), whole.scores.tokens_by_model
    for designs in combinations(whole.scores.by_design(range(len(runs))), 2):
        ours, theirs = (runs[rows[0]] for rows in designs)
        if by_model and ours["task"] != theirs["task"]:
            notes.append(
                "Models that fill gaps see both sides of a token, and models of the next token only the "
                "left. Their NLLs mean different things, so they are not compared."
            )
            continue
        side, other_side = (Side(runs[rows[0]]["workdir"], whole, rows) for rows in designs)
        rows, about_them = differences(side, other_side, "dev", config.seed, config.resamples)
        found += [
            dataclasses.replace(row, model=ours["model"], against_model=theirs["model"]) for row in rows
        ]
        notes += about_them
    of_gaps = (tokens for tokens in by_model if tokens.defined_by["task"] == _PREDICTS["gap"])
    if len({tokens.defined_by["tokenizer_sha256"] for tokens in of_gaps}) > 1:
        notes.append(
            "For gaps, line_nll is a pseudo-likelihood. It favours the tokenizer with the shorter tokens, "
            "since the rest of a word gives a piece away."
        )
    return found, notes
