"""A finished run as comparisons see it: each model's value under a measure, on any set of lines."""

import logging
import shlex
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Integer

from ..errors import InputError, IntegrityError
from ..evaluation import bleu, event_scores, paired
from ..evaluation.common_lines import CommonLines, Overlap, why_events_differ
from ..evaluation.event_scores import EventScores, Model, SplitScores
from ..storage.digests import file_sha256, json_sha256
from ..storage.results import Row
from ..storage.runs import FinishedRun, survey
from .results import Results

MEASURES = {"nll": "NLL", "top1": "top-1", "bleu": "BLEU", "chrf": "chrF"}  # With their names in a sentence.
OF_TRANSLATIONS = ("bleu", "chrf")

BySeed = dict[int | None, float]


def sign_of(measure: str) -> int:
    """Returns 1 if higher is better, and otherwise −1."""
    return -1 if measure == "nll" else 1


def default_measure(experiment: str) -> str:
    return "bleu" if experiment == "translation" else "nll"


def one_tokenizer_note(tokenizer: str | None) -> str:
    return f"BLEU was recorded with different tokens. Here all are scored with `bleu_tokenizer={tokenizer}`."


def lead_over_seeds(measure: str, own: BySeed, other: BySeed) -> paired.Bounds:
    """Returns how much better `own` is, with a 95% interval over the seeds."""
    return paired.over_seeds(*(own, other)[:: sign_of(measure)])


@dataclass(frozen=True, eq=False)
class Measured:
    """The seeds of one model under one measure."""

    measure: str
    models: list[Model]
    events: SplitScores
    values: np.ndarray  # [seeds, events], or [seeds, sentences, counts] if there is a metric.
    metric: bleu.Metric | None = None

    @property
    def by_seed(self) -> BySeed:
        return {
            model.seed: self.metric.score(row) if self.metric else self._mean(row)
            for model, row in zip(self.models, self.values, strict=True)
        }

    @property
    def value(self) -> float:
        return float(np.mean(list(self.by_seed.values())))

    def lead_over(self, other: "Measured", seed: int = 0, resamples: int = 1000) -> paired.Bounds:
        """Returns how much better this model is on the same events, with a 95% interval by line."""
        if self.metric:
            return self.metric.difference(list(self.values), list(other.values), seed, resamples)
        gains = sign_of(self.measure) * (self.values.mean(0) - other.values.mean(0))
        return paired.by_line(jax.random.key(seed), gains, self.events.weight, self.events.line, resamples)

    def _mean(self, row: np.ndarray) -> float:
        return float(np.average(row, weights=self.events.weight))


@dataclass(frozen=True, eq=False)
class ScoredRun:
    scores: EventScores
    facts: Mapping[str, Any] = field(default_factory=dict)  # As under `data` in results.json.
    translations: Sequence[Row] = ()

    @classmethod
    def stored(cls, run: FinishedRun) -> "ScoredRun":
        return cls(stored_scores(run), run.results["data"], run.results["tables"].get("translations", ()))

    @classmethod
    def of(cls, results: Results) -> "ScoredRun":
        translations = [vars(row) for row in getattr(results, "translations", ())]
        return cls(results.event_scores, results.basis.facts, translations)

    def measures(self, split: str) -> list[str]:
        ranks_candidates = self.scores.splits[split].rank is not None
        return ["nll", *["top1"] * ranks_candidates, *OF_TRANSLATIONS * bool(self.translations)]

    @property
    def bleu_tokenizer(self) -> str | None:
        """The tokenizer that sacreBLEU's signature names, for a run of translators."""
        parts = (part.partition(":") for part in self.facts.get("bleu_signature", "").split("|"))
        return next((value for key, _, value in parts if key == "tok"), None)

    def overlap(self, split: str) -> Overlap | None:
        """Returns the share of the split's lines that also occur in training, if the run recorded it."""
        if self.scores.splits[split].unit != "line":
            return None
        # Without sealed files, a codec's test lines are the other experiments' dev lines.
        is_sealed = split == "sealed" or (split == "test" and "sealed_corpus_sha256" in self.facts)
        part = "sealed" if is_sealed else "dev"
        if not (lines := self.facts.get(f"{part}_lines")):
            return None
        return Overlap(self.facts[f"{part}_lines_in_training"] / lines, self.facts["corpus_sha256"])

    def events(self, measure: str, split: str) -> SplitScores:
        """Returns what the measure is taken on.

        For BLEU and chrF an event is a translated sentence, whose token is a hash of its reference. So
        translators compare whatever their tokenizers are.
        """
        tokens = self.scores.splits[split]
        if measure not in OF_TRANSLATIONS:
            return tokens
        references = [row["reference"] for row in self._translated(self.scores.models[0], split)]
        # A run translates evenly spaced pairs, and every pair has an event: its end mark.
        first_events = np.unique(tokens.line, return_index=True)[1]
        chosen = first_events[np.arange(len(references)) * len(first_events) // len(references)]
        return SplitScores(
            line=tokens.line[chosen],
            weight=np.ones(len(chosen), np.float32),
            nll=np.zeros((0, len(chosen)), np.float32),
            sha256=json_sha256([tokens.line[chosen].tolist(), references]),
            defined_by={"task": "translations"}
            | {name: tokens.defined_by[name] for name in ("scored_text_sha256", "block_lines")},
            token=np.array([zlib.crc32(ascii(text).encode()) for text in references]),
            repeated=None if tokens.repeated is None else tokens.repeated[chosen],
        )

    def measured(
        self,
        rows: Sequence[int],
        measure: str,
        split: str,
        lines: Integer[np.ndarray, " lines"],
        bleu_tokenizer: str | None = None,
    ) -> Measured:
        """Measures the models in these rows, which are the seeds of one design, on these lines."""
        models, events = [self.scores.models[row] for row in rows], self.events(measure, split)
        if measure not in OF_TRANSLATIONS:
            events = events.of_models(rows).on_lines(lines)
            values = events.nll if measure == "nll" else events.rank == 1
            return Measured(measure, models, events, np.asarray(values, np.float64))
        kept = np.flatnonzero(np.isin(events.line, lines))
        by_model = [[table[at] for at in kept] for table in (self._translated(one, split) for one in models)]
        references = [row["reference"].split("\t") for row in by_model[0]]
        metric = bleu.metrics(references, bleu_tokenizer or str(self.bleu_tokenizer))[measure]
        statistics = [metric.statistics([row["translation"] for row in table]) for table in by_model]
        return Measured(measure, models, events.on_lines(lines), np.array(statistics), metric)

    def _translated(self, model: Model, split: str) -> list[Row]:
        wanted = model.name, model.seed, split
        return [row for row in self.translations if (row["model"], row["seed"], row["split"]) == wanted]


def stored_scores(run: FinishedRun) -> EventScores:
    """Returns the per-event scores of a finished run, if they are as it wrote them."""
    path, experiment = run.path(event_scores.NAME), run.results["experiment"]
    if experiment == "sweep":
        raise InputError(f"{run.folder} is a sweep. Name two of the folders in its trials/.")
    digest = run.results.get("file_sha256", {}).get(event_scores.NAME)
    if digest is None:
        flagfile, workdir = (shlex.quote(str(one)) for one in (run.path("flags.txt"), run.folder))
        raise InputError(
            f"{run.folder} has no per-event scores, since the first release kept none. Rerun it to add them: "
            f"treeheap {experiment} `flagfile={flagfile}` `workdir={workdir}`"
        )
    if not path.is_file() or file_sha256(path) != digest:
        raise IntegrityError(f"{path} is missing or altered.")
    return EventScores.load(path)


Run = str | Path | Results | EventScores

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Difference:
    """How much better a run's model is than another's, with a 95% interval. Positive is better."""

    workdir: str
    against: str
    model: str
    against_model: str
    split: str
    measure: str  # `nll`, `top1` where the runs rank candidates, and `bleu` and `chrf` for translators.
    unit: str  # What the interval is over: `line`, `group` (of a codec's dev pairs) or `seed`.
    value: float  # The measure itself, averaged over the seeds.
    against_value: float
    mean: float
    low: float
    high: float
    labels: dict[str, Any]
    against_labels: dict[str, Any]
    lines: int  # How many lines, or groups, the figures are for.
    repeated_lines: int  # How many more both runs scored, but one of them saw in training.


def compare(
    run: Run,
    against: Run,
    *,
    model: str | None = None,
    against_model: str | None = None,
    split: str = "dev",
    resamples: int = 1000,
    seed: int = 0,
) -> list[Difference]:
    """Compares two workdirs, or the results of two experiments.

    It takes the lines that both scored, and that neither saw in training. It logs what it leaves out.
    Each run stands for its best model on dev, or for its best of the given name. A name given for `model`
    alone holds for both. There is an interval by line and, if either has several seeds, one over seeds.
    """
    own = _side(run, "run", model, split)
    other = _side(against, "against", against_model or model, split)
    measures = [name for name in own.run.measures(split) if name in other.run.measures(split)]
    found, notes, refusals = list[Difference](), list[str](), list[InputError]()
    for measure in measures:
        try:
            common = _common_lines(own, other, measure, split)
        except InputError as error:  # Translators with different tokenizers still compare by BLEU.
            refusals.append(error)
            continue
        notes += common.notes()
        found += _differences(own, other, measure, split, common, seed, resamples)
    if not found:
        raise refusals[-1]
    if refusals:
        missing = [MEASURES[name] for name in measures if name not in {row.measure for row in found}]
        notes.append(f"There is no row for {' or '.join(missing)}. {refusals[0]}")
    if "bleu" in measures and own.run.bleu_tokenizer != other.run.bleu_tokenizer:
        notes.append(one_tokenizer_note(other.run.bleu_tokenizer))
    for note in dict.fromkeys(notes):
        _log.warning("%s", note)
    return found


class _Side(NamedTuple):
    name: str
    run: ScoredRun
    rows: list[int]  # Of its chosen model.


def _side(run: Run, role: str, model: str | None, split: str) -> _Side:
    if isinstance(run, str | Path):
        name, found = str(run), survey(run).finished
        if len(found) > 1:
            raise InputError(f"{run} holds several runs. Name one, such as {found[0].folder}.")
        if not all(found[0].results["checks"].values()):
            _log.warning("%s failed a check, so its scores may be wrong.", run)
        scored = ScoredRun.stored(found[0])
    else:
        name, scored = role, ScoredRun.of(run) if isinstance(run, Results) else ScoredRun(run)
    scores = scored.scores
    if split not in scores.splits:
        raise InputError(f"{name} has no scores on {split}. Set `split` to {' or '.join(scores.splits)}.")
    try:
        return _Side(name, scored, scores.choose(model))
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def _common_lines(own: _Side, other: _Side, measure: str, split: str) -> CommonLines:
    """Returns the lines on which the two compare under this measure, or refuses them."""
    ours, theirs = (side.run.events(measure, split) for side in (own, other))
    common = CommonLines(ours)
    if not common.accepts(theirs):
        raise InputError(
            f"{own.name} and {other.name} scored different events, so they cannot be paired: "
            f"{why_events_differ(ours, theirs)}"
        )
    for side, events in ((own, ours), (other, theirs)):
        common.add(side.name, events, side.run.overlap(split))
    if not len(common.new_lines):
        raise InputError(" ".join(common.notes()))
    return common


def _differences(
    own: _Side, other: _Side, measure: str, split: str, common: CommonLines, seed: int, resamples: int
) -> Iterator[Difference]:
    lines = common.new_lines
    ours, theirs = (
        side.run.measured(side.rows, measure, split, lines, other.run.bleu_tokenizer) for side in (own, other)
    )
    intervals = {ours.events.unit: ours.lead_over(theirs, seed, resamples)}
    if max(len(own.rows), len(other.rows)) > 1:
        intervals["seed"] = lead_over_seeds(measure, ours.by_seed, theirs.by_seed)
    for unit, (mean, low, high) in intervals.items():
        yield Difference(
            workdir=own.name,
            against=other.name,
            model=ours.models[0].name,
            against_model=theirs.models[0].name,
            split=split,
            measure=measure,
            unit=unit,
            value=ours.value,
            against_value=theirs.value,
            mean=mean,
            low=low,
            high=high,
            labels=_labels(ours),
            against_labels=_labels(theirs),
            lines=len(lines),
            repeated_lines=len(common.lines) - len(lines),
        )


def _labels(measured: Measured) -> dict[str, Any]:
    seeds = [model.seed for model in measured.models if model.seed is not None]
    return measured.models[0].labels | ({"seeds": seeds} if seeds else {})
