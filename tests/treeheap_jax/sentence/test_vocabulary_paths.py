"""The path output and the multiscale embedding, against plain loops."""

import heapq

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

from treeheap_jax.experiments.networks.starting import splits_like_a_softmax
from treeheap_jax.probability.pyramid import path_loss, path_loss_from_logits
from treeheap_jax.reference.pyramid import log_probabilities_of_codes
from treeheap_jax.sentence import TreeNetwork, ancestors
from treeheap_jax.sentence.lines import Lines
from treeheap_jax.sentence.loss import Candidates, training_nll
from treeheap_jax.sentence.output_layers import PATHS, PathOutput, Paths
from treeheap_jax.sentence.trained import TrainedNetwork
from treeheap_jax.trees import Tree
from treeheap_jax.trees.tree import huffman_tree

SYMBOLS, DIM = 23, 8


def uneven_bits(rng):
    return Tree(rng.choice(2**9, SYMBOLS, replace=False), 9).bits


def random_output(rng, bits, scale=1.0):
    weights, bias = (rng.normal(0, scale, (SYMBOLS - 1, *rest)).astype(np.float32) for rest in ([DIM], []))
    return PathOutput(jnp.asarray(weights), jnp.asarray(bias), Paths.of(bits))


@pytest.mark.parametrize("scale", [1.0, 30.0])
def test_the_path_output_sums_to_one_and_a_path_gives_its_targets_nll(rng, scale):
    bits, state = uneven_bits(rng), jnp.asarray(rng.normal(size=DIM), jnp.float32)
    output, codes = random_output(rng, bits, scale), ["".join(map(str, row)) for row in bits.astype(int)]
    expected = log_probabilities_of_codes(
        np.float64(output.weights) @ np.float64(state) + np.float64(output.bias), codes
    )
    assert np.exp(output.logits(state)).sum() == pytest.approx(1, abs=1e-6)
    np.testing.assert_allclose(output.logits(state), expected, rtol=1e-5, atol=1e-5)
    nll = jax.vmap(output.nll, (None, 0))(state, jnp.arange(SYMBOLS))
    np.testing.assert_allclose(nll, -expected, rtol=1e-5, atol=1e-5)


def test_among_fewer_targets_it_still_sums_to_one_and_a_subtree_gives_the_conditional(rng):
    state, bits = jnp.ones(DIM), uneven_bits(rng)
    assert np.exp(random_output(rng, bits).among(9).logits(state)).sum() == pytest.approx(1, abs=1e-6)
    output = random_output(rng, np.column_stack([np.arange(SYMBOLS) >= 9, bits]))
    np.testing.assert_allclose(
        output.among(9).logits(state), special.log_softmax(output.logits(state)[:9]), atol=1e-5
    )


def test_the_nodes_above_a_symbol_are_those_that_share_ever_more_of_its_bits(rng):
    bits = uneven_bits(rng)
    for symbol in range(SYMBOLS):
        sharing = (tuple((bits[:, :length] == bits[symbol, :length]).all(1)) for length in range(10))
        assert [*map(tuple, Paths.of(bits).nodes_above(symbol))] == list(dict.fromkeys(sharing))


def test_the_loss_on_logits_is_the_path_loss_and_keeps_its_gradient_when_confidently_wrong(rng):
    logits, leaf = jnp.asarray(rng.normal(size=7), jnp.float32), jnp.array(5)
    assert path_loss_from_logits(logits, leaf) == pytest.approx(
        float(path_loss(jax.nn.sigmoid(logits), leaf)), rel=1e-6
    )
    wrong = jnp.array([80.0, 0, -80, 0, 0, 80, 0])  # Leaf 5 lies right, left and right.
    loss, gradient = jax.value_and_grad(path_loss_from_logits)(wrong, leaf)
    assert loss == 240 and gradient.tolist() == [1, 0, -1, 0, 0, 1, 0]
    assert np.isnan(path_loss_from_logits(wrong, jnp.array(8)))


def test_the_splits_start_as_the_softmax_does_to_first_order(rng):
    paths, embedding = Paths.of(uneven_bits(rng)), rng.normal(size=(SYMBOLS, DIM))
    frequencies, state = rng.uniform(1, 50, SYMBOLS), rng.normal(0, 0.003, DIM)
    output = PathOutput(*map(jnp.float32, splits_like_a_softmax(paths, embedding, frequencies)), paths)
    expected = special.log_softmax(embedding @ state + np.log(frequencies))
    assert np.abs(expected - np.log(frequencies / frequencies.sum())).max() > 0.01
    np.testing.assert_allclose(output.logits(jnp.float32(state)), expected, atol=3e-4)


def test_a_networks_logits_its_scores_and_its_training_loss_agree(rng):
    output = random_output(rng, uneven_bits(rng))
    network = TreeNetwork(
        SYMBOLS, "next", DIM, 8, 1, 2, path_steps=output.paths.sides.shape[1], fold_hidden=8
    )
    params = jax.jit(network.init)(jax.random.key(0), *network.example())["params"]
    params |= {"split_weights": output.weights, "split_bias": output.bias}
    variables = {"params": params, PATHS: output.paths._asdict()}
    lines = Lines.of(rng.integers(SYMBOLS - 1, size=5), np.array([5]), SYMBOLS - 1)
    tokens, present = map(jnp.asarray, lines.padded(1, 7))
    expected = -np.asarray(network.apply(variables, tokens, present))[0, np.arange(1, 7), lines.symbols]
    trained, states = (
        TrainedNetwork(network, variables, SYMBOLS, 0),
        network.apply(variables, tokens, present, method="states"),
    )
    candidates = Candidates.for_counts(np.ones(SYMBOLS, int), 2)
    in_training = training_nll(jax.random.key(0), variables, states, tokens, candidates)[0, 1:]
    for found in (trained.nlls(lines), trained.scores(lines).nll, in_training):
        np.testing.assert_allclose(found, expected, atol=1e-4)


def test_the_huffman_tree_is_as_short_as_a_code_can_be(rng):
    frequencies = rng.zipf(1.5, 60).clip(max=10_000)
    heap, least = (frequencies + 1).tolist(), 0
    heapq.heapify(heap)
    while len(heap) > 1:  # The least total length is the sum of the merged weights.
        least += (merged := heapq.heappop(heap) + heapq.heappop(heap))
        heapq.heappush(heap, merged)
    assert (Paths.of(huffman_tree(frequencies).bits).sides != 0).sum(1) @ (frequencies + 1) == least


@pytest.mark.parametrize("nested", [True, False])
def test_a_tokens_vector_is_its_own_plus_one_for_each_ancestor(rng, nested):
    tree = Tree(rng.integers(8, size=SYMBOLS - 1), 3)
    classes = np.stack([tree.bins(d) if nested else rng.integers(2**d, size=SYMBOLS - 1) for d in (1, 2, 3)])
    own, nodes = (rng.normal(size=(rows, DIM)).astype(np.float32) for rows in (SYMBOLS, 14))
    variables = {
        "params": {"embedding": own, ancestors.ANCESTORS: nodes},
        ancestors.ANCESTORS: ancestors.lineages(classes, 8 if nested else SYMBOLS),
    }
    expected = own.copy()
    for token in range(SYMBOLS - 1):
        for first, of_depth in zip((0, 2, 6), classes, strict=True):
            expected[token] += ancestors.WEIGHT * nodes[first + of_depth[token]]
    found = ancestors.summed(variables)
    assert jax.tree.structure(found) == jax.tree.structure({"params": {"embedding": 0}})
    np.testing.assert_allclose(found["params"]["embedding"], expected, atol=1e-6)
