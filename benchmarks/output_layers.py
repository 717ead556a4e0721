"""How fast the path output and the flat layer score given text: `python benchmarks/output_layers.py`.

Both give the NLLs alone, on lines of 30 tokens that follow Zipf's law. The tree has random leaves, and paths
as long as the vocabulary's tree can have.
"""

import argparse
from collections.abc import Callable
from functools import cache

import jax
import numpy as np
from sentence import SYMBOLS, measure

from treeheap_experiments.output import terminal
from treeheap_jax.experiments import SentenceConfig
from treeheap_jax.sentence.lines import Lines
from treeheap_jax.sentence.output_layers import PATHS, Paths
from treeheap_jax.sentence.trained import TrainedNetwork
from treeheap_jax.trees import Tree
from treeheap_jax.trees.information import depth_to_single_rows

LAYERS = "path", "flat"
LINES, LENGTH = 512, 30


@cache
def score(layer: str, work: str, length: int) -> Callable[[], int]:
    """Returns a function that does the work on some lines, and gives their number of tokens."""
    rng, odds = np.random.default_rng(0), 1 / np.arange(1, SYMBOLS)
    tokens = rng.choice(SYMBOLS - 1, LINES * length, p=odds / odds.sum())
    lines = Lines.of(tokens, np.full(LINES, length), SYMBOLS - 1)
    depth = 1 + depth_to_single_rows(SYMBOLS - 1)
    paths = Paths.of(Tree(rng.choice(2**depth, SYMBOLS, replace=False), depth).bits)
    network = SentenceConfig(task="next").network_of("tree", SYMBOLS, np.array([length]))
    network = network.clone(path_steps=depth * (layer == "path"))
    variables = jax.jit(network.init)(jax.random.key(0), *network.example())
    trained = TrainedNetwork(
        network, variables | {PATHS: paths._asdict()} if layer == "path" else variables, SYMBOLS, 0
    )
    states = trained.states(lines) if work == "the layer alone" else None
    if work == "the whole network, with ranks":
        return lambda: len(trained.scores(lines).nll)
    return lambda: len(trained.nlls(lines, states))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    works = "the layer alone", "the whole network", "the whole network, with ranks"
    rows = [{"work": work} | measure(score, work, LENGTH, rounds, LAYERS) for work in works]
    terminal.print_table("tokens a second, the path's ratios with their range, and peak memory", rows)


if __name__ == "__main__":
    main()
