"""All that the page says about one run."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass

from treeheap_jax.errors import InputError, IntegrityError
from treeheap_jax.storage.results import Record
from treeheap_jax.storage.runs import FinishedRun, read_run

from .. import figures, flags
from ..claims.stored import verdicts
from . import corpus, examples, tables, tree
from .answers import Answer, answer_of
from .answers.sweep import axes_of


@dataclass(frozen=True, kw_only=True)
class Section:
    name: str
    run: FinishedRun
    best_trial: FinishedRun | None  # Of a sweep, if its folder is there.
    topics: tuple[str, ...]  # The experiments whose terms it uses.
    text: corpus.Text
    scoring: str
    answer: Answer
    warnings: list[str]
    claims: list[tuple[str, str]]  # Each one's verdict and statement.
    main: tables.Layout | None
    tables: list[tables.Layout]
    examples: examples.Examples | None
    figures: dict[str, figures.Drawing]
    tree: tree.Tree | None
    command: str


def section_of(name: str, run: FinishedRun) -> Section:
    try:
        return _section(name, run)
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, NameError) as error:
        raise IntegrityError(
            f"The tables of {run.folder} cannot be drawn ({error!r}). Run it again."
        ) from error


def _section(name: str, run: FinishedRun) -> Section:
    results, experiment = run.results, run.results["experiment"]
    drawn = figures.draw(experiment, results["tables"])
    answer, trial = answer_of(run), _best_trial(run)
    topics = (results["flags"]["command"], "sweep") if experiment == "sweep" else (experiment,)
    laid_out = [
        tables.lay_out(topics, title, rows, answer.headline.get(title))
        for title, rows in results["tables"].items()
        if rows
    ]
    of_text = (trial or run).results
    return Section(
        name=name,
        run=run,
        best_trial=trial,
        topics=topics,
        text=corpus.text_of(of_text),
        scoring=corpus.scoring(of_text, answer.split),
        answer=answer,
        warnings=list(_warnings(results)),
        claims=list(verdicts(results)),
        main=tables.lay_out(topics, tables.MAIN, answer.main, answer.main[0]) if answer.main else None,
        tables=laid_out,
        examples=examples.examples_of(results),
        figures=drawn,
        tree=tree.tree_of(run),
        command=_command(results),
    )


def _best_trial(run: FinishedRun) -> FinishedRun | None:
    """A sweep records nothing about its text's size, and its trials do."""
    try:
        return read_run(run.folder / run.results["best"][0]["trial"]) if run.results.get("best") else None
    except (InputError, IntegrityError):
        return None


def _warnings(results: Record) -> Iterator[str]:
    if failed := [name for name, passed in results["checks"].items() if not passed]:
        yield f"This run failed integrity checks, so its numbers may be wrong: {', '.join(failed)}."
    if results["experiment"] == "sweep" and any(
        "corpus" in axis for axis in axes_of(results["tables"]["trials"])
    ):
        yield "The trials of this sweep read different texts. The text named here is that of one of them."


def _command(results: Record) -> str:
    """Every flag is given, so that it does not depend on the defaults of the reader's version."""
    settings = dict(results["flags"])
    words = ["treeheap", results["experiment"]]
    if results["experiment"] == "sweep":
        words += [settings.pop("command"), *(f"--over={axis}" for axis in settings.pop("over"))]
    for name, value in settings.items():
        if isinstance(value, bool):
            words.append(f"--{name}" if value else f"--no{name}")
        elif value not in (None, []):
            words.append(f"--{name}={flags.as_text(value)}")
    return shlex.join(words)
