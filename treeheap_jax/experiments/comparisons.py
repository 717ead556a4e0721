"""Measures the models of finished runs on any set of lines, and compares two with paired intervals."""

import dataclasses
import logging
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Integer

from ..errors import InputError
from ..evaluation import bleu, paired
from ..evaluation.common_lines import CommonLines, Overlap, why_events_differ
from ..evaluation.event_scores import LABELS, EventScores, Model, SplitScores
from ..storage.digests import json_sha256
from ..storage.results import Row, plain
from ..storage.runs import FinishedRun, read_run, survey
from .results import Results

# Each measure with its name in a sentence.
MEASURES = {
    "nll": "NLL",
    "top1": "top-1",
    "bleu": "BLEU",
    "chrf": "chrF",
    "line_nll": "NLL of a line",
    "accuracy": "accuracy",
    "bits_per_byte": "number of bits per byte",
}
BITS = "bits_per_byte"
OF_TRANSLATIONS = ("bleu", "chrf")
MINIMAL_PAIRS = "which of two sentences is good"  # The task of events that are minimal pairs.

BySeed = dict[int | None, float]

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Difference:
    """How much better a run's model is than another's, with a 95% interval. Positive is better."""

    workdir: str
    against: str
    model: str
    against_model: str
    split: str
    measure: str  # One of `MEASURES`.
    unit: str  # What the interval is over: a `SplitScores.unit`, or `seed`.
    value: float  # The measure itself, averaged over the seeds.
    against_value: float
    mean: float
    low: float
    high: float
    labels: dict[str, Any]
    against_labels: dict[str, Any]
    lines: int  # How many lines, or groups, the figures are for.
    repeated_lines: int  # How many more both runs scored, but one of them saw in training.

    def record(self) -> Row:
        """Returns the fields as one flat row, with a key for each label."""
        row = dataclasses.asdict(self)
        labels, against_labels = row.pop("labels"), row.pop("against_labels")
        return plain(row | labels | {f"against_{name}": value for name, value in against_labels.items()})


def compare(
    run: "Run",
    against: "Run",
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
    sides = _side(run, "run", model, split), _side(against, "against", against_model or model, split)
    found, notes = differences(*sides, split, seed, resamples)
    for note in notes:
        _log.warning("%s", note)
    return found


def sign_of(measure: str) -> int:
    """Returns 1 if higher is better, and otherwise −1."""
    return -1 if measure.endswith(("nll", BITS)) else 1


def lead_over_seeds(measure: str, ours: BySeed, theirs: BySeed) -> paired.Bounds | None:
    """Returns how much better `ours` is, with a 95% interval over the seeds, if either has several."""
    has_several = max(len(ours), len(theirs)) > 1
    return paired.over_seeds(*(ours, theirs)[:: sign_of(measure)]) if has_several else None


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
        score = self.metric.score if self.metric else partial(np.average, weights=self.events.weight)
        return {model.seed: float(score(row)) for model, row in zip(self.models, self.values, strict=True)}

    @property
    def value(self) -> float:
        return float(np.mean(list(self.by_seed.values())))

    @property
    def labels(self) -> dict[str, Any]:
        seeds = [model.seed for model in self.models if model.seed is not None]
        return self.models[0].labels | ({"seeds": seeds} if seeds else {})

    def lead_over(self, other: "Measured", seed: int = 0, resamples: int = 1000) -> paired.Bounds:
        """Returns how much better this model is on the same events, with a 95% interval by line."""
        if self.metric:
            return self.metric.difference(list(self.values), list(other.values), seed, resamples)
        gains = sign_of(self.measure) * (self.values.mean(0) - other.values.mean(0))
        return paired.by_line(jax.random.key(seed), gains, self.events.weight, self.events.line, resamples)


@dataclass(frozen=True, eq=False)
class ScoredRun:
    """All that comparisons need of a run."""

    scores: EventScores
    facts: Mapping[str, Any] = field(default_factory=dict)  # As under `data` in results.json.
    translations: Sequence[Row] = ()

    @classmethod
    def stored(cls, run: FinishedRun) -> "ScoredRun":
        translations = run.results["tables"].get("translations", ())
        return cls(EventScores.of_run(run), run.results["data"], translations)

    def measures(self, split: str) -> list[str]:
        events = self.scores.splits[split]
        if events.defined_by.get("task") == MINIMAL_PAIRS:
            return ["accuracy"]
        if events.defined_by.get("task") == LABELS:
            return ["nll", "accuracy"]
        if self.scores.by_byte:
            return ["nll", BITS]
        has = {"nll": True, "top1": events.rank is not None, "line_nll": bool(self.scores.tokens_by_model)}
        return [*filter(has.get, has), *OF_TRANSLATIONS * bool(self.translations)]

    def tokenizer_of(self, measure: str) -> str | None:
        """Returns the tokenizer that sacreBLEU's signature of this measure names. Only BLEU has one."""
        named = re.search(r"\btok:([^|]*)", self.facts.get(f"{measure}_signature", ""))
        return named[1] if named else None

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

    def events(self, rows: Sequence[int], measure: str, split: str) -> SplitScores:
        """Returns what the measure is taken on, with the scores of the models in these rows.

        For BLEU and chrF an event is a translated sentence, whose token is a hash of its reference. So
        translators compare whatever their tokenizers are.
        """
        if measure in (BITS, "top1") and (measure == BITS) != bool(self.scores.by_byte):
            raise InputError(f"Runs on documents have {BITS}, and runs on lines have top1. Change `measure`.")
        if measure == BITS:
            return self.scores.by_byte[split].of_models(rows)
        events = self.scores.splits[split].of_models(rows)
        if by_model := self.scores.tokens_by_model:
            tokens = by_model[rows[0]]._replace(nll=np.concatenate([by_model[row].nll for row in rows]))
            if measure == "line_nll":  # Lines pair up whatever the tokens, but only under one task.
                defined_by = events.defined_by | {"task": tokens.defined_by["task"]}
                return events._replace(sha256=json_sha256(defined_by), defined_by=defined_by)
            events = tokens
        if measure not in OF_TRANSLATIONS:
            return events
        references = [row["reference"] for row in self._translated(self.scores.models[rows[0]], split)]
        # A run translates evenly spaced pairs, and every pair has an event: its end mark.
        first_events = np.unique(events.line, return_index=True)[1]
        chosen = first_events[np.arange(len(references)) * len(first_events) // len(references)]
        return SplitScores(
            line=events.line[chosen],
            weight=np.ones(len(chosen), np.float32),
            nll=np.zeros((0, len(chosen)), np.float32),
            sha256=json_sha256([events.line[chosen].tolist(), references]),
            defined_by={"task": "translations"}
            | {name: events.defined_by[name] for name in ("scored_text_sha256", "block_lines")},
            token=np.array([zlib.crc32(ascii(text).encode()) for text in references]),
            repeated=None if events.repeated is None else events.repeated[chosen],
        )

    def measured(
        self,
        rows: Sequence[int],
        measure: str,
        split: str,
        lines: Integer[np.ndarray, " lines"] | None = None,
        bleu_tokenizer: str | None = None,
    ) -> Measured:
        """Measures the models in these rows, which are the seeds of one design, on these or all lines."""
        models, events = [self.scores.models[row] for row in rows], self.events(rows, measure, split)
        lines = events.line if lines is None else lines
        kept, events = np.flatnonzero(np.isin(events.line, lines)), events.on_lines(lines)
        if measure not in OF_TRANSLATIONS:
            values = events.nll if sign_of(measure) < 0 else events.rank == 1
            return Measured(measure, models, events, np.asarray(values, np.float64))
        tables = [self._translated(model, split) for model in models]
        references = [tables[0][at]["reference"].split("\t") for at in kept]
        metric = bleu.metrics(references, bleu_tokenizer or str(self.tokenizer_of("bleu")))[measure]
        statistics = [metric.statistics([table[at]["translation"] for at in kept]) for table in tables]
        return Measured(measure, models, events, np.array(statistics), metric)

    def _translated(self, model: Model, split: str) -> list[Row]:
        wanted = model.name, model.seed, split
        return [row for row in self.translations if (row["model"], row["seed"], row["split"]) == wanted]


Run = str | Path | Results | EventScores | ScoredRun


class Side(NamedTuple):
    """One model of a comparison."""

    name: str  # Of its run.
    run: ScoredRun
    rows: list[int]  # Of its seeds, in the run's scores.


def differences(
    ours: Side, theirs: Side, split: str, seed: int, resamples: int
) -> tuple[list[Difference], list[str]]:
    """Compares two models under each measure for which their events pair up, and notes what is left out.

    It raises an InputError if there is no such measure.
    """
    measures = [name for name in ours.run.measures(split) if name in theirs.run.measures(split)] or ["nll"]
    found, notes, refusals = list[Difference](), list[str](), dict[str, str]()
    for measure in measures:
        events = [side.run.events(side.rows, measure, split) for side in (ours, theirs)]
        common, title = CommonLines(events[0]), MEASURES[measure]
        if not common.accepts(events[1]):  # Translators with different tokenizers still compare by BLEU.
            refusals[title] = f"{ours.name} and {theirs.name} scored different events, so they cannot be "
            refusals[title] += f"paired: {why_events_differ(*events)}"
            continue
        for (name, run, _), its_events in zip((ours, theirs), events, strict=True):
            common.add(name, its_events, run.overlap(split), run.tokenizer_of(measure))
        if len(common.new_lines):
            notes += common.notes()
            found += _by_unit(ours, theirs, measure, split, common, seed, resamples)
        else:
            refusals[title] = " ".join(common.notes())
    if not found:
        raise InputError([*refusals.values()][-1])
    if refusals:
        notes.append(f"There is no row for {' or '.join(refusals)}. {next(iter(refusals.values()))}")
    return found, list(dict.fromkeys(notes))


def _side(run: Run, role: str, model: str | None, split: str) -> Side:
    if isinstance(run, str | Path):
        name, found = str(run), survey(run).finished
        if len(found) > 1:
            raise InputError(f"{run} holds several runs. Name one, such as {found[0].folder}.")
        if (winners := found[0].results.get("best")) is not None:  # A sweep stands for its best trial.
            if len(winners) != 1:
                raise InputError(f"The sweep {run} has no single best trial. Name a folder in its trials/.")
            found, model = [read_run(found[0].folder / winners[0]["trial"])], model or winners[0].get("model")
        if not all(found[0].results["checks"].values()):
            _log.warning("%s failed a check, so its scores may be wrong.", run)
        scored = ScoredRun.stored(found[0])
    elif isinstance(run, Results):
        translations = [vars(row) for row in getattr(run, "translations", ())]
        name, scored = role, ScoredRun(run.event_scores, run.basis.facts, translations)
    else:
        name, scored = role, ScoredRun(run) if isinstance(run, EventScores) else run
    scores = scored.scores
    if split not in scores.splits:
        raise InputError(f"{name} has no scores on {split}. Set `split` to {' or '.join(scores.splits)}.")
    try:
        return Side(name, scored, scores.choose(model))
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def _by_unit(
    ours: Side, theirs: Side, measure: str, split: str, common: CommonLines, seed: int, resamples: int
) -> Iterator[Difference]:
    """Yields the difference with its interval by line and, if there are several seeds, over those."""
    lines = common.new_lines
    model, rival = (
        side.run.measured(side.rows, measure, split, lines, common.bleu_tokenizer) for side in (ours, theirs)
    )
    intervals = {model.events.unit: model.lead_over(rival, seed, resamples)}
    if over_seeds := lead_over_seeds(measure, model.by_seed, rival.by_seed):
        intervals["seed"] = over_seeds
    for unit, (mean, low, high) in intervals.items():
        yield Difference(
            workdir=ours.name,
            against=theirs.name,
            model=model.models[0].name,
            against_model=rival.models[0].name,
            split=split,
            measure=measure,
            unit=unit,
            value=model.value,
            against_value=rival.value,
            mean=mean,
            low=low,
            high=high,
            labels=model.labels,
            against_labels=rival.labels,
            lines=len(lines),
            repeated_lines=len(common.lines) - len(lines),
        )
