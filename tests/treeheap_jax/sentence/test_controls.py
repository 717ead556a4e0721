"""A control differs from the tree in its upper levels alone."""

import jax
import numpy as np
import pytest

from treeheap_jax.experiments import SentenceConfig, TranslationConfig
from treeheap_jax.sentence import audits
from treeheap_jax.sentence.leaks import random_weights
from treeheap_jax.sentence.lines import Lines
from treeheap_jax.sentence.trained import TrainedNetwork

SMALL = {"dim": 4, "heads": 1, "layers": 1, "dropout": 0}


def coarse_positions(network, rng):
    """Marks the positions whose states in training are not those in scoring."""
    tokens, present = rng.integers(9, size=(500, 8), dtype=np.int32), np.ones((500, 8), bool)

    @jax.jit
    def difference(weights, tokens, present):
        trained = network.apply(weights, tokens, present, rngs={"dropout": jax.random.key(0)})
        return abs(trained - network.apply(weights, tokens, present)).max(-1)

    return np.asarray(difference(random_weights(network, rng), tokens, present)) > 1e-4


@pytest.mark.slow
def test_the_tree_and_its_controls_read_coarsely_at_the_same_positions(rng):
    config = SentenceConfig(**SMALL)
    tree, *controls = (
        coarse_positions(config.network_of(name, 9, np.array([6])), rng)
        for name in ("tree", "nearest_leaves", "mean_fold")
    )
    assert tree.mean() == pytest.approx(0.02, abs=0.007)
    assert all((control == tree).all() for control in controls)


@pytest.mark.slow
def test_without_a_coarse_share_no_position_reads_coarsely_and_none_is_shown_so(rng):
    tree = SentenceConfig(**SMALL, coarse_share=0).network_of("tree", 9, np.array([6]))
    assert not coarse_positions(tree, rng).any()
    network, lines = (
        TrainedNetwork(tree, random_weights(tree, rng), 8, 0),
        Lines.of(np.arange(8), np.array([8]), 8),
    )
    assert [level for level, _ in audits.coarse_to_fine(network, lines)] == [0]


def test_a_translators_control_reads_as_many_leaves_of_a_long_source_as_the_tree_reads_nodes():
    config = TranslationConfig(corpus="train", pair=("en", "de"), **SMALL)
    control = config.network_of("nearest_leaves", 9, np.array([2]), np.array([63]))

    def read(reach, levels):
        """In a source of 64 symbols."""
        return sum(
            0 < abs(node - (place >> level)) <= reach
            for level in range(levels)
            for place in range(64)
            for node in range(64 >> level)
        )

    assert read(control.reach - 1, 1) < read(config.reach, 6) <= read(control.reach, 1)
