"""`gpu_check`: does everything hold on this machine's GPU? Each step is a fresh process."""

import json
import logging
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from treeheap_jax.errors import InputError, IntegrityError
from treeheap_jax.experiments.config import Config
from treeheap_jax.settings import setting, with_default
from treeheap_jax.storage.replacing import set_aside
from treeheap_jax.storage.results import Record, Row, read_results
from treeheap_jax.storage.runs import has_saved_training
from treeheap_jax.storage.workdir import workdir_path

from .. import flags
from ..output import terminal
from ..process import signals
from ..running import Destination

_BENCHMARKS = Path(__file__).resolve().parents[2] / "benchmarks" / "peers.py"
_TREEHEAP = "-m", __name__.partition(".")[0]
_POLL_SECONDS = 0.05
_log = logging.getLogger(__name__)

_CODEC = "codec", "--dims=16", "--seeds=1,2,3,4,5,6,7,8", "--seed_group=8"
_SENTENCE = "sentence", "--models=tree,transformer", "--epochs=3", "--noaudits", "--events=2000"
_LITTLE_TEXT = "--max_lines=4000", "--pieces=2000", "--target_vocab=512"

# The command line of each run, by the name of its folder.
FULL = {
    "numerics": ("numerics",),
    "codec": (*_CODEC, "--arms=evidence_fold,addressed", "--epochs=20"),
    "readers": ("calibration", "--events=5000"),
    "gap": (*_SENTENCE, "--max_lines=10000", "--max_tokens=30"),
    "next": (*_SENTENCE, "--max_lines=10000", "--max_tokens=30", "--task=next"),
}
QUICK = {
    "codec": (*_CODEC, *_LITTLE_TEXT, "--context_vocab=256", "--arms=evidence_fold", "--epochs=20"),
    "readers": (
        *("calibration", *_LITTLE_TEXT, "--context_vocab=256", "--events=1000", "--contexts=4", "--depth=2"),
        *("--readers=backoff,kneser_ney,chain", "--orders=3", "--chain_controls=none", "--controls=1"),
    ),
    "gap": (
        *(*_SENTENCE, *_LITTLE_TEXT, "--context_vocab=256", "--max_tokens=14"),
        *("--layers=1", "--transformer_layers=1"),
    ),
}


@dataclass(frozen=True, kw_only=True)
class GpuCheckConfig(Destination):
    benchmarks: bool = setting(bool, True, "Run the benchmarks too. They need a clone.")
    quick: bool = setting(bool, False, "Only small runs, meant for five minutes, and no benchmarks.")
    jobs: int = setting(int, 1, "How many steps run at once. Each takes a core and up to 5 GB.", low=1)
    corpus: Sequence[str | Path] | str | Path = with_default(Config, "corpus", ())
    column: str | int | None = with_default(Config, "column", None)


def define_flags(values: flags.Values) -> None:
    flags.define(values, GpuCheckConfig, workdir="runs/gpu_check")


def main(values: flags.Values) -> None:
    config = flags.build(values, GpuCheckConfig)
    card = device_name("cuda")
    with_benchmarks = config.benchmarks and not config.quick
    if with_benchmarks and not _BENCHMARKS.exists():
        raise InputError("The benchmarks are not part of a wheel. Use a clone, or pass --nobenchmarks.")
    root = workdir_path(config.workdir)
    shared = {"overwrite": config.overwrite, "corpus": config.corpus, "column": config.column}
    arguments = flags.flagfile(shared | {"plugins": values.plugins or None}).splitlines()

    rows: list[Row] = []
    summary = {"format": 1, "device": card, "quick": config.quick, "finished": False, "steps": rows}
    _write_summary(root / "gpu_check.json", summary)
    for row in run_steps(root, "cuda", arguments, [] if with_benchmarks else None, config.quick, config.jobs):
        rows.append(row)
        _log.info("%s: %s", row["step"], "passed" if row["passed"] else "did not pass")
        _write_summary(root / "gpu_check.json", summary)
    _write_summary(root / "gpu_check.json", summary | {"finished": True})
    terminal.print_table(f"checks on {card}", rows)
    if failed := [row["step"] for row in rows if row["required"] and not row["passed"]]:
        raise IntegrityError(f"Failed on {card}: {'; '.join(failed)}.")


def _write_summary(path: Path, summary: Record) -> None:
    """Only an earlier summary is replaced, and a kill leaves a whole one."""
    if path.exists() and not path.read_bytes().startswith(b'{\n "format": 1,\n "device": '):
        set_aside(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.draft")
    draft.write_text(json.dumps(summary, indent=1))
    draft.replace(path)


def device_name(platform: str) -> str:
    """If JAX cannot start there, the error has its own words, which name a driver's fault."""
    probe = [sys.executable, "-c", "import jax; print(jax.devices()[0].device_kind)"]
    done = subprocess.run(probe, env=os.environ | {"JAX_PLATFORMS": platform}, capture_output=True, text=True)
    if not done.returncode:
        return done.stdout.strip()
    said = [line for line in done.stderr.splitlines() if line and not line.startswith((" ", "Traceback"))]
    raise IntegrityError(
        "JAX finds no CUDA GPU, so nothing was checked. It needs an NVIDIA driver, and in a clone "
        '`pip install ".[cuda]"`. '
        f"JAX said: {' '.join(dict.fromkeys(said)) or f'nothing, with status {done.returncode}'}"
    )


def run_steps(
    root: Path,
    platform: str,
    arguments: Sequence[str],
    benchmark_arguments: Sequence[str] | None,
    quick: bool = False,
    jobs: int = 1,
) -> Iterator[Row]:
    """`arguments` go to every experiment, after its own. JAX may use `platform` and no other."""
    runs = QUICK if quick else FULL
    steps = _Steps(root / "quick" if quick else root, platform, runs, arguments)
    repeated = ["codec"] if quick else ["codec", "gap"]
    training = [partial(steps.run, "numerics", "numerics", "default")] if "numerics" in runs else []
    training += [
        partial(steps.run, f"{name}, deterministic", name, "deterministic", "--deterministic")
        for name in runs
        if name != "numerics"
    ]
    training += [
        partial(steps.stop_and_resume, f"{name}, deterministic, stopped and resumed", name, "resumed")
        for name in repeated
    ]
    reloading = [
        partial(steps.verify, "bitwise verify in a fresh process", platform, "deterministic", "--bitwise"),
        partial(steps.verify, "the CPU reloads the device's checkpoints", "cpu", "deterministic"),
    ]
    if not quick:
        training += [partial(steps.run, f"{name}, in the default mode", name, "default") for name in repeated]
        training += [
            partial(steps.run, "codec again, in the default mode", "codec", "again"),
            partial(steps.run, "codec on the CPU", "codec", "on_cpu", "--seeds=1", "--epochs=2", on="cpu"),
        ]
        reloading += [partial(steps.verify, "the device reloads the CPU's checkpoints", platform, "on_cpu")]

    yield from _side_by_side(training, jobs)
    yield from _side_by_side(reloading, jobs)
    for name in repeated:
        yield steps.same_bytes(f"{name}: resuming gives equal bytes", name, "deterministic", "resumed", True)
    if not quick:
        yield steps.same_bytes("two equal runs give equal bytes", "codec", "default", "again", False)
    if not quick and jobs == 1:  # Runs that share the card say nothing of speed.
        for name in repeated:
            yield from steps.cost_of_determinism(name)
    if benchmark_arguments is not None:
        yield steps.benchmarks(benchmark_arguments)


def _side_by_side(steps: Sequence[Callable[[], Row]], jobs: int) -> Iterator[Row]:
    """The rows of up to `jobs` steps at a time, each as soon as its step has ended."""
    if jobs == 1:
        yield from (step() for step in steps)
        return
    with ThreadPoolExecutor(jobs) as pool:
        yield from (done.result() for done in as_completed([pool.submit(step) for step in steps]))


@dataclass(frozen=True)
class _Steps:
    """Each method gives a row of the summary. A run's workdir is `root/folder/name`."""

    root: Path
    platform: str
    runs: Mapping[str, Sequence[str]]
    arguments: Sequence[str]

    def run(self, step: str, name: str, folder: str, *own: str, on: str | None = None) -> Row:
        return _in_a_process(step, on or self.platform, self._command(name, folder, *own))

    def verify(self, step: str, on: str, folder: str, *own: str) -> Row:
        plugins = [argument for argument in self.arguments if argument.startswith("--plugins=")]
        return _in_a_process(
            step, on, [*_TREEHEAP, "verify", f"--workdir={self.root / folder}", *plugins, *own]
        )

    def stop_and_resume(self, step: str, name: str, folder: str) -> Row:
        command, workdir = self._command(name, folder, "--deterministic"), self.root / folder / name
        _log.info("%s", step)
        with _start(self.platform, [*command, "--checkpoint_seconds=0"]) as first:
            while first.poll() is None and not has_saved_training(workdir):
                time.sleep(_POLL_SECONDS)
            first.terminate()
        if not has_saved_training(workdir):
            return _row(step, self.platform, False, note="it ended without saved training")
        return _in_a_process(step, self.platform, command)

    def same_bytes(self, step: str, name: str, first: str, second: str, required: bool) -> Row:
        one, other = self._results(name, first), self._results(name, second)
        equal = one is not None and other is not None and one["checkpoints"] == other["checkpoints"]
        return _row(step, self.platform, equal, required)

    def cost_of_determinism(self, name: str) -> Iterator[Row]:
        """A finding, from one run in each mode."""
        slow, usual = self._results(name, "deterministic"), self._results(name, "default")
        if slow is not None and usual is not None:
            for what, seconds in _training_seconds(slow).items():
                note = f"{seconds / _training_seconds(usual)[what]:.2f} times as long"
                yield _row(f"deterministic mode's cost: {what}", self.platform, True, False, note=note)

    def benchmarks(self, own: Sequence[str]) -> Row:
        corpus = [argument for argument in self.arguments if argument.startswith(("--corpus=", "--column="))]
        command = [str(_BENCHMARKS), *corpus, *own]
        if find_spec("torch") and find_spec("sklearn"):
            return _in_a_process("benchmarks", self.platform, command)
        row = _in_a_process("benchmarks", self.platform, [*command, "--stages=counting,bootstrap"])
        return row | {"note": row["note"] or "only against SciPy and NumPy: the extra `peers` is missing"}

    def _command(self, name: str, folder: str, *own: str) -> list[str]:
        """Without a cache each process compiles anew, which is what most often changes a GPU's bytes."""
        workdir = f"--workdir={self.root / folder / name}"
        return [*_TREEHEAP, *self.runs[name], "--cache_dir=", *own, *self.arguments, workdir]

    def _results(self, name: str, folder: str) -> Record | None:
        try:
            return read_results(self.root / folder / name)
        except InputError:  # Its own step has failed.
            return None


def _training_seconds(results: Record) -> dict[str, float]:
    """A codec's whole training, and a sentence network's time for a token in its median epoch."""
    if results["experiment"] == "sentence":
        rows = results["tables"]["runs"]
        return {f"a step of {row['model']}": 1 / row["tokens_per_second"] for row in rows}
    stages = results["seconds"].items()
    return {f"{name.split()[0]}, compiling included": own for name, own in stages if " seed " in name}


def _start(on: str, command: Sequence[str]) -> subprocess.Popen[bytes]:
    process = subprocess.Popen([sys.executable, *command], env=os.environ | {"JAX_PLATFORMS": on})
    signals.before_exit.append(process.terminate)  # It does nothing once the step has ended.
    return process


def _in_a_process(step: str, on: str, command: Sequence[str]) -> Row:
    _log.info("%s", step)
    start = time.perf_counter()
    status = _start(on, command).wait()
    note = f"exit status {status}" if status else None
    return _row(step, on, not status, seconds=time.perf_counter() - start, note=note)


def _row(
    step: str,
    on: str,
    passed: bool,
    required: bool = True,
    seconds: float | None = None,
    note: str | None = None,
) -> Row:
    return {"step": step, "on": on, "required": required, "passed": passed, "seconds": seconds, "note": note}
