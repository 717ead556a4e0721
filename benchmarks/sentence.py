"""The tree's speed and memory against the Transformer's, by line length: `python benchmarks/sentence.py`.

Both have the default sizes and random tokens. Each runs in a fresh process of its own, and they take turns.
"""

import argparse
import itertools
import multiprocessing
import resource
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, wait
from contextlib import ExitStack
from functools import cache
from typing import Any

import jax
import numpy as np

from treeheap_experiments.output import terminal
from treeheap_jax import devices, training
from treeheap_jax.experiments import SentenceConfig
from treeheap_jax.sentence.batches import ROWS
from treeheap_jax.sentence.light_keys import light_key
from treeheap_jax.sentence.loss import Candidates, Shared, line_loss
from treeheap_jax.sentence.trained import TrainedNetwork

MODELS = "tree", "transformer"
SYMBOLS = 16_001


@cache
def train(model: str, task: str, length: int) -> Callable[[], int]:
    """A function that takes one step of the real trainer, and gives its number of tokens."""
    config, odds = SentenceConfig(task=task, epochs=10_000), 1 / np.arange(1, SYMBOLS + 1)
    shape = ROWS, max(config.batch_size // (ROWS * length), 1), length
    tokens = np.random.default_rng(0).choice(SYMBOLS, shape, p=odds / odds.sum()).astype(np.int32)
    network = config.network_of(model, SYMBOLS, np.array([length]))
    trainer = training.Trainer(network, line_loss, config.recipe, steps_per_epoch=1, keys=light_key)
    steps = trainer.run(
        trainer.init([0], *network.example()),
        lambda seed, step: itertools.repeat((tokens, np.ones(shape, bool))),
        Shared(Candidates.for_counts((1e5 * odds).astype(int), config.candidates), np.array(0, np.int32)),
    )
    return lambda: tokens.size * next(steps)[1].size


@cache
def generate(model: str, task: str, length: int) -> Callable[[], int]:
    """A function that writes one whole line, with the likeliest of all tokens at each step."""
    network = SentenceConfig(task=task).network_of(model, SYMBOLS, np.array([length]))
    trained = TrainedNetwork(
        network, jax.jit(network.init)(jax.random.key(0), *network.example()), SYMBOLS, 0
    )

    def write() -> int:
        take, symbol = trained.decoder(1, length), np.zeros(1, np.int32)
        for _ in range(length):
            symbol = take(symbol).argmax(1).astype(np.int32)
        return length

    return write


def tokens_per_second(work: Callable[..., Callable[[], int]], *arguments: Any) -> float:
    once, start, tokens = work(*arguments), time.perf_counter(), 0
    while time.perf_counter() - start < 1:
        tokens += once()
    return tokens / (time.perf_counter() - start)


def peak_gb() -> float:
    """A GPU's own peak, or that of the process."""
    if on_device := jax.local_devices()[0].memory_stats():
        return on_device["peak_bytes_in_use"] / 1e9
    return (
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    )


def measure(
    work: Callable[..., Any], task: str, length: int, rounds: int, models: Sequence[str] = MODELS
) -> dict[str, Any]:
    """Returns each model's median speed and peak memory, and how many times as fast the first model is."""
    speeds: dict[str, list[float]] = {model: [] for model in models}
    with ExitStack() as stack:
        fresh = 1, multiprocessing.get_context("spawn"), devices.configure_devices
        process = {model: stack.enter_context(ProcessPoolExecutor(*fresh)) for model in models}
        wait([process[model].submit(tokens_per_second, work, model, task, length) for model in models])
        for turn in range(rounds):  # All have compiled by now.
            for model in models[:: (-1) ** turn]:
                speeds[model].append(
                    process[model].submit(tokens_per_second, work, model, task, length).result()
                )
        peaks = {f"{model} GB": process[model].submit(peak_gb).result() for model in models}
    row: dict[str, Any] = {"length": length} | {model: round(np.median(speeds[model])) for model in models}
    for rival in models[1:]:
        least, ratio, most = np.quantile(np.divide(speeds[models[0]], speeds[rival]), [0, 0.5, 1])
        row[f"ratio to {rival}"] = f"{ratio:.2f} ({least:.2f} to {most:.2f})"
    return row | peaks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--lengths", type=int, nargs="+", default=[32, 128, 512, 4_096, 8_192])
    chosen = parser.parse_args()
    for work, task in ((train, "gap"), (train, "next"), (generate, "next")):
        rows = [measure(work, task, length, chosen.rounds) for length in chosen.lengths]
        terminal.print_table(f"{work.__name__}, {task}: tokens a second, and peak memory", rows)


if __name__ == "__main__":
    main()
