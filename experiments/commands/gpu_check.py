"""`gpu_check`: does everything hold on this machine's GPU? Each step is a fresh process."""

import json
import logging
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from treeheap_jax.errors import InputError, IntegrityError
from treeheap_jax.experiments.config import Config
from treeheap_jax.settings import setting, with_default
from treeheap_jax.storage.replacing import drafts_of, set_aside
from treeheap_jax.storage.results import Record, Row, read_results
from treeheap_jax.storage.runs import PARTIAL, has_saved_steps
from treeheap_jax.storage.workdir import workdir_path

from .. import flags
from ..output import terminal
from ..process import signals
from ..running import Destination

_BENCHMARKS = Path(__file__).resolve().parents[2] / "benchmarks" / "peers.py"
_TREEHEAP = "-m", __name__.partition(".")[0]
_POLL_SECONDS = 0.05
_FINDING = {"required": False}  # Such a row cannot fail the check.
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
    _write_summary(root, summary)
    for row in Check(root, "cuda", arguments, config.quick, config.jobs).rows(with_benchmarks):
        rows.append(row)
        _log.info("%s: %s", row["step"], "passed" if row["passed"] else "did not pass")
        _write_summary(root, summary)
    _write_summary(root, summary | {"finished": True})
    terminal.print_table(f"checks on {card}", rows)
    if failed := [row["step"] for row in rows if row["required"] and not row["passed"]]:
        raise IntegrityError(f"Failed on {card}: {'; '.join(failed)}.")


def _write_summary(root: Path, summary: Record) -> None:
    """Writes gpu_check.json. It replaces only an earlier summary, and a kill leaves a whole one."""
    path = root / "gpu_check.json"
    if path.exists() and not path.read_bytes().startswith(b'{\n "format": 1,\n "device": '):
        set_aside(path)
    with drafts_of(path) as (draft,):
        draft.write_text(json.dumps(summary, indent=1))


def device_name(platform: str) -> str:
    """Returns the card's name. If JAX cannot start, the error quotes it, which names a driver's fault."""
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


class Check:
    """Runs the steps, each of which gives a row of the summary. A run's workdir is `root/folder/name`.

    `arguments` go to every experiment, after its own. JAX may use `platform` and no other.
    """

    def __init__(self, root: Path, platform: str, arguments: Sequence[str], quick: bool, jobs: int) -> None:
        self.root, self.runs = (root / "quick", QUICK) if quick else (root, FULL)
        self.platform, self.arguments, self.quick, self.jobs = platform, arguments, quick, jobs
        self.repeated = ["codec"] if quick else ["codec", "gap"]

    def rows(self, with_benchmarks: bool) -> Iterator[Row]:
        for steps in (self._training(), self._reloading()):
            if self.jobs == 1:
                yield from (step() for step in steps)
                continue
            with ThreadPoolExecutor(self.jobs) as pool:
                yield from (done.result() for done in as_completed(map(pool.submit, steps)))
        for name in self.repeated:
            yield self._same_bytes(f"{name}: resuming gives equal bytes", name, "deterministic", "resumed")
        if not self.quick:
            yield self._same_bytes("two equal runs give equal bytes", "codec", "default", "again") | _FINDING
        if not self.quick and self.jobs == 1:  # Runs that share the card say nothing of speed.
            yield from self._costs_of_determinism()
        if with_benchmarks:
            yield self._benchmarks()

    def _training(self) -> Iterator[Callable[[], Row]]:
        for name in self.runs:
            if name == "numerics":
                yield partial(self._run, name, name, "default")
            else:
                yield partial(self._run, f"{name}, deterministic", name, "deterministic", "--deterministic")
        yield from (partial(self._stop_and_resume, name) for name in self.repeated)
        if not self.quick:
            for name in self.repeated:
                yield partial(self._run, f"{name}, in the default mode", name, "default")
            yield partial(self._run, "codec again, in the default mode", "codec", "again")
            yield partial(self._run, "codec on the CPU", "codec", "on_cpu", "--seeds=1", "--epochs=2")

    def _reloading(self) -> Iterator[Callable[[], Row]]:
        def verify(step: str, on: str, folder: str, *more: str) -> Callable[[], Row]:
            command = "verify", f"--workdir={self.root / folder}", *self._given("--plugins="), *more
            return partial(_in_a_process, step, on, [*_TREEHEAP, *command])

        yield verify("bitwise verify in a fresh process", self.platform, "deterministic", "--bitwise")
        yield verify("the CPU reloads the device's checkpoints", "cpu", "deterministic")
        if not self.quick:
            yield verify("the device reloads the CPU's checkpoints", self.platform, "on_cpu")

    def _run(self, step: str, name: str, folder: str, *more: str) -> Row:
        on = "cpu" if folder == "on_cpu" else self.platform
        return _in_a_process(step, on, self._command(name, folder, *more))

    def _stop_and_resume(self, name: str) -> Row:
        step = f"{name}, deterministic, stopped and resumed"
        saves = self.root / "resumed" / name / PARTIAL / "resume"  # A stored baseline is no saved step.
        command = self._command(name, "resumed", "--deterministic")
        with _start(step, self.platform, [*command, "--checkpoint_seconds=0"]) as first:
            while first.poll() is None and not has_saved_steps(saves):
                time.sleep(_POLL_SECONDS)
            first.terminate()
        if not has_saved_steps(saves):
            return _row(step, self.platform, False, "it ended without saved training")
        return _in_a_process(step, self.platform, command)

    def _same_bytes(self, step: str, name: str, *folders: str) -> Row:
        pair = self._results(name, *folders)
        return _row(step, self.platform, bool(pair) and pair[0]["checkpoints"] == pair[1]["checkpoints"])

    def _costs_of_determinism(self) -> Iterator[Row]:
        """Yields findings, from one run in each mode."""
        for pair in filter(None, (self._results(name, "deterministic", "default") for name in self.repeated)):
            slow, usual = map(_training_seconds, pair)
            for what in slow:
                note = f"{slow[what] / usual[what]:.2f} times as long"
                yield _row(f"deterministic mode's cost: {what}", self.platform, True, note) | _FINDING

    def _benchmarks(self) -> Row:
        command = [str(_BENCHMARKS), *self._given("--corpus=", "--column=")]
        if find_spec("torch") and find_spec("sklearn"):
            return _in_a_process("benchmarks", self.platform, command)
        row = _in_a_process("benchmarks", self.platform, [*command, "--stages=counting,bootstrap"])
        return row | {"note": row["note"] or "only against SciPy and NumPy: the extra `peers` is missing"}

    def _given(self, *starts: str) -> list[str]:
        return [argument for argument in self.arguments if argument.startswith(starts)]

    def _command(self, name: str, folder: str, *more: str) -> list[str]:
        """Returns a run's command. It has no cache, as compiling is what most often changes a GPU's bytes."""
        workdir = f"--workdir={self.root / folder / name}"
        return [*_TREEHEAP, *self.runs[name], "--cache_dir=", *more, *self.arguments, workdir]

    def _results(self, name: str, *folders: str) -> list[Record]:
        """Returns the run's results from each folder, or none at all if one of their steps has failed."""
        try:
            return [read_results(self.root / folder / name) for folder in folders]
        except InputError:
            return []


def _training_seconds(results: Record) -> dict[str, float]:
    """Returns a codec's training time, or a sentence network's time for a token in its median epoch."""
    if results["experiment"] == "sentence":
        rows = results["tables"]["runs"]
        return {f"a step of {row['model']}": 1 / row["tokens_per_second"] for row in rows}
    stages = results["seconds"].items()
    return {f"{name.split()[0]}, compiling included": seconds for name, seconds in stages if " seed " in name}


def _start(step: str, on: str, command: Sequence[str]) -> subprocess.Popen[bytes]:
    _log.info("%s", step)
    process = subprocess.Popen([sys.executable, *command], env=os.environ | {"JAX_PLATFORMS": on})
    signals.before_exit.append(process.terminate)  # It does nothing once the step has ended.
    return process


def _in_a_process(step: str, on: str, command: Sequence[str]) -> Row:
    start = time.perf_counter()
    status = _start(step, on, command).wait()
    row = _row(step, on, not status, f"exit status {status}" if status else None)
    return row | {"seconds": time.perf_counter() - start}


def _row(step: str, on: str, passed: bool, note: str | None = None) -> Row:
    return {"step": step, "on": on, "required": True, "passed": passed, "seconds": None, "note": note}
