"""Seeded properties of every network, at lengths that are no power of two."""

from functools import cache

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from treeheap_jax.reference import sentence as reference
from treeheap_jax.sentence import Fold, Read, TreeNetwork, transformer
from treeheap_jax.sentence import catalogue as sizes
from treeheap_jax.sentence.frontier import frontier, level_sizes, nodes_read
from treeheap_jax.sentence.trained import TrainedNetwork

SYMBOLS = 23
slow = pytest.mark.slow
NAMES = [
    "tree",
    "transformer",
    pytest.param("nearest_leaves", marks=slow),
    pytest.param("mean_fold", marks=slow),
]
every_network = pytest.mark.parametrize("name", NAMES)
both_tasks = pytest.mark.parametrize("task", ["gap", "next"])
# The first reads all nodes under a mask, and the second gathers blocks of them.
lengths = pytest.mark.parametrize("length", [pytest.param(13, marks=slow), 75])


@cache
def make(name, task):
    """A network with noisy weights, and its compiled logits."""
    tree = TreeNetwork(SYMBOLS, task, dim=8, hidden=24, layers=2, heads=2, reach=2, fold_hidden=16)
    network = {
        "tree": lambda: tree,
        "transformer": lambda: sizes.transformer_like(tree, 2),
        "nearest_leaves": lambda: sizes.nearest_leaves_like(tree, np.array([20, 30])),
        "mean_fold": lambda: sizes.mean_fold_like(tree),
    }[name]()
    rng = np.random.default_rng(0)
    shapes = jax.eval_shape(network.init, jax.random.key(0), *network.example())
    variables = jax.tree.map(lambda x: rng.normal(0, 0.4, x.shape).astype(np.float32), shapes)
    apply = jax.jit(network.apply)
    return network, variables, lambda tokens, present: np.asarray(apply(variables, tokens, present))


def random_lines(rng, lines, length):
    return rng.integers(SYMBOLS, size=(lines, length), dtype=np.int32), np.ones((lines, length), bool)


def slow_logits(network, variables, line):
    weights = jax.tree.map(np.float64, variables["params"])
    if isinstance(network, TreeNetwork):
        own = network.heads, network.reach, network.upper_levels
        return reference.tree_logits(weights, line.tolist(), network.task, *own)
    return reference.transformer_logits(weights, line.tolist(), network.task, network.heads)


@every_network
@both_tasks
@lengths
def test_a_token_moves_neither_its_own_logits_nor_for_next_any_earlier_ones(name, task, length, rng):
    *_, logits = make(name, task)
    tokens, present = random_lines(rng, 3, length)
    before = logits(tokens, present)
    for position in range(length):
        changed = tokens.copy()
        changed[:, position] = (tokens[:, position] + 1) % SYMBOLS
        moved = (logits(changed, present) != before).any(2)
        assert not moved[:, position].any() and moved[:, position + 1 : position + 2].all()
        assert (
            not moved[:, :position].any()
            if task == "next"
            else moved[:, max(position - 1, 0) : position].all()
        )


@every_network
@both_tasks
@lengths
def test_padding_and_batch_mates_change_nothing_of_the_references_logits(name, task, length, rng):
    network, variables, logits = make(name, task)
    tokens, _ = random_lines(rng, 3, length)
    own = np.array([length, length // 2 + 1, 3])
    present = np.arange(length) < own[:, None]
    found = logits(tokens, present)
    for row, line, size in zip(found, tokens, own, strict=True):
        np.testing.assert_allclose(row[:size], slow_logits(network, variables, line[:size]), atol=2e-4)
    others, _ = random_lines(rng, 3, length)
    others[1, : own[1]] = tokens[1, : own[1]]
    again = logits(others, np.arange(length) < np.array([[5], [own[1]], [0]]))
    assert (again[1, : own[1]] == found[1, : own[1]]).all() and np.isfinite(again).all()


@every_network
def test_incremental_and_parallel_logits_agree(name, rng):
    network, variables, logits = make(name, "next")
    tokens, present = random_lines(rng, 3, 75)
    take = TrainedNetwork(network, variables, SYMBOLS, 0).decoder(3, 75)
    one_by_one = np.stack([take(column) for column in tokens.T[:-1]], 1)
    np.testing.assert_allclose(one_by_one, logits(tokens, present)[:, 1:], atol=2e-4)


def test_the_trees_decoder_carries_a_state_that_grows_with_the_logarithm():
    network, variables, _ = make("tree", "next")

    def numbers(length):
        memory = jax.eval_shape(lambda: network.apply(variables, 1, length, method="empty_memory"))
        return sum(leaf.size for leaf in jax.tree.leaves(memory))

    assert numbers(2**20) - numbers(2**15) == numbers(2**10) - numbers(2**5) > 0


@slow
@pytest.mark.parametrize("name", ["tree", "transformer", "nearest_leaves", "mean_fold"])
@both_tasks
def test_gradients_are_finite_at_4096_tokens(name, task, rng):
    network, variables, _ = make(name, task)
    tokens, present = random_lines(rng, 2, 4_098)
    present[1, 1_001:] = False

    def loss(variables, tokens, present):
        return jnp.where(
            present, jax.nn.log_softmax(network.apply(variables, tokens, present))[..., 0], 0
        ).mean()

    gradient = jax.tree.leaves(jax.jit(jax.grad(loss))(variables, tokens, present))
    assert all(np.isfinite(leaf).all() and np.any(leaf) for leaf in gradient)


@slow
def test_a_transformer_gives_a_long_line_in_blocks_what_it_gives_at_once(rng, monkeypatch):
    network, variables, logits = make("transformer", "gap")
    tokens, present = random_lines(rng, 3, 75)
    whole = logits(tokens, present)
    monkeypatch.setattr(transformer, "_QUERIES_AT_ONCE", 20)
    in_blocks = jax.jit(lambda *inputs: network.apply(variables, *inputs))(tokens, present)
    np.testing.assert_allclose(in_blocks, whole, atol=1e-4)


@pytest.mark.parametrize("mean", [False, True])
def test_fold_tells_ab_from_ba_and_the_mean_does_not(mean, rng):
    fold, (a, b) = Fold(8, 16, mean), rng.normal(size=(2, 8)).astype(np.float32)
    leaves, present = jnp.array([[a, b, a], [b, a, b]]), jnp.array([[True, True, False]] * 2)
    pyramid, _ = jax.jit(fold.init_with_output)(jax.random.key(0), leaves, present)
    (ab, ba), masses = np.asarray(pyramid[-1].h[:, 0]), [level.mass[0].tolist() for level in pyramid]
    assert masses == [[1, 1, 0], [2, 0], [2]] and (pyramid[-1].h[:, 0] == pyramid[1].h[:, 0]).all()
    assert (np.abs(ab - ba).max() > 0.1) != mean


@pytest.mark.parametrize("both_sides", [False, True])
@pytest.mark.parametrize("length", [1, 2, 7, 64, 65, 100, 1_000])
def test_the_frontier_is_the_nearest_nodes_that_lack_the_position(length, both_sides):
    levels, reach = tuple(level_sizes(length)), 3
    plan = frontier(levels, reach, both_sides)
    total, block = 0, plan.reads.shape[1]
    for position in range(length):
        wanted = [
            sum(levels[:level]) + node
            for level, size in enumerate(levels)
            for node in range(size)
            if 0 < position // 2**level - node <= reach
            or both_sides
            and 0 < node - position // 2**level <= reach
        ]
        assert (
            plan.nodes[position // block][plan.reads[position // block, position % block]].tolist() == wanted
        )
        total += len(wanted)
    assert total == nodes_read(length, reach, both_sides)


def test_what_a_position_scores_grows_with_the_logarithm_of_the_length():
    widths = [frontier(tuple(level_sizes(2**power)), 3, True).nodes.shape[1] for power in (8, 10, 12)]
    assert np.diff(widths).tolist() == [2 * 2 * 3] * 2


@both_tasks
@pytest.mark.parametrize("dim", [16, 128])
def test_the_rivals_have_the_trees_size_even_without_the_embeddings(task, dim):
    tree = TreeNetwork(2, task, dim, hidden=5 * dim // 2, fold_hidden=dim)
    leaves = sizes.nearest_leaves_like(tree, np.array([198]))
    for rival in (
        sizes.transformer_like(tree, 2),
        sizes.transformer_like(tree, 3),
        sizes.mean_fold_like(tree),
        leaves,
    ):
        assert sizes.count_parameters(rival) == pytest.approx(sizes.count_parameters(tree), rel=0.02)
    fewer, enough = (
        nodes_read(200, reach, task == "gap", levels=1) for reach in (leaves.reach - 1, leaves.reach)
    )
    assert fewer < nodes_read(200, tree.reach, task == "gap") <= enough


@slow
def test_fold_and_read_are_layers_of_a_users_own_model(rng):
    class Tagger(nn.Module):
        @nn.compact
        def __call__(self, features, present):
            pyramid = Fold(8, 16)(features, present)
            return Read(8, 16, layers=1, heads=2)(pyramid, coarsest=2) + pyramid[-1].h

    features, present = jnp.asarray(rng.normal(size=(2, 35, 8)), jnp.float32), jnp.ones((2, 35), bool)
    variables = jax.jit(Tagger().init)(jax.random.key(0), features, present)
    gradient = jax.jit(jax.grad(lambda own: Tagger().apply(own, features, present).var()))(variables)
    assert all(np.any(leaf) for leaf in jax.tree.leaves(gradient))
