"""Defines an experiment's command, and how the runs that it stores are shown."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from treeheap_jax import settings
from treeheap_jax.experiments import Execution, Results
from treeheap_jax.experiments.config import Config
from treeheap_jax.models.stored import Saved
from treeheap_jax.storage.results import Record, Row
from treeheap_jax.storage.runs import FinishedRun

from . import findings, flags
from .admission import keep_earlier_defaults
from .explanations import Explanations
from .findings import Answer, Examples
from .output import terminal
from .output.tables import Output, State, tables_of
from .plotting.drawing import Drawing, styled
from .plotting.plots import Tables
from .running import Destination, launch
from .token_trees import TokenTree, context_trees

ONE_HOST = ("cache_dir",)
HOST_FLAGS = ("coordinator", "processes", "process_id")
SEVERAL_HOSTS = (*ONE_HOST, *HOST_FLAGS)
TRAINING = (*SEVERAL_HOSTS, "checkpoint_seconds")


@dataclass(frozen=True, kw_only=True)
class Presentation:
    """How a stored run is worded and drawn, for the terminal and the report alike.

    Every function reads only what the run stored, so the runs of earlier releases get today's wording.
    """

    answer: Callable[[FinishedRun], Answer] = findings.best_model_answer  # Words the question and finding.
    state_claim: State | None = None  # Words a claim. Without it, a claim keeps its stored statement.
    figures: Callable[[Tables], dict[str, Drawing]] = lambda tables: {}  # By name, in reading order.
    explanations: Explanations = field(default_factory=Explanations)  # Of its tables, columns and terms.
    scoring: Callable[[Record, str], str] = findings.held_out_text  # Says which text a split scored.
    examples: Callable[[Record], Examples | None] = lambda results: None
    trees: Callable[[FinishedRun], list[TokenTree]] = context_trees  # Those that the report shows.
    task: str = "this experiment"  # Ends a sweep's question: "Which `--alpha` is best for …?"
    measures: Sequence[str] = ("nll",)  # What its runs can be ranked by. The first is the default.
    ranked_in_reports: bool = True  # Whether a report of several runs ranks this one among them.

    def claims(self, results: Record) -> list[tuple[str, str]]:
        """Returns each claim's verdict and statement."""
        stored = results["claims"]
        return [findings.worded_claim(name, stored[name], self.state_claim) for name in stored]

    def draw(self, tables: Mapping[str, list[Row]]) -> dict[str, Drawing]:
        """Draws the figures of these stored tables."""
        with styled():
            return self.figures({name: pd.DataFrame(rows) for name, rows in tables.items()})

    def show(self, run: FinishedRun) -> None:
        """Prints the claims, the answer and the notes that the run's report has."""
        answer, claims = self.answer(run), self.claims(run.results)
        width = max((len(verdict) for verdict, _ in claims), default=0)
        judged = [f"{verdict.replace('fails', 'FAILS'):{width}}  {text}" for verdict, text in claims]
        terminal.print_section("claims (one that fails is a finding, not an error)", judged)
        sentences = answer.verdict, answer.finding, *answer.details
        lines = *answer.warnings, " ".join(filter(None, sentences)), self.scoring(run.results, answer.split)
        terminal.print_section(answer.question, list(filter(None, lines)))
        terminal.print_section("notes", run.results.get("notes", []))

    def flag_help(self) -> dict[str, str]:
        """Returns what each of the command's settings does, by name."""
        return {}


def records_as_tables(results: Results, saved: Mapping[str, Saved]) -> Output:
    """Makes a table of each list of dataclasses in the results, and has all of them printed."""
    tables = tables_of(results)
    return Output(tables, [table.view(name) for name, table in tables.items()])


@dataclass(frozen=True, kw_only=True)
class Experiment(Presentation):
    """One of the library's experiments as a command. Only the first three fields are required."""

    name: str
    config: type[Config]  # Its settings become the flags.
    run: Callable[..., Any]  # The library's function, called as `run(config, execution, text=text)`.
    present: Callable[[Any, Mapping[str, Saved]], Output] = records_as_tables  # Makes tables and claims.
    execution_flags: Collection[str] = ONE_HOST  # The settings of `Execution` that it honours.
    # The last two serve a sweep. They see only the config, so no score has a say in what is ranked.
    ranked_model: Callable[[Any], str | None] = lambda config: None  # None ranks the run's headline model.
    model_names: Callable[[Any], Sequence[str]] = lambda config: ()  # How its models' names begin, if known.

    def define_flags(self, values: flags.Values) -> None:
        flags.define(values, Destination, workdir=f"runs/{self.name}")
        flags.define(values, self.config)
        flags.define(values, Execution, self.execution_flags)

    def main(self, values: flags.Values) -> None:
        keep_earlier_defaults(values, self.config, values.workdir)
        launch(self, flags.build(values, self.config), flags.build(values, Destination), values)

    def flag_help(self) -> dict[str, str]:
        return {name: setting.help for name, setting in settings.declared(self.config).items()}


DEFAULTS = Presentation()
