"""`verify`: checks that all that a run wrote is still there, and that its models compute what they did."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from treeheap_jax.devices.choices import make_deterministic
from treeheap_jax.devices.startup import start_devices
from treeheap_jax.errors import InputError, IntegrityError
from treeheap_jax.models.stored import load_from_run
from treeheap_jax.settings import Settings, setting
from treeheap_jax.storage import runs as storage
from treeheap_jax.storage.checkpoints import PROBE_OUTPUT
from treeheap_jax.storage.results import Row
from treeheap_jax.storage.runs import FinishedRun

from .. import flags
from ..output import terminal
from ..output.rows import select

_TOLERANCE = 1e-3  # In nats. Another device, or another JAX, may round differently.
_MOST_NAMED = 10
_RERUN = "Run it again, or copy all of it."


@dataclass(frozen=True, kw_only=True)
class VerifyConfig(Settings):
    workdir: str | None = setting(str, None, "A finished run, or a folder of them.")
    bitwise: bool = setting(bool, False, "Also fail if an output differs only by rounding.")


def define_flags(values: flags.Values) -> None:
    flags.define(values, VerifyConfig)


def main(values: flags.Values) -> None:
    config = flags.build(values, VerifyConfig)
    runs, unfinished = storage.survey(config.workdir, any_depth=True)
    rows: list[Row] = []
    failures = [f"{path} is unfinished: it has no results.json. {_RERUN}" for path in unfinished]
    for trial in dict.fromkeys(run.folder / row["trial"] for run in runs for row in _trials(run, "finished")):
        try:
            runs.append(storage.read_run(trial))
        except (InputError, IntegrityError):
            failures.append(f"The trial {trial} is missing or damaged. Delete the rest, and rerun its sweep.")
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
            labels = {"run": run.folder.name, "checkpoint": name}
            rows.append(labels | {"sha256": digest[:12], "outputs": outcome})
        failures += storage.problems(run)
    terminal.print_table("checkpoints", rows)
    terminal.print_section("notes", [note for run in runs for note in _notes(run)])
    if named := list(dict.fromkeys(failures)):
        more = f" There are {len(named) - _MOST_NAMED} more." if len(named) > _MOST_NAMED else ""
        raise IntegrityError(" ".join(named[:_MOST_NAMED]) + more)
    print(f"\n{len(rows)} checkpoint(s) and all other files of {len(runs)} run(s) are intact.")


def _trials(run: FinishedRun, status: str) -> list[Row]:
    return select(run.results["tables"].get("trials", []), status=status)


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


def _notes(run: FinishedRun) -> Iterator[str]:
    if failed := _trials(run, "failed"):
        yield f"{run.folder} has {len(failed)} failed trial(s), which were not checked."
    if run.moving_in:
        yield f"{run.folder} was stopped while its files were moved into place. Any run there completes that."
    elif storage.has_saved_training(run.folder):
        yield f"{run.folder} also holds unfinished training."
    if None in storage.written_files(run).values():
        yield (
            f"{run.folder} has no hashes of its tree, flags, figures and curves, since the first release "
            "recorded none. Those were only checked for being whole."
        )
