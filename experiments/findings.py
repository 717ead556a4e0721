"""Holds the parts from which each subject words its findings, and the default wording."""

import logging
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from treeheap_jax.errors import IntegrityError
from treeheap_jax.evaluation import event_scores
from treeheap_jax.evaluation.event_scores import EventScores
from treeheap_jax.evaluation.paired import student_interval
from treeheap_jax.experiments.comparisons import ScoredRun
from treeheap_jax.storage.results import Record, Row
from treeheap_jax.storage.runs import FinishedRun

from .output import terminal
from .output.tables import State
from .output.wording import Lead, as_float, counted, listed, number, percent

Item = TypeVar("Item")

_BUNDLED = "the State of the Union addresses of the US presidents"
_NAMED_FILES = 3
_NOTABLE_SHARE = 0.02
_NOT_FIGURES = "holds", "verdict", "statement"  # Among the keys of a stored claim.

_log = logging.getLogger(__name__)


class Contest(NamedTuple):
    """How a run's tree fared against its strongest rival. The names are as they stand in a sentence."""

    model: str
    rival: str
    leads: Sequence[Lead]  # The same lead, with its interval by line or over the seeds.


@dataclass(frozen=True, kw_only=True)
class Answer:
    """The question that an experiment asks, and what one run found. Names stand between backticks."""

    question: str
    verdict: str = ""  # A word or two, if the question takes a yes or a no.
    finding: str  # The figures that bear the verdict out, each with the name of its model.
    contest: Contest | None = None  # A report of several runs draws its conclusion from these.
    details: Sequence[str] = ()
    warnings: Sequence[str] = ()
    split: str = "dev"  # The split that the sentences are about.
    main: Sequence[Row] = ()  # A short table, with the headline model first.
    result: str | None = None  # That table's chief column, if it is not a usual measure.
    headline: Mapping[str, Row] = field(default_factory=dict)  # By table, the values that pick out its rows.
    columns: Mapping[str, str] = field(default_factory=dict)  # What columns mean that only this run has.
    model: str | None = None  # The headline model and its NLL on dev, for a table of several runs.
    dev_nll: float = math.nan


class Examples(NamedTuple):
    """What the models made of some inputs, model beside model."""

    caption: str
    items: list[dict[str, str]]  # Each has, by label, the input, its reference and each model's output.


@dataclass(frozen=True)
class Text:
    """Runs that read the same text have equal ones, whatever the files' names."""

    description: str = field(compare=False)
    identity: tuple[Any, ...]


def best_model_answer(run: FinishedRun) -> Answer:
    """Answers for any experiment, from its per-event scores: which model is best on dev, and by how much?"""
    question = f"Which model of `{run.results['experiment']}` predicts held-out text best?"
    if (scores := kept_scores(run)) is None:
        return Answer(question=question, finding="The run kept no per-event scores. See its tables.")
    names = dict.fromkeys(model.name for model in scores.models)
    nll = {name: scores.splits["dev"].mean_nll(scores.choose(name)) for name in names}
    best = lowest(nll, nll.__getitem__)
    others = sorted((name for name in nll if name != best), key=nll.__getitem__)
    leads = {name: paired_lead(run, scores, best, name, "dev", nll[name] - nll[best]) for name in others}
    finding = f"`{best}` has an NLL of {number(nll[best])}."
    if others:
        finding += f" That is {leads[others[0]].than(f'that of the next best, `{others[0]}`')}."
    return Answer(
        question=question,
        finding=finding,
        main=[{"model": name, "nll": nll[name]} | lead_columns(leads.get(name)) for name in (best, *leads)],
        model=best,
        dev_nll=nll[best],
    )


def worded_claim(name: str, claim: Row, state: State | None) -> tuple[str, str]:
    """Returns a stored claim's verdict and statement. If `state` does not know it, it keeps its words."""
    # Releases up to 0.2.0 stored no verdict, and knew only two.
    outcome = claim.get("verdict", "holds" if claim["holds"] else "fails")
    with suppress(KeyError):
        if state:
            return outcome, state(name, claim)
    figures = [f"{key} {terminal.cell(claim[key])}" for key in claim if key not in _NOT_FIGURES]
    return outcome, claim["statement"] + f" ({', '.join(figures)})" * bool(figures)


def verdict(*leads: Lead) -> str:
    """Says whether all these leads are real. Without an interval, a lead only suggests an answer."""
    if not all(math.isfinite(lead.mean) for lead in leads):
        return "This run cannot tell."
    if any(lead.high < 0 or lead.low == lead.high == 0 for lead in leads):
        return "No."
    if any(lead.mean <= 0 and not lead.has_interval for lead in leads):
        return "It seems not."
    if any(lead.includes_zero for lead in leads):
        return "Not clearly."
    return "Yes." if all(lead.has_interval for lead in leads) else "It seems so."


def lowest(items: Iterable[Item], value: Callable[[Item], float | None]) -> Item:
    """Returns the item with the lowest value. An undefined value, as after diverged training, comes last."""
    return min(items, key=lambda item: np.nan_to_num(as_float(value(item)), nan=math.inf))


def over_seeds(values: Iterable[float | None]) -> Lead:
    """Averages one value for each seed, with an interval if there are several."""
    return Lead(*student_interval(np.array([as_float(value) for value in values])))


def lead_columns(lead: Lead | None) -> Row:
    return dict(zip(("lead", "low", "high"), lead or (None, None, None), strict=True))


def kept_scores(run: FinishedRun) -> EventScores | None:
    """Returns the run's per-event scores, or None if they are damaged. The first release kept none."""
    if not event_scores.are_stored(run):
        return None
    try:
        return EventScores.of_run(run)
    except IntegrityError as error:
        _log.warning("%s The intervals that need it are left out.", error)
        return None


def paired_lead(
    run: FinishedRun, scores: EventScores | None, model: str, against: str, split: str, mean: float
) -> Lead:
    """Returns one model's lead in NLL over another of its run: `mean`, with an interval if possible.

    It covers all the lines that the run scored, as the run's tables do.
    """
    if scores is None:
        return Lead(mean)
    flags, scored = run.results["flags"], ScoredRun(scores)
    ours, theirs = (scored.measured(scores.choose(name), "nll", split) for name in (model, against))
    return Lead(*ours.lead_over(theirs, flags.get("seed", 0), flags.get("resamples", 1000)))


def text_of(results: Record) -> Text:
    """Describes the text that a run read, with its size."""
    flags, data = results["flags"], results["data"]
    if "corpus" not in flags:  # A sweep over it, none of whose trials can be read.
        return Text("not the same in every trial", ())
    name = _files(flags["corpus"]) if flags["corpus"] else _BUNDLED
    if "generated_task" in data:
        name = f"generated sequences of the task `{data['generated_task']}`"
    elif flags.get("pair"):
        name += ", translated from its side `{}` to its side `{}`".format(*flags["pair"])
    elif flags.get("column") is not None and flags["corpus"]:
        name += f", column `{flags['column']}`"
    hashes = tuple(data.get(f"{part}_sha256") for part in ("corpus", "dev_corpus"))
    if "lines" not in data:  # A sweep without a finished trial.
        return Text(name, (name,))
    sides, unit = _unit(flags)
    size = f"{counted(data['lines'] // sides, unit)} and {counted(data['tokens'], 'token')}"
    if data["cut_tokens"] >= _NOTABLE_SHARE * data["tokens"]:
        size += ", after long lines are cut"
    if has_split_files(flags):
        size += ", with the held-out files"
    is_cut_short = flags.get("max_lines") and data["lines"] // sides >= flags["max_lines"]
    limit = f", read up to {unit} {flags['max_lines']:,}" if is_cut_short else ""
    if unit == "document" and flags.get("max_lines"):
        limit = f", read for at most {counted(flags['max_lines'], 'line')}"
    return Text(f"{name}{limit} ({size})", hashes)


def held_out_text(results: Record, split: str, only_targets: bool = False) -> str:
    """Says which text gave the scores on this split. With `only_targets`, rare tokens are never scored."""
    flags, data = results["flags"], results["data"]
    sides, unit = _unit(flags)
    part = "sealed" if split == "sealed" or (split == "test" and has_split_files(flags)) else "dev"
    block = flags.get("block_lines", 1)
    source = f"every tenth {unit}" if block == 1 else f"every tenth block of {block:,} {unit}s"
    if flags.get(f"{part}_corpus"):
        source = _files(flags[f"{part}_corpus"])
    lines = data.get(f"{part}_lines")
    size = f" ({counted(lines // sides, unit)})" if lines else ""
    events = f"{counted(data['events'], 'token')} from " if split == "dev" and "events" in data else ""
    found = f"Scored on {split}: {events}{source}{size}, held out from training."
    if "target_vocab" in flags and only_targets:
        found += f" Only the {flags['target_vocab']:,} commonest tokens are ever hidden or guessed."
    if split == "test" and part == "dev":
        found += " The other experiments call these lines dev."
    if left_out := data.get(f"{part}_lines_left_out"):
        found += f" Left out, because they also occur in training: {counted(left_out // sides, unit)}."
    elif lines and (repeats := data[f"{part}_lines_in_training"] / lines) >= _NOTABLE_SHARE:
        found += f" Of the scored {unit}s, {percent(repeats)} also occur in the training text."
    for name in ("tokenizer", "tree"):
        if (seen := data.get(f"{name}_saw_{part}", 0)) >= _NOTABLE_SHARE:
            found += f" The {name} comes from a run that trained on {percent(seen)} of these lines."
    return found


def has_split_files(flags: Mapping[str, Any]) -> bool:
    """Says whether the user gave held-out files, in place of tenths of the corpus."""
    return bool(flags.get("dev_corpus") or flags.get("sealed_corpus"))


def _unit(flags: Mapping[str, Any]) -> tuple[int, str]:
    """Returns how many recorded lines make one line or pair, and what the user counts."""
    if flags.get("documents") or flags.get("document_start"):
        return 1, "document"
    return (2, "pair") if flags.get("pair") else (1, "line")


def _files(paths: Sequence[str]) -> str:
    names = [f"`{Path(path).name}`" for path in paths[:_NAMED_FILES]]
    return listed(names + ([f"{len(paths) - len(names)} more"] if len(paths) > len(names) else []))
