"""Gathers all that the page says about one run."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, takewhile
from typing import NamedTuple

from treeheap_jax.errors import InputError, IntegrityError
from treeheap_jax.storage.results import Record
from treeheap_jax.storage.runs import FinishedRun, read_run
from treeheap_jax.trees.files import parse_tree

from .. import catalog, flags
from ..experiment import Presentation
from ..explanations import COMMON, MAIN, Explanations
from ..findings import Answer, Examples, Text, text_of
from ..plotting.drawing import Drawing
from . import tables

_LEVELS = 4  # Below these, a node lists its leaves. A deep tree would otherwise print on dozens of pages.
_COMMONEST = 10


class Node(NamedTuple):
    path: str
    size: int
    commonest: list[str]
    children: list["Node"]
    leaves: dict[str, list[str]]  # In place of children: each leaf's tokens by its path, the commonest first.


class Tree(NamedTuple):
    description: str
    root: Node


@dataclass(frozen=True, kw_only=True)
class Section:
    name: str
    run: FinishedRun
    best_trial: FinishedRun | None  # Of a sweep, if its folder is there.
    experiment: str  # For a sweep, this field and the next are those of the experiment that it swept.
    subject: Presentation
    explanations: Explanations
    text: Text
    scoring: str
    answer: Answer
    warnings: list[str]
    claims: list[tuple[str, str]]  # The verdict and the statement of each.
    main: tables.Layout | None
    tables: list[tables.Layout]
    examples: Examples | None
    figures: dict[str, Drawing]
    tree: Tree | None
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
    results = run.results
    experiment = results["flags"].get("command", results["experiment"])
    shown, subject = catalog.presentation(results["experiment"]), catalog.presentation(experiment)
    answer, trial = shown.answer(run), _best_trial(run)
    explanations = COMMON | subject.explanations | shown.explanations | Explanations(columns=answer.columns)
    with_text = (trial or run).results
    return Section(
        name=name,
        run=run,
        best_trial=trial,
        experiment=experiment,
        subject=subject,
        explanations=explanations,
        text=text_of(with_text),
        scoring=subject.scoring(with_text, answer.split),
        answer=answer,
        warnings=[*_warnings(results, experiment), *answer.warnings],
        claims=shown.claims(results),
        main=tables.lay_out(explanations, MAIN, answer.main, answer.main[0]) if answer.main else None,
        tables=[
            tables.lay_out(explanations, title, rows, answer.headline.get(title))
            for title, rows in results["tables"].items()
            if rows
        ],
        examples=shown.examples(results),
        figures=shown.draw(results["tables"]),
        tree=_tree(run, shown),
        command=_command(results),
    )


def _best_trial(run: FinishedRun) -> FinishedRun | None:
    """Reads a sweep's best trial, which records the size of the text. The sweep itself does not."""
    try:
        return read_run(run.folder / run.results["best"][0]["trial"]) if run.results.get("best") else None
    except (InputError, IntegrityError):
        return None


def _warnings(results: Record, experiment: str) -> Iterator[str]:
    if failed := [name for name, passed in results["checks"].items() if not passed]:
        yield f"This run failed integrity checks, so its numbers may be wrong: {', '.join(failed)}."
    if experiment not in catalog.COMMANDS:
        yield (
            f"The experiment `{experiment}` was not loaded, so its wording and figures are missing. "
            "Name its plugin in `--plugins`, or upgrade treeheap_jax."
        )


def _command(results: Record) -> str:
    """Returns the command that repeats the run. It gives every flag, since defaults may change."""
    settings = dict(results["flags"])
    words = ["treeheap", results["experiment"]]
    if results["experiment"] == "sweep":
        words += [settings.pop("command"), *(f"--over={axis}" for axis in settings.pop("over"))]
    return shlex.join(words + flags.as_arguments(settings))


def _tree(run: FinishedRun, shown: Presentation) -> Tree | None:
    if not run.path("tree.tsv").exists():
        return None
    rows = sorted(parse_tree(run.path("tree.tsv")).items(), key=lambda row: -row[1][1])
    return Tree(
        shown.describe_tree(run.results), _node([(bits, token) for token, (bits, _) in rows], _LEVELS)
    )


def _node(members: Sequence[tuple[str, str]], levels: int) -> Node:
    """Builds the subtree of these (path, token) pairs. A chain of nodes that split nothing becomes one."""
    by_depth = map(set, zip(*(bits for bits, _ in members), strict=False))
    path = "".join(bit for (bit,) in takewhile(lambda bits: len(bits) == 1, by_depth))
    sides = [[member for member in members if member[0].startswith(path + bit)] for bit in "01"]
    children = [_node(side, levels - 1) for side in sides if side and levels]
    by_leaf = groupby(sorted([] if children else members, key=lambda member: member[0]), lambda m: m[0])
    leaves = {bits: [token for _, token in group] for bits, group in by_leaf}
    return Node(path, len(members), [token for _, token in members[:_COMMONEST]], children, leaves)
