"""The training speed of `scan`, the LSTM and the Transformer, by length: `python benchmarks/probe.py`.

They have `probe`'s default sizes, and a step has the same number of symbols at every length.
"""

import argparse
import dataclasses
import itertools
from collections.abc import Callable
from functools import cache

import numpy as np
from sentence import measure

from treeheap_experiments.output import terminal
from treeheap_jax import training
from treeheap_jax.experiments import ProbeConfig
from treeheap_jax.probes.classifier import Classifier, label_loss
from treeheap_jax.probes.tasks import TASKS
from treeheap_jax.sentence.batches import ROWS
from treeheap_jax.sentence.light_keys import light_key

MODELS = "scan", "lstm", "transformer"
SYMBOLS_PER_STEP = ROWS * 4_096


@cache
def train(model: str, task: str, length: int) -> Callable[[], int]:
    """Returns a function that takes one step of the real trainer, and gives its number of symbols."""
    config, definition = ProbeConfig(task=task), TASKS[task]
    rows = ROWS * max(SYMBOLS_PER_STEP // (ROWS * length), 1)
    drawn = definition.generate(np.random.default_rng(0), rows, length + 2)  # Two stand for the marks.
    tokens, labels = (field.reshape(ROWS, -1, length + 2).astype(np.int32) for field in drawn)
    network = config.network_of(model, len(definition.symbols) + 1, np.array([length]))
    classifier = Classifier.of(network, definition.labels, per_row=False, frozen=False)
    recipe = dataclasses.replace(config.recipe, epochs=10_000)
    trainer = training.Trainer(classifier, label_loss, recipe, steps_per_epoch=1, keys=light_key)
    batch = tokens, np.ones(tokens.shape, bool), labels
    state, smoothing = trainer.init([0], *network.example()), np.array(config.label_smoothing, np.float32)
    steps = trainer.run(state, lambda seed, step: itertools.repeat(batch), smoothing)
    return lambda: rows * length * next(steps)[1].size


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--lengths", type=int, nargs="+", default=[32, 128, 512, 4_096])
    chosen = parser.parse_args()
    rows = [measure(train, "s3", length, chosen.rounds, MODELS) for length in chosen.lengths]
    terminal.print_table("symbols a second, scan's ratios with their range, and peak memory", rows)


if __name__ == "__main__":
    main()
