"""Compiles the default runs' large programs for an RTX 3090, on a machine that need not have one.

It needs JAX's CUDA plugin: pip install ".[cuda]". It shows nothing of a program's speed or results.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from itertools import groupby, product
from pathlib import Path
from typing import Any, NamedTuple

import captured_programs
import described_card
import jax

from treeheap_experiments.output import terminal
from treeheap_experiments.process import runtime
from treeheap_jax import experiments
from treeheap_jax.codec.arms import ARMS
from treeheap_jax.devices import configure_devices
from treeheap_jax.text import Source, read_texts

MODES = "normal", "deterministic"
_GROUP = tuple(range(8))
_SHAPED_BY_RESULTS = "posterior", "pyramid"  # These really run. See `captured_programs.capture`.


class Run(NamedTuple):
    function: Callable[..., Any]
    config: Callable[..., Any]
    trains: bool = False  # It runs for one epoch.


RUNS = {
    "posterior": Run(experiments.run_posterior, experiments.PosteriorConfig),
    "pyramid": Run(experiments.run_pyramid, experiments.PyramidConfig),
    "calibration": Run(experiments.run_calibration, experiments.CalibrationConfig),
    **{
        arm: Run(experiments.run_codec, partial(experiments.CodecConfig, arms=[arm], dims=[16]), True)
        for arm in ARMS
    },
    **{
        f"{model}_{task}": Run(
            experiments.run_sentence, partial(experiments.SentenceConfig, models=[model], task=task), True
        )
        for model, task in product(("tree", "transformer"), ("gap", "next"))
    },
    **{
        f"{model}_translator": Run(
            experiments.run_translation, partial(experiments.TranslationConfig, models=[model]), True
        )
        for model in ("tree", "transformer")
    },
}


def measure(name: str, mode: str, options: argparse.Namespace) -> Iterator[dict[str, Any]]:
    """A row for each function with a large program or a float scatter. Call it in a fresh process."""
    configure_devices(deterministic=mode == "deterministic")
    if options.cache_dir:
        runtime.use_compile_cache(options.cache_dir)  # Only what runs on the CPU is cached.
    run, settings = RUNS[name], dict[str, Any]()
    if run.trains:
        settings = {"epochs": 1, "seeds": _GROUP if name in ARMS else _GROUP[: options.seeds]}
    with tempfile.TemporaryDirectory() as folder:
        if name.endswith("_translator"):
            settings |= {
                "corpus": options.pairs or _stand_in_pairs(Path(folder)),
                "pair": options.pair.split(","),
            }
        config, execution = run.config(**settings), experiments.Execution(cache_dir=options.cache_dir)
        dry = name not in _SHAPED_BY_RESULTS
        programs = captured_programs.capture(partial(run.function, config, execution), dry)

    programs.sort(key=lambda program: program.name)
    for function, group in groupby(programs, lambda program: program.name):
        shapes = list(group)
        if not any(shape.is_large or shape.float_scatters for shape in shapes):
            continue
        chosen = shapes if options.all_shapes else _telling_shapes(shapes)
        print(f"Compiling {function}", file=sys.stderr, flush=True)
        compiled = [described_card.compile_module(shape.stablehlo) for shape in chosen]
        yield {
            "run": name,
            "mode": mode,
            "program": function,
            "shapes": len(shapes),
            "compiled": len(chosen),
            "CPU s": max(one.cpu_seconds for one in compiled),
            "peak GB": max(one.peak_bytes for one in compiled) / 1e9,
            "kernels": max(one.kernels for one in compiled),
            "float scatters": max(one.float_scatters for one in compiled),
        }


def _telling_shapes(shapes: list[captured_programs.Program]) -> list[captured_programs.Program]:
    """The shape with the largest array, and that with the most float scatters before XLA has seen it."""
    by_work = max(shapes, key=lambda shape: shape.largest_array)
    by_scatters = max(shapes, key=lambda shape: shape.float_scatters)
    return [by_work, by_scatters] if by_scatters.float_scatters > by_work.float_scatters else [by_work]


def _stand_in_pairs(folder: Path) -> Path:
    """No pairs are bundled. Each line of the default corpus is paired with itself."""
    path = folder / "pairs.tsv"
    path.write_text("".join(f"{line}\t{line}\n" for line in read_texts(Source(max_lines=30_000))), "utf-8")
    return path


def problems(rows: list[dict[str, Any]]) -> Iterator[str]:
    for row in rows:
        where = f"{row['program']} of {row['run']}, in {row['mode']} mode,"
        if row["peak GB"] * 1e9 > described_card.MEMORY_BYTES:
            yield f"{where} needs {row['peak GB']:.1f} GB."
        if row["mode"] == "deterministic" and row["float scatters"]:
            yield f"{where} has {row['float scatters']} float scatter(s)."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", default=",".join(RUNS), help="default: %(default)s")
    parser.add_argument("--modes", default=",".join(MODES), help="default: %(default)s")
    parser.add_argument("--all_shapes", action="store_true", help="not only each function's largest")
    parser.add_argument("--seeds", type=int, default=1, choices=range(1, 9), help="of a sentence network")
    parser.add_argument("--pairs", help="the translators' corpus; the default lines, doubled, if absent")
    parser.add_argument("--pair", default="1,2", help="its columns or suffixes")
    parser.add_argument("--cache_dir", default=experiments.Execution().cache_dir, help="as in the commands")
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    runs, modes = options.runs.split(","), options.modes.split(",")
    if not (set(runs) <= set(RUNS) and set(modes) <= set(MODES)):
        parser.error(f"choose runs from {', '.join(RUNS)}, and modes from {', '.join(MODES)}")
    if options.worker:
        print(json.dumps(list(measure(runs[0], modes[0], options))))
        return
    if not described_card.has_plugin():
        parser.error('JAX\'s CUDA plugin is missing. Install it: pip install ".[cuda]"')

    found: list[str] = []
    for name, mode in product(runs, modes):  # XLA reads its flags once, so each gets a process.
        command = [sys.executable, *sys.argv, f"--runs={name}", f"--modes={mode}", "--worker"]
        one_cpu = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "1"}
        done = subprocess.run(command, env=one_cpu, stdout=subprocess.PIPE, text=True)
        if done.returncode:
            found.append(f"{name} failed in {mode} mode.")
            continue
        rows = json.loads(done.stdout.splitlines()[-1])
        terminal.print_table(f"{name} for an RTX 3090, with jax {jax.__version__}", rows)
        sys.stdout.flush()
        found += problems(rows)
    sys.exit("\n".join(found) or None)


if __name__ == "__main__":
    main()
