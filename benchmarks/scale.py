"""Time and peak memory of whole commands as the corpus grows: `python benchmarks/scale.py`.

The corpora are the default one, repeated with its lines shuffled. Every run starts with an empty cache,
so it trains its tokenizer and compiles. Small and large runs take turns.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any

from treeheap_experiments.output import terminal
from treeheap_jax.text import Source, read_texts


def measure(command: list[str], texts: list[str], lines: int) -> dict[str, Any]:
    draw = random.Random(0)
    shuffled = chain.from_iterable(draw.sample(copy, len(copy)) for copy in repeat(texts))
    with tempfile.TemporaryDirectory() as folder:
        with Path(folder, "corpus.txt").open("w", encoding="utf-8") as stream:
            stream.writelines(f"{text}\n" for text in islice(shuffled, lines))
        arguments = [
            sys.executable,
            "-m",
            "treeheap_experiments",
            *command,
            "--corpus=corpus.txt",
            "--cache_dir=",
        ]
        start = time.perf_counter()
        _, status, usage = os.wait4(subprocess.Popen(arguments, cwd=folder, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        sys.exit(f"{command[0]} failed on {lines:,} lines.")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    return {"command": command[0], "lines": lines, "seconds": time.perf_counter() - start, "peak GB": peak}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=2)
    rounds, texts, rows, ratios = parser.parse_args().rounds, list(read_texts(Source())), [], []
    for _ in range(rounds):
        small, large = (measure(["posterior"], texts, times * len(texts)) for times in (1, 10))
        rows += [small, large]
        ratios.append({key: large[key] / small[key] for key in ("seconds", "peak GB")})
    for command in (["posterior"], ["codec", "--arms=evidence_fold", "--dims=16"]):
        rows.append(measure(command, texts, 1_000_000))
    terminal.print_table("whole commands", rows)
    terminal.print_table("posterior at ten times the corpus, as a ratio in each round", ratios)


if __name__ == "__main__":
    main()
