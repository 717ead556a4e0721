"""Times each stage beside what a researcher would use instead: `python benchmarks/peers.py --help`.

All sides get the same real data, take turns within each round, and must agree in every round.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import stages

from treeheap_experiments.output import terminal
from treeheap_jax.devices import configure_devices
from treeheap_jax.text import Source, load_corpus

_REST_SECONDS = 0.2  # Lets the threads of the side that ran last go to sleep.


def race(stage: stages.Stage, rounds: int) -> Iterator[dict[str, Any]]:
    """One row for each peer. Round 0 compiles, and is shown apart."""
    sides = {"treeheap_jax": stage.ours} | stage.peers
    names, seconds = list(sides), np.zeros((rounds + 1, len(sides)))
    errors = np.zeros(len(sides))
    for turn in range(rounds + 1):
        outputs = {}
        for side in np.roll(range(len(sides)), turn):
            time.sleep(_REST_SECONDS)
            start = time.perf_counter()
            outputs[side] = sides[names[side]]()
            seconds[turn, side] = time.perf_counter() - start
        errors = np.maximum(errors, [abs(outputs[side] - outputs[0]).max() for side in range(len(sides))])
    typical = np.median(seconds[1:], 0)
    for side in range(1, len(sides)):
        ratios = seconds[1:, side] / seconds[1:, 0]
        yield {
            "stage": stage.name,
            "peer": names[side],
            "ours on": f"{jax.local_device_count()} × {jax.local_devices()[0].device_kind}",
            "peer on": stage.peer_devices.get(names[side], "cpu"),
            "ratio": f"{np.median(ratios):.2f}",
            "spread": f"{ratios.min():.2f}-{ratios.max():.2f}",
            "ours s": typical[0] / stage.repeats,
            "peer s": typical[side] / stage.repeats,
            "ours compile s": max(seconds[0, 0] - typical[0], 0.0),
            "peer compile s": max(seconds[0, side] - typical[side], 0.0),
            "difference": errors[side],
            "agree": bool(errors[side] <= stage.tolerance),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stages", default=",".join(stages.STAGES), help="default: %(default)s")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--corpus", help="a text file; the State of the Union addresses if absent")
    parser.add_argument("--column", help="the text's column, if the file is a table")
    parser.add_argument("--target_vocab", type=int, default=8192)
    parser.add_argument("--context_vocab", type=int, default=4096)
    options = parser.parse_args()
    if not set(options.stages.split(",")) <= set(stages.STAGES) or options.rounds < 1:
        parser.error(f"give at least one round, and stages from {', '.join(stages.STAGES)}")
    configure_devices()
    with tempfile.TemporaryDirectory() as folder:
        corpus = load_corpus(Source(options.corpus or (), options.column), folder).corpus
        data = stages.prepare(corpus, options.target_vocab, options.context_vocab)
        try:
            chosen = [stages.STAGES[name](data) for name in options.stages.split(",")]
        except ModuleNotFoundError as error:
            parser.error(f'{error.name} is missing. Install the peers: pip install ".[peers]"')
        rows = [row for stage in chosen for row in race(stage, options.rounds)]
    terminal.print_table(f"peer's time / ours, median of {options.rounds} round(s)", rows)
    if not all(row["agree"] for row in rows):
        sys.exit("A peer's result differs from ours.")


if __name__ == "__main__":
    main()
