"""Seeded properties of every network, at lengths that are no power of two."""

from contextlib import nullcontext
from functools import cache

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from treeheap_jax.errors import InputError
from treeheap_jax.reference import sentence as reference
from treeheap_jax.sentence import Fold, Read, SentenceNetwork, TreeNetwork, transformer
from treeheap_jax.sentence.catalogue import (
    NETWORKS,
    NetworkDefinition,
    Template,
    count_parameters,
    weight_shapes,
)
from treeheap_jax.sentence.cells import GatedCell, MeanCell
from treeheap_jax.sentence.frontier import frontier, level_sizes, nodes_read
from treeheap_jax.sentence.layers import shifted
from treeheap_jax.sentence.leaks import random_weights, require_no_leak
from treeheap_jax.sentence.lstm import LstmNetwork
from treeheap_jax.sentence.trained import TrainedNetwork

SYMBOLS = 23
slow = pytest.mark.slow
CONTROLS = [pytest.param(name, marks=slow) for name in ("nearest_leaves", "mean_fold")]
every_network = pytest.mark.parametrize("name", ["tree", "transformer", "lstm", *CONTROLS])
both_tasks = pytest.mark.parametrize("task", ["gap", "next"])
# A tree reads all the nodes of a short line under a mask, and gathers blocks of them in a long one.
every_network_and_length = pytest.mark.parametrize(
    ("name", "length"),
    [(name, 75) for name in ("tree", "transformer", "lstm")]
    + [pytest.param(*case, marks=slow) for case in (("tree", 13), ("nearest_leaves", 75), ("mean_fold", 13))],
)


@cache
def make(name, task):
    """A network with noisy weights, and its compiled logits."""
    tree = TreeNetwork(SYMBOLS, task, dim=8, hidden=24, layers=2, heads=2, reach=2, fold_hidden=16)
    network, rng = NETWORKS[name].build(Template(tree, np.array([20, 30]))), np.random.default_rng(0)
    variables = jax.tree.map(lambda x: rng.normal(0, 0.4, x.shape).astype(np.float32), weight_shapes(network))
    apply = jax.jit(network.apply)
    return network, variables, lambda tokens, present: np.asarray(apply(variables, tokens, present))


def random_lines(rng, lines, length):
    return rng.integers(SYMBOLS, size=(lines, length), dtype=np.int32), np.ones((lines, length), bool)


def slow_logits(network, variables, line):
    weights = jax.tree.map(np.float64, variables["params"])
    if isinstance(network, TreeNetwork):
        own = network.heads, network.reach, network.upper_levels
        return reference.tree_logits(weights, line.tolist(), network.task, *own)
    if isinstance(network, LstmNetwork):
        return reference.lstm_logits(weights, line.tolist(), network.task)
    return reference.transformer_logits(weights, line.tolist(), network.task, network.heads)


@every_network_and_length
@both_tasks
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


@every_network_and_length
@both_tasks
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
@pytest.mark.parametrize(("name", "task"), [("tree", "gap"), ("transformer", "next"), ("lstm", "gap")])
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


@pytest.mark.parametrize("cell", [GatedCell, MeanCell])
def test_fold_tells_ab_from_ba_and_the_mean_does_not(cell, rng):
    fold, (a, b) = Fold(8, 16, cell), rng.normal(size=(2, 8)).astype(np.float32)
    leaves, present = jnp.array([[a, b, a], [b, a, b]]), jnp.array([[True, True, False]] * 2)
    pyramid, _ = jax.jit(fold.init_with_output)(jax.random.key(0), leaves, present)
    (ab, ba), masses = np.asarray(pyramid[-1].h[:, 0]), [level.mass[0].tolist() for level in pyramid]
    assert masses == [[1, 1, 0], [2, 0], [2]] and (pyramid[-1].h[:, 0] == pyramid[1].h[:, 0]).all()
    assert (np.abs(ab - ba).max() > 0.1) == (cell is GatedCell)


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
def test_the_rivals_have_the_trees_size_even_without_the_embeddings(task):
    dim = 128 if task == "gap" else 16
    tree = TreeNetwork(2, task, dim, hidden=5 * dim // 2, fold_hidden=dim)
    template = Template(tree, np.array([198]), None, 2)
    rivals = {name: rival.build(template) for name, rival in NETWORKS.items() if task in rival.tasks}
    for name, rival in rivals.items():
        within = 0.05 if name == "lstm" else 0.02  # Its size grows with the square of a rounded width.
        assert count_parameters(rival) == pytest.approx(count_parameters(tree), rel=within), name
    assert [rivals[name].layers for name in ("tree", "transformer", "lstm")] == [4, 2, 2]
    leaves = rivals["nearest_leaves"]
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


class LastToken(SentenceNetwork):
    """It has no use for `hidden`, and no decoder."""

    @nn.compact
    def states(self, tokens, present):
        return nn.Dense(self.dim)(jnp.cumsum(shifted(self.leaves(tokens), -1), 1))


class WithHeads(LastToken):
    def leaves(self, tokens):
        return super().leaves(tokens).reshape(*tokens.shape, self.heads, -1).reshape(*tokens.shape, -1)


@pytest.mark.parametrize(("network", "step"), [(LastToken, 1), (WithHeads, 8)])
def test_a_network_without_a_hidden_width_is_matched_by_its_dim(network, step):
    tree = TreeNetwork(16_000, "next")
    rival = NetworkDefinition(network).build(Template(tree, np.array([9])))
    sizes = {dim: 16_000 * (dim + 1) + dim * (dim + 1) for dim in range(8, 400, step)}
    assert rival.dim == min(sizes, key=lambda dim: abs(sizes[dim] - count_parameters(tree)))
    assert count_parameters(rival) == sizes[rival.dim]


class ByMass(nn.Module):
    dim: int

    @nn.compact
    def __call__(self, left, right):
        return nn.Dense(self.dim)(left.h / left.mass[..., None] - right.h * jnp.log(right.mass)[..., None])


def test_a_cell_gets_true_masses_and_never_padding(rng):
    fold, leaves = Fold(4, cell=ByMass), rng.normal(size=(1, 8, 4)).astype(np.float32)
    inputs = jnp.asarray(leaves), jnp.arange(8)[None] < 6
    variables = jax.jit(fold.init)(jax.random.key(0), *inputs)
    kernel = np.asarray(variables["params"]["Dense_0"]["kernel"], np.float64)

    def node(span):
        if len(span) == 1:
            return span[0]
        half = 1 << (len(span) - 1).bit_length() - 1
        return (node(span[:half]) / half - node(span[half:]) * np.log(len(span) - half)) @ kernel

    root, gradient = jax.jit(jax.value_and_grad(lambda v: fold.apply(v, *inputs)[-1].h.sum()))(variables)
    assert root == pytest.approx(node(leaves[0, :6]).sum(), abs=1e-5)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradient))


class Squashed(LstmNetwork):
    """Its parent's decoder would leave out the tanh."""

    def states(self, tokens, present):
        return jnp.tanh(super().states(tokens, present))


@pytest.mark.parametrize(
    "network",
    [
        LastToken(SYMBOLS, "next", dim=4),
        Squashed(SYMBOLS, "next", 4, 4, layers=1),
        pytest.param(TreeNetwork(SYMBOLS, "next", 4, 4, layers=1, heads=1, reach=1, cell=ByMass), marks=slow),
    ],
    ids=["network", "subclass", "cell"],
)
def test_a_users_network_or_cell_decodes_as_it_scores(network, rng):
    variables, (tokens, present) = random_weights(network, rng), random_lines(rng, 2, 16)
    take = TrainedNetwork(network, variables, SYMBOLS, 0).decoder(2, 16)
    one_by_one = np.stack([take(column) for column in tokens.T[:-1]], 1)
    np.testing.assert_allclose(
        one_by_one, jax.jit(network.apply)(variables, tokens, present)[:, 1:], atol=2e-4
    )


class Peeking(SentenceNetwork):
    way: str = ""

    @nn.compact
    def states(self, tokens, present):
        leaves = self.leaves(tokens)
        seen = {
            "nothing": shifted(leaves, -2),
            "itself": leaves,
            "the line's mean": jnp.broadcast_to(leaves.mean(1, keepdims=True), leaves.shape),
            "the next token": shifted(leaves, 1),
            "the length": jnp.broadcast_to(present.sum(1)[:, None, None] / 9, leaves.shape),
        }[self.way]
        return shifted(leaves, -1) + nn.Dense(self.dim, kernel_init=nn.initializers.zeros)(seen)


@pytest.mark.parametrize(
    ("task", "way", "cause"),
    [
        ("gap", "itself", "the token that it predicts"),
        ("gap", "the line's mean", "the token that it predicts"),
        ("gap", "the next token", None),
        ("next", "the next token", "later tokens"),
        ("next", "the length", "where the line ends"),
        ("next", "nothing", None),
    ],
)
def test_a_leak_is_found_also_behind_weights_that_start_at_zero(task, way, cause, rng):
    network = Peeking(SYMBOLS, task, dim=4, way=way)
    refusal = pytest.raises(InputError, match=f"logits of peek depend on {cause}") if cause else nullcontext()
    with refusal:
        require_no_leak("peek", TrainedNetwork(network, random_weights(network, rng), SYMBOLS, 0), 12)
