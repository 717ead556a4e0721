"""`gpu_check`: does everything hold on this machine's GPU? Each step is a fresh process."""

import json
import logging
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from treeheap_jax.errors import InputError, IntegrityError
from treeheap_jax.settings import setting
from treeheap_jax.storage.replacing import set_aside
from treeheap_jax.storage.results import Row, read_results
from treeheap_jax.storage.workdir import workdir_path

from .. import flags
from ..experiment import Destination
from ..output import terminal
from ..process import signals

_BENCHMARKS = Path(__file__).resolve().parents[2] / "benchmarks" / "peers.py"
_TREEHEAP = ("-m", "treeheap_experiments")
_SHORT_CODEC = ("--arms=evidence_fold,addressed", "--dims=16", "--seeds=1,2", "--epochs=5")
_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class GpuCheckConfig(Destination):
    benchmarks: bool = setting(bool, True, "Run the benchmarks too. They need a clone.")


def define_flags(values: flags.Values) -> None:
    flags.define(values, GpuCheckConfig, workdir="runs/gpu_check")


def main(values: flags.Values) -> None:
    config = flags.build(values, GpuCheckConfig)
    card = device_name("cuda")
    if card is None:
        raise IntegrityError(
            "JAX finds no CUDA GPU, so nothing was checked. "
            'It needs an NVIDIA driver and `pip install ".[cuda]"` in a clone.'
        )
    if config.benchmarks and not _BENCHMARKS.exists():
        raise InputError("The benchmarks are not part of a wheel. Use a clone, or pass --nobenchmarks.")
    root = workdir_path(config.workdir)
    arguments = flags.flagfile(
        {"overwrite": config.overwrite, "plugins": values.plugins or None}
    ).splitlines()
    rows = list(run_steps(root, "cuda", arguments, [] if config.benchmarks else None))
    _write_summary(root / "gpu_check.json", card, rows)
    terminal.print_table(f"checks on {card}", rows)
    if failed := [row["step"] for row in rows if row["required"] and not row["passed"]]:
        raise IntegrityError(f"Failed on {card}: {'; '.join(failed)}.")


def _write_summary(path: Path, card: str, rows: list[Row]) -> None:
    """Only an earlier summary is replaced."""
    if path.exists() and not path.read_bytes().startswith(b'{\n "format": 1,\n "device": '):
        set_aside(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"format": 1, "device": card, "steps": rows}, indent=1))


def device_name(platform: str) -> str | None:
    probe = [sys.executable, "-c", "import jax; print(jax.devices()[0].device_kind)"]
    done = subprocess.run(probe, env=os.environ | {"JAX_PLATFORMS": platform}, capture_output=True, text=True)
    return None if done.returncode else done.stdout.strip()


def run_steps(
    root: Path, platform: str, arguments: Sequence[str], benchmark_arguments: Sequence[str] | None
) -> Iterator[Row]:
    """`arguments` go to every experiment, after its own. JAX may use `platform` and no other."""

    def step(name: str, on: str, *command: str) -> Row:
        _log.info("%s", name)
        start = time.perf_counter()
        with subprocess.Popen([sys.executable, *command], env=os.environ | {"JAX_PLATFORMS": on}) as done:
            signals.before_exit.append(done.terminate)  # It does nothing once the step has ended.
        seconds = time.perf_counter() - start
        return {"step": name, "required": True, "passed": not done.returncode, "seconds": seconds}

    def experiment(name: str, on: str, folder: str, *command: str) -> Row:
        return step(name, on, *_TREEHEAP, *command, *arguments, f"--workdir={root / folder}")

    def verify(name: str, on: str, folder: str, *options: str) -> Row:
        return step(name, on, *_TREEHEAP, "verify", f"--workdir={root / folder}", *options)

    yield experiment("numerics", platform, "numerics", "numerics")
    yield (first := experiment("a short codec", platform, "first", "codec", *_SHORT_CODEC))
    yield verify("bitwise verify in a fresh process", platform, "first", "--bitwise")
    yield verify("the CPU reloads the device's checkpoints", "cpu", "first")
    yield experiment("the same codec on the CPU", "cpu", "cpu", "codec", *_SHORT_CODEC)
    yield verify("the device reloads the CPU's checkpoints", platform, "cpu")
    # Compiled anew, since a GPU's autotuning is what most often changes the bytes.
    second = experiment("the same codec again", platform, "second", "codec", *_SHORT_CODEC, "--cache_dir=")
    yield second
    equal = first["passed"] and second["passed"] and _hashes(root / "first") == _hashes(root / "second")
    yield {"step": "two equal runs give equal bytes", "required": False, "passed": equal, "seconds": None}
    if benchmark_arguments is not None:
        yield step("benchmarks", platform, str(_BENCHMARKS), *benchmark_arguments)


def _hashes(folder: Path) -> dict[str, str]:
    return read_results(folder)["checkpoints"]
