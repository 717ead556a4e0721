"""Peak memory of `sentence` at two sizes of generated text: `python benchmarks/sentence_memory.py`.

Each run is the whole command from an empty cache, but takes only the first steps of its epoch. It trains only
a tree, since the n-gram rivals hold their counts in memory. That tree is tiny, so the corpus's share shows.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from growing_text import write_text

from treeheap_experiments.output import terminal
from treeheap_jax.sentence.base import TASKS

TINY_TREE = (
    "--models=tree",
    "--dim=8",
    "--heads=1",
    "--layers=1",
    "--candidates=32",
    "--epochs=1",
    "--embedding=free",
)
# The whole epoch is still shuffled and cut into batches.
WITH_FEW_STEPS = """
from treeheap_experiments.__main__ import main
from treeheap_jax import allocator
allocator.use_one_heap()
from treeheap_jax.sentence.batches import LineBatches
planned = LineBatches.steps_per_epoch.fget
LineBatches.steps_per_epoch = property(lambda self: min(planned(self), {steps}))
main()
"""


def measure(task: str, tokens: int, steps: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        write_text(Path(folder, "corpus.txt"), tokens)
        command = [sys.executable, "-c", WITH_FEW_STEPS.format(steps=steps), "sentence", f"--task={task}"]
        command += [*TINY_TREE, "--noaudits", "--corpus=corpus.txt", "--cache_dir=", "--workdir=run"]
        start = time.perf_counter()
        _, status, usage = os.wait4(subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL).pid, 0)
        seconds = time.perf_counter() - start
        if status:
            sys.exit(f"sentence failed on {tokens:,} tokens.")
        results = json.loads(Path(folder, "run/results.json").read_text("utf-8"))
    return {
        "tokens": results["data"]["tokens"],
        "scored": results["tables"]["runs"][0]["tokens"],
        "seconds": seconds,
        "peak GB": usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--task", choices=TASKS, default="gap")
    parser.add_argument("--tokens", type=int, nargs="+", default=[2_300_000, 23_000_000])
    parser.add_argument("--steps", type=int, default=100, help="the most steps of training")
    options = parser.parse_args()
    rows = [measure(options.task, tokens, options.steps) for tokens in options.tokens]
    rows = [row | {"ratio": row["peak GB"] / rows[0]["peak GB"]} for row in rows]
    terminal.print_table(f"sentence, {options.task}", rows)


if __name__ == "__main__":
    main()
