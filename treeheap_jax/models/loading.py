"""From a folder to one of its models: which run, and which of its checkpoints."""

import math
import os
from collections.abc import Sequence

from ..errors import InputError
from ..readers.definitions import CONTROL_TREES
from ..storage.inventory import CODEC_NAME
from ..storage.results import Record
from ..storage.runs import FinishedRun, read_run, survey
from ..text.tokenizer import load_tokenizer
from .stored import load_from_run
from .text_model import TextModel

# The experiments that store a model, in the order in which they are chosen from a folder of runs.
FOR_GAPS = ("calibration", "sentence", "posterior", "codec", "occurrence", "distortion", "translation")
FOR_VECTORS = ("codec", "occurrence", "distortion", "sentence", "posterior", "calibration", "translation")
FOR_WRITING = ("sentence", *FOR_GAPS)
FOR_TRANSLATING = ("translation", *FOR_GAPS)

_NOT_BY_DEFAULT = ("nearest_leaves", "mean_fold")  # The controls.
_WITHOUT_VECTORS = ("chain", "kneser_ney")


def load(workdir: str | os.PathLike[str], name: str | None = None) -> TextModel:
    """A finished run's model, by default the best on dev. It needs the workdir alone, and changes nothing.

    `workdir` may be a sweep, for its best trial, or a folder of runs such as the demo's. `name` is a
    checkpoint, an arm or a design for the best of its checkpoints, or one of the folder's runs.
    """
    return load_preferring(FOR_GAPS, workdir, name)


def load_preferring(
    experiments: Sequence[str], workdir: str | os.PathLike[str] | None, name: str | None
) -> TextModel:
    runs = _runs_with_models(workdir)
    if name is not None and not any(_named(run, name) for run in runs):
        by_folder = [run for run in runs if run.folder.name == name]
        if not by_folder:
            held = ", ".join(dict.fromkeys(own for run in runs for own in run.results["checkpoints"]))
            raise InputError(f"This run has no reader {name!r}, nor any such model. Choose from {held}.")
        runs, name = by_folder, None
    runs = [run for run in runs if _named(run, name)]
    preferred = min((run.results["experiment"] for run in runs), key=experiments.index)
    run, *others = (run for run in runs if run.results["experiment"] == preferred)
    if others:
        folders = ", ".join(str(own.folder) for own in (run, *others))
        raise InputError(f"There are several runs of {preferred}: {folders}. Name one as `workdir`.")
    names = _named(run, name)
    if preferred in ("sentence", "translation"):
        passed_over = _NOT_BY_DEFAULT + (_WITHOUT_VECTORS if experiments == FOR_VECTORS else ())
        names = [own for own in names if not own.startswith(passed_over)] or names
    best = _best_on_dev(run, names)
    return TextModel(run.folder, best, load_from_run(run, best), load_tokenizer(run.tokenizer_model()))


def _runs_with_models(workdir: str | os.PathLike[str] | None) -> list[FinishedRun]:
    found = survey(None if workdir is None else os.fspath(workdir)).finished
    if [run.results["experiment"] for run in found] == ["sweep"]:
        if not found[0].results["best"]:
            raise InputError(
                f"The sweep {workdir} names no trial best. Name one of the folders in its trials/."
            )
        found = [read_run(found[0].folder / best["trial"]) for best in found[0].results["best"]]
    runs = [run for run in found if run.results["experiment"] in FOR_GAPS]
    if not runs:
        held = ", ".join(run.results["experiment"] for run in found)
        raise InputError(
            f"{workdir} holds no model, only runs of {held}. `treeheap calibration`, `treeheap posterior`, "
            "`treeheap codec`, `treeheap sentence` and `treeheap translation` store one."
        )
    return runs


def _named(run: FinishedRun, name: str | None) -> list[str]:
    return [own for own in run.results["checkpoints"] if name is None or f"{own}-".startswith(f"{name}-")]


def _best_on_dev(run: FinishedRun, names: list[str]) -> str:
    if len(names) == 1:
        return names[0]
    losses = [(loss, name) for name, loss in _dev_losses(run.results) if name in names]
    if not losses:
        raise InputError(
            f"{run.folder} has no dev figures to choose by. Run it again, or name one of {', '.join(names)}."
        )
    return min(losses, key=lambda pair: math.inf if pair[0] is None else pair[0])[1]


def _dev_losses(results: Record) -> list[tuple[str, float | None]]:
    """Checkpoints' names with their dev figures, from the run's tables."""
    tables = results["tables"]
    if results["experiment"] == "calibration":
        rows = [
            row for row in tables["readers"] if row["split"] == "dev" and row["tree"] not in CONTROL_TREES
        ]
        return [(row["reader"], row["nll"]) for row in rows]
    if results["experiment"] in ("sentence", "translation"):
        return [(row["checkpoint"], row["nll"]) for row in tables["runs"] if row["split"] == "dev"]
    if results["experiment"] == "occurrence":
        rows = [row for row in tables["arms"] if (row["split"], row["arm"]) == ("dev", "occurrence")]
        return [(row["codec"], row["nll"]) for row in rows]
    if results["experiment"] == "distortion":  # The first release measured its parts on test alone.
        return [(CODEC_NAME.format(**row), row["total"]) for row in tables.get("dev_parts", [])]
    return [(CODEC_NAME.format(**row), row["dev_nll"]) for row in tables["runs"]]
