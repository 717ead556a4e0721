"""Gathers all that the page says about one run."""

import shlex
from collections.abc import Iterator

from treeheap_jax.errors import InputError, IntegrityError
from treeheap_jax.experiments.identity import EARLIER_DEFAULTS
from treeheap_jax.storage.results import Record
from treeheap_jax.storage.runs import FinishedRun, read_run

from .. import catalog, flags
from ..explanations import COMMON, MAIN, Explanations
from ..findings import text_of
from .tables import lay_out


class Section:
    """The attributes are what the template reads."""

    def __init__(self, name: str, run: FinishedRun) -> None:
        self.name, self.run, results = name, run, run.results
        shown = catalog.presentation(results["experiment"])
        # For a sweep, these two are of the experiment that it swept.
        self.experiment: str = results["flags"].get("command", results["experiment"])
        self.subject = catalog.presentation(self.experiment)
        self.best_trial = _best_trial(run)
        self.answer = answer = shown.answer(run)
        self.text = text_of((self.best_trial or run).results)
        self.scoring = self.subject.scoring((self.best_trial or run).results, answer.split)
        self.warnings = [*_warnings(results, self.experiment), *answer.warnings]
        self.claims = shown.claims(results)
        self.explanations = COMMON | self.subject.explanations | shown.explanations
        self.explanations |= Explanations(columns=answer.columns)
        self.main = None
        if answer.main:
            self.main = lay_out(self.explanations, MAIN, answer.main, answer.main[0], answer.result)
        self.tables = [
            lay_out(self.explanations, title, rows, answer.headline.get(title))
            for title, rows in results["tables"].items()
            if rows
        ]
        self.examples, self.figures = shown.examples(results), shown.draw(results["tables"])
        self.trees = shown.trees(run)
        again = f"runs/{run.folder.name}-again"
        self.command = _command(results, again)
        self.best_commands = {
            best["trial"]: f"{best['command']} {shlex.quote(f'--workdir={again}-best')}"
            for best in results.get("best", [])
        }


def section_of(name: str, run: FinishedRun) -> Section:
    try:
        return Section(name, run)
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, NameError) as error:
        raise IntegrityError(f"The run in {run.folder} cannot be drawn ({error!r}). Run it again.") from error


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


def _command(results: Record, folder: str) -> str:
    """Returns the command that repeats the run in this folder. It gives every flag, as defaults change."""
    subject = catalog.presentation(results["flags"].get("command", results["experiment"]))
    newer = subject.flag_help().keys() - results["flags"].keys()
    settings = results["flags"] | {name: value for name, value in EARLIER_DEFAULTS.items() if name in newer}
    settings["output" if results["experiment"] == "evaluate" else "workdir"] = folder
    swept = [settings.pop("command")] if results["experiment"] == "sweep" else []
    return shlex.join(["treeheap", results["experiment"], *swept, *flags.as_arguments(settings)])
