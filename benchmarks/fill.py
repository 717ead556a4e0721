"""The time of one `fill` on a loaded `chain`: `python benchmarks/fill.py`.

It needs a workdir with `chain`, such as the demo's. Each sentence is new to the process.
"""

import argparse
import statistics
import time

import numpy as np

import treeheap_jax
from treeheap_experiments.output import terminal
from treeheap_jax.text import Source, read_texts

TOP = 10


def sentences_with_gaps(count: int) -> list[str]:
    """Dev lines of the default corpus, each without its middle word."""
    lines = (line.split() for line in list(read_texts(Source()))[::10])
    plain = [words for words in lines if len(words) > 8 and words[len(words) // 2].isalpha()]
    chosen = (plain[at] for at in np.linspace(0, len(plain) - 1, count, dtype=int))
    return [" ".join([*words[: len(words) // 2], "____", *words[len(words) // 2 + 1 :]]) for words in chosen]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workdir", default="runs/demo")
    parser.add_argument("--rounds", type=int, default=41)
    options = parser.parse_args()
    model, times = treeheap_jax.load(options.workdir, "chain"), []
    for text in sentences_with_gaps(1 + options.rounds):
        start = time.perf_counter()
        model.fill(text, TOP)
        times.append(time.perf_counter() - start)
    first, *later = times
    rows = [
        {"query": "the first", "seconds": first},
        *(
            {"query": f"{name} of the others", "seconds": pick(later)}
            for name, pick in (("median", statistics.median), ("least", min), ("greatest", max))
        ),
    ]
    terminal.print_table("seconds for one gap", rows)


if __name__ == "__main__":
    main()
