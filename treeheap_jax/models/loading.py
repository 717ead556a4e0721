"""Finds the model that a user means: which run of a folder, and which of its checkpoints."""

import os
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..errors import InputError
from ..evaluation import event_scores
from ..evaluation.event_scores import EventScores, Model, SplitScores
from ..readers.definitions import CONTROL_TREES
from ..storage.results import Record
from ..storage.runs import CODEC_NAME, FinishedRun, read_run, survey
from ..text.tokenizer import load_tokenizer
from .stored import load_from_run
from .text_model import TextModel

# The experiments that each use prefers in a folder of runs. All others follow, by name.
FOR_GAPS = ("calibration", "sentence", "posterior")
FOR_VECTORS = ("codec", "occurrence", "distortion", "sentence", "posterior")
FOR_WRITING = ("sentence",)
FOR_TRANSLATING = ("translation",)


class StoredRun(NamedTuple):
    """A finished run that has models."""

    run: FinishedRun
    ranked: str | None = None  # For a sweep's best trial, the model that the sweep ranked.

    def named(self, name: str | None) -> list[str]:
        """Returns the checkpoint of this name, or those of this arm or design. None stands for all."""
        start = f"{name}-" if name else ""
        return [held for held in self.run.results["checkpoints"] if f"{held}-".startswith(start)]

    def open(self, checkpoint: str) -> TextModel:
        stored, tokenizer = load_from_run(self.run, checkpoint), load_tokenizer(self.run.tokenizer_model())
        return TextModel(self.run.folder, checkpoint, stored, tokenizer)

    def networks(self) -> list[str]:
        """Returns the checkpoints that count no n-grams, and so can read documents."""
        return [held for held in self.named(None) if "-seed" in held and "_chain-seed" not in held]

    def best(self, checkpoints: Sequence[str], needs_vectors: bool = False) -> str:
        """Returns the best seed of the design that `compare` would choose among these checkpoints."""
        if len(checkpoints) == 1:
            return checkpoints[0]
        has_scores = event_scores.are_stored(self.run)
        scores = EventScores.of_run(self.run) if has_scores else _scores_of_first_release(self.run.results)
        stored_as = {
            row: name
            for row, model in enumerate(scores.models)
            for name in (model.family, model.full_name)
            if name in checkpoints
        }
        if not (rows := list(stored_as)):
            raise InputError(
                f"{self.run.folder} has no dev figures to choose by. Run it again, or name one of "
                f"{', '.join(checkpoints)}."
            )
        preferences: list[Callable[[Model], bool]] = [
            lambda model: not needs_vectors or model.seed is not None,  # A counted model has neither.
            lambda model: model.name == self.ranked,
            lambda model: model.headline,
        ]
        for is_preferred in preferences:
            rows = [row for row in rows if is_preferred(scores.models[row])] or rows
        design = scores.best(scores.by_design(rows))
        return stored_as[scores.best([[row] for row in design])[0]]


def load(workdir: str | os.PathLike[str], name: str | None = None) -> TextModel:
    """Opens a finished run's model, by default the best on dev. It only reads the workdir.

    `workdir` may be a sweep, for the model that won it, or a folder of runs such as the demo's. `name` is a
    checkpoint, an arm or a design for the best of its checkpoints, or one of the folder's runs.
    """
    return load_preferring(FOR_GAPS, workdir, name)


def load_preferring(
    experiments: Sequence[str],
    workdir: str | os.PathLike[str] | None,
    name: str | None,
    for_documents: bool = False,
) -> TextModel:
    """Opens a model as `load` does. From a folder of runs it takes the first of these experiments."""
    runs = runs_with_models(workdir)
    by_folder = [found for found in runs if found.run.folder.name == name]
    if by_folder and not any(found.named(name) for found in runs):
        runs, name = by_folder, None
    require_model(runs, name)
    runs = [found for found in runs if found.named(name)]
    held = {found.run.results["experiment"] for found in runs}
    preferred = next((known for known in experiments if known in held), min(held))
    chosen, *others = (found for found in runs if found.run.results["experiment"] == preferred)
    if others:
        folders = ", ".join(str(found.run.folder) for found in (chosen, *others))
        raise InputError(f"There are several runs of {preferred}: {folders}. Name one as `workdir`.")
    checkpoints = (for_documents and not name and chosen.networks()) or chosen.named(name)
    return chosen.open(chosen.best(checkpoints, needs_vectors=experiments == FOR_VECTORS))


def runs_with_models(workdir: str | os.PathLike[str] | None) -> list[StoredRun]:
    """Returns a workdir's run, a sweep's best trials or a folder's runs, as far as they store models."""
    finished = survey(None if workdir is None else os.fspath(workdir)).finished
    runs = [StoredRun(run) for run in finished]
    if len(finished) == 1 and (winners := finished[0].results.get("best")) is not None:
        if not winners:
            raise InputError(
                f"The sweep {workdir} names no trial best. Name one of the folders in its trials/."
            )
        runs = [StoredRun(read_run(finished[0].folder / won["trial"]), won.get("model")) for won in winners]
    if not any(found.named(None) for found in runs):
        held = ", ".join(found.run.results["experiment"] for found in runs)
        raise InputError(
            f"{workdir} holds no model, only runs of {held}. `treeheap calibration`, `treeheap posterior`, "
            "`treeheap codec`, `treeheap sentence` and `treeheap translation` store one."
        )
    return [found for found in runs if found.named(None)]


def require_model(runs: Sequence[StoredRun], name: str | None) -> None:
    """Refuses a name that fits no checkpoint of these runs."""
    if not any(found.named(name) for found in runs):
        held = ", ".join(dict.fromkeys(checkpoint for found in runs for checkpoint in found.named(None)))
        raise InputError(f"This run has no reader {name!r}, nor any such model. Choose from {held}.")


def _scores_of_first_release(results: Record) -> EventScores:
    """Makes a single event of each dev figure in the tables, since release 0.1.0 kept no per-event scores."""
    tables, experiment = results["tables"], results["experiment"]
    if experiment == "calibration":
        rows = [row for row in tables["readers"] if row["split"] == "dev"]
        figures = [(row["reader"], row["nll"]) for row in rows if row["tree"] not in CONTROL_TREES]
    elif experiment == "occurrence":
        rows = [row for row in tables["arms"] if (row["split"], row["arm"]) == ("dev", "occurrence")]
        figures = [(row["codec"], row["nll"]) for row in rows]
    else:  # `distortion` may have measured its parts on test alone.
        table, column = ("dev_parts", "total") if experiment == "distortion" else ("runs", "dev_nll")
        figures = [(CODEC_NAME.format(**row), row[column]) for row in tables.get(table, [])]
    models = []
    for row, (checkpoint, _) in enumerate(figures):
        design, _, seed = checkpoint.partition("-seed")
        labels, number = ({}, int(seed)) if seed else ({"variant": row}, None)
        models.append(Model(design, labels, design, seed=number))
    nll = np.array([figure for _, figure in figures], float)[:, None]
    return EventScores(models, {"dev": SplitScores(np.zeros(1, int), np.ones(1), nll, "", {})})
