"""`gpu_check`: does everything hold on this machine's GPU? Each step is a fresh process."""

import json
import logging
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from absl import flags as absl_flags

from treeheap_jax.errors import InputError, IntegrityError

from . import flags, terminal
from .flags import Config
from .results import Row, read_results
from .workdir import workdir_path

_BENCHMARKS = Path(__file__).resolve().parents[1] / "benchmarks" / "peers.py"
_TREEHEAP = ("-m", "treeheap_experiments")
_SHORT_CODEC = ("--arms=evidence_fold,addressed", "--dims=16", "--seeds=1,2", "--epochs=5")
_log = logging.getLogger(__name__)


def define_flags(values: Config) -> None:
    absl_flags.DEFINE_string("workdir", "runs/gpu_check", "The folder for the steps' runs.", values)
    flags.define_switch(values, "overwrite", "Replace different runs in the workdir.")
    absl_flags.DEFINE_bool("benchmarks", True, "Run the benchmarks too. They need a clone.", values)


def main(config: Config) -> None:
    card = device_name("cuda")
    if card is None:
        raise IntegrityError(
            "JAX finds no CUDA GPU, so nothing was checked. "
            'It needs an NVIDIA driver and `pip install ".[cuda]"` in a clone.'
        )
    if config.benchmarks and not _BENCHMARKS.exists():
        raise InputError("The benchmarks are not part of a wheel. Use a clone, or pass --nobenchmarks.")
    root = workdir_path(config.workdir)
    rows = list(
        run_steps(root, "cuda", ["--overwrite"] * config.overwrite, [] if config.benchmarks else None)
    )
    (root / "gpu_check.json").write_text(json.dumps({"format": 1, "device": card, "steps": rows}, indent=1))
    terminal.print_table(f"checks on {card}", rows)
    if failed := [row["step"] for row in rows if row["required"] and not row["passed"]]:
        raise IntegrityError(f"Failed on {card}: {'; '.join(failed)}.")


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
        done = subprocess.run([sys.executable, *command], env=os.environ | {"JAX_PLATFORMS": on})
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
