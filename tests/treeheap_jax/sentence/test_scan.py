"""The scan against its float64 reference, its decoder, and its cost."""

import flax.linen as nn
import jax
import numpy as np
import pytest

from treeheap_jax.probes.associativity import associativity
from treeheap_jax.probes.classifier import Classifier, TrainedClassifier
from treeheap_jax.reference import sentence as reference
from treeheap_jax.sentence import ScanNetwork
from treeheap_jax.sentence.catalogue import weight_shapes
from treeheap_jax.sentence.cells import CELLS
from treeheap_jax.sentence.leaks import random_weights, require_no_leak
from treeheap_jax.sentence.lines import Lines
from treeheap_jax.sentence.trained import TrainedNetwork

SYMBOLS = 11


def make(cell, rng):
    network = ScanNetwork(
        SYMBOLS, "next", dim=8, hidden=12, cell=CELLS[cell] if isinstance(cell, str) else cell
    )
    return network, random_weights(network, rng)


@pytest.mark.parametrize(("cell", "length"), [("gated", 47), ("bilinear", 34), ("linear", 13), ("gated", 2)])
def test_parallel_incremental_and_reference_logits_agree(cell, length, rng):
    network, variables = make(cell, rng)
    tokens, sizes = rng.integers(SYMBOLS, size=(2, length), dtype=np.int32), [length, length // 2 + 1]
    parallel = jax.jit(network.apply)(variables, tokens, np.arange(length) < np.array(sizes)[:, None])
    take = TrainedNetwork(network, variables, SYMBOLS, 0).decoder(2, length)
    one_by_one = np.stack([take(column) for column in tokens.T[:-1]], 1)
    weights = jax.tree.map(np.float64, variables["params"])
    for row, size in enumerate(sizes):
        expected = reference.scan_logits(weights, tokens[row, :size].tolist())
        np.testing.assert_allclose(parallel[row, :size], expected, atol=3e-4)
        np.testing.assert_allclose(one_by_one[row, : size - 1], expected[1:], atol=3e-4)


def test_a_state_sees_only_what_stands_before_it(rng):
    require_no_leak("scan", TrainedNetwork(*make("gated", rng), SYMBOLS, 0), 21)


def test_the_work_is_linear_and_the_depth_and_the_decoders_state_are_logarithmic(rng):
    merged = []

    class Counting(nn.Module):
        dim: int

        def __call__(self, left, right):
            merged.append(left.h.shape[1])
            return left.h + right.h

    network, variables = make(Counting, rng)
    for power in (5, 12):
        merged.clear()
        jax.eval_shape(network.apply, variables, *(np.ones((1, 2**power + 2), kind) for kind in ("i4", bool)))
        assert sum(merged) <= 2 * 2**power and len(merged) <= 2 * power
        memory = network.apply(variables, 1, 2**power, method="empty_memory")
        assert memory.nodes.size == memory.prefixes.size == (power + 1) * network.dim


def test_the_default_cell_has_no_parameters_for_a_level(rng):
    assert weight_shapes(make("gated", rng)[0])["params"]["fold"]["shifts"].shape == (1, 12)


def test_associativity_is_that_of_two_plain_loops(rng):
    lengths = rng.integers(3, 9, 40)
    lines = Lines.of(rng.integers(SYMBOLS - 1, size=lengths.sum()), lengths, SYMBOLS - 1)
    lines = lines.with_scored(np.concatenate([lines.starts, lines.starts + lengths - 2]))

    def measured(cell):
        classifier = Classifier.of(make(cell, rng)[0], ("a", "b", "c"), per_row=False, frozen=False)
        variables = random_weights(classifier, rng)
        return variables["params"], associativity(TrainedClassifier.of(classifier, variables), lines)

    assert measured("mean")[1] == pytest.approx((0, 1), abs=1e-5)
    weights, (distance, agreement) = measured("linear")
    of_left, of_right = np.split(weights["fold"]["mix"]["kernel"].astype(float), 2)
    states = []
    for start, length in zip(lines.starts, lengths, strict=True):
        leaves = weights["embedding"][lines.symbols[start : start + length - 1]] * 8**0.5
        left, right = leaves[0], leaves[-1]
        for later, earlier in zip(leaves[1:], leaves[-2::-1], strict=True):
            left, right = left @ of_left + later @ of_right, earlier @ of_left + right @ of_right
        states.append((left, right))
    left, right = np.swapaxes(states, 0, 1)
    apart, between = (np.linalg.norm(left - other, axis=1).mean() for other in (right, np.roll(left, 1, 0)))
    assert distance == pytest.approx(apart / between, rel=1e-4) and 0 < agreement < 1
