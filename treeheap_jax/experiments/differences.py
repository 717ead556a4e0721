"""Paired comparisons between runs, from the scores that each kept for its events."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import InputError
from ..evaluation.common_lines import CommonLines, why_events_differ
from ..evaluation.event_scores import EventScores
from ..storage.runs import survey
from .ranking import one_tokenizer_note
from .results import Results
from .scored_runs import MEASURES, Measured, ScoredRun, lead_over_seeds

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
