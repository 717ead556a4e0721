"""`verify`: checks that all that a run wrote is still there, and that its models compute what they did."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from treeheap_jax.devices.choices import make_deterministic
from treeheap_jax.devices.startup import start_devices
from treeheap_jax.errors import InputError, IntegrityError
from treeheap_jax.models.stored import load_from_run
from treeheap_jax.settings import Settings, setting
from treeheap_jax.storage.checkpoints import PROBE_OUTPUT
from treeheap_jax.storage.results import Row
from treeheap_jax.storage.runs import (
    FinishedRun,
    has_saved_training,
    problems,
    read_run,
    survey,
    written_files,
)

from .. import flags
from ..output import terminal

_TOLERANCE = 1e-3  # In nats. Another device, or another JAX, may round differently.
_MOST_NAMED = 10


@dataclass(frozen=True, kw_only=True)
class VerifyConfig(Settings):
    workdir: str | None = setting(str, None, "A finished run, or a folder of them.")
    bitwise: bool = setting(bool, False, "Also fail if an output differs only by rounding.")


def define_flags(values: flags.Values) -> None:
    flags.define(values, VerifyConfig)


def main(values: flags.Values) -> None:
    config = flags.build(values, VerifyConfig)
    runs, unfinished = survey(config.workdir, any_depth=True)
    rows: list[Row] = []
    failures = [
        f"{folder} is unfinished: it has no results.json. Run it again, or copy all of it."
        for folder in unfinished
    ]
    for trial in dict.fromkeys(folder for run in runs for folder in _trials(run)):
        try:
            runs.append(read_run(trial))
        except (InputError, IntegrityError):
            failures.append(
                f"The trial {trial} is missing or damaged. Delete what is left, and run its sweep again."
            )
    if any(map(_is_deterministic, runs)):
        make_deterministic()
    start_devices()
    for run in runs:
        for name, digest in run.results["checkpoints"].items():
            try:
                outcome = _probe(run, name, config.bitwise)
            except IntegrityError as error:
                outcome = "FAILED"
                failures.append(str(error))
            rows.append(
                {"run": run.folder.name, "checkpoint": name, "sha256": digest[:12], "outputs": outcome}
            )
        failures += problems(run)
    terminal.print_table("checkpoints", rows)
    terminal.print_notes([note for run in runs for note in _notes(run)])
    if named := list(dict.fromkeys(failures)):
        more = f" There are {len(named) - _MOST_NAMED} more." if len(named) > _MOST_NAMED else ""
        raise IntegrityError(" ".join(named[:_MOST_NAMED]) + more)
    print(f"\n{len(rows)} checkpoint(s) and all other files of {len(runs)} run(s) are intact.")


def _trials(run: FinishedRun) -> list[Path]:
    """Returns the workdirs of a sweep's finished trials."""
    rows = run.results["tables"].get("trials", [])
    return [run.folder / row["trial"] for row in rows if row["status"] == "finished"]


def _is_deterministic(run: FinishedRun) -> bool:
    return bool(run.results["flags"].get("deterministic"))


def _probe(run: FinishedRun, name: str, bitwise: bool) -> str:
    model = load_from_run(run, name)
    computed, stored = model.probe_output(), model.probe[PROBE_OUTPUT]
    if computed.tobytes() == stored.tobytes():
        return "bitwise"
    error = np.abs(computed - stored).max()
    if bitwise or not error <= _TOLERANCE:
        path = run.path(f"checkpoints/{name}")
        problem = f"Checkpoint {path} computes other outputs than it did: they differ by {error:.1e}."
        on_a_gpu = run.results["environment"].get("device", "cpu") != "cpu"
        if error <= _TOLERANCE and on_a_gpu and not _is_deterministic(run):
            problem += " On a GPU, only a run with `deterministic` promises equal bytes."
        raise IntegrityError(problem)
    return f"within {error:.0e}"


def _notes(run: FinishedRun) -> list[str]:
    notes = []
    if failed := sum(row["status"] == "failed" for row in run.results["tables"].get("trials", [])):
        notes.append(f"{run.folder} has {failed} failed trial(s), which were not checked.")
    if run.moving_in:
        notes.append(
            f"{run.folder} was stopped while its files were moved into place. Any run there completes that."
        )
    elif has_saved_training(run.folder):
        notes.append(f"{run.folder} also holds unfinished training.")
    if None in written_files(run).values():
        notes.append(
            f"{run.folder} has no hashes of its tree, flags, figures and curves, since the first release "
            "recorded none. Those were only checked for being whole."
        )
    return notes
