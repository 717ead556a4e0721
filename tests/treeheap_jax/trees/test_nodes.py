"""The measures of a tree's nodes, their intervals and their agreement with labels."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import sparse, stats
from sklearn import metrics

from treeheap_jax.evaluation.agreement import agreement
from treeheap_jax.evaluation.bootstrap import FEWEST_UNITS, simultaneous_bootstrap
from treeheap_jax.trees import Tree
from treeheap_jax.trees.nodes import Node, best_overlaps, nodes_of, split_evidence


def test_an_only_child_is_no_node_and_overlaps_are_the_best_jaccard_indices(rng):
    assert [node.path for node in nodes_of(Tree(np.array([0, 1, 6]), 3))] == ["0", "1", "000", "001"]
    ours, theirs = Tree(rng.integers(8, size=30), 3), Tree(rng.integers(16, size=30), 4)
    sets = [[set(node.members(tree)) for node in nodes_of(tree)] for tree in (ours, theirs)]
    expected = [max(len(a & b) / len(a | b) for b in sets[1]) for a in sets[0]]
    np.testing.assert_allclose(best_overlaps(ours, theirs), expected)
    assert (best_overlaps(ours, Tree(7 - ours.leaves, 3)) == 1).all()
    assert not best_overlaps(ours, Tree(np.zeros(30, int), 2)).any()


@pytest.mark.parametrize("contrast", [0.0, 1.0])
def test_a_splits_evidence_is_smoothed_as_far_as_leaving_each_count_out_asks(rng, contrast):
    tree = Tree(np.array([0, 1, 2, 2, 3]), 2)
    counts = rng.poisson(2 * np.exp(contrast * rng.normal(size=(5, 40))))
    sides = np.stack([counts[2] + counts[3], counts[4]])
    shares = (sides.sum(1) + 0.5) / (sides.sum() + 1)

    def posterior(table, strength):
        return (table + strength * shares[:, None]) / (table.sum(0) + strength)

    def left_out(strength):
        total = 0
        for cell in zip(*np.nonzero(sides), strict=True):
            without = sides.copy()
            without[cell] -= 1
            total += sides[cell] * np.log(posterior(without, strength)[cell])
        return total

    best = max(2.0 ** np.arange(-2, 15), key=left_out)
    assert (best < 16) == bool(contrast)
    found = split_evidence(tree, Node(1, 1), sparse.csr_array(counts))
    np.testing.assert_allclose(found, np.log(posterior(sides, best) / shares[:, None]), atol=1e-12)


def test_simultaneous_intervals_all_hold_at_their_level_and_are_as_wide_as_sidaks(rng):
    sizes = rng.poisson(3, (300, 200, 30)).astype(np.float32)
    sums = jnp.asarray(0.5 * sizes + np.sqrt(sizes) * rng.normal(size=sizes.shape), jnp.float32)
    keys = jax.random.split(jax.random.key(0), len(sizes))
    found = jax.lax.map(lambda x: simultaneous_bootstrap(*x, resamples=200), (keys, sums, jnp.asarray(sizes)))
    assert 0.89 < ((found.low < 0.5) & (found.high > 0.5)).all(1).mean() < 0.98
    reach = np.mean((found.high - found.mean) * np.sqrt(sizes.sum(1)))
    assert reach == pytest.approx(stats.norm.ppf((1 + 0.95 ** (1 / 30)) / 2), rel=0.04)


def test_a_mean_of_few_units_has_no_interval_and_spoils_no_other(rng):
    sizes = (np.arange(50)[:, None] < [50, FEWEST_UNITS - 1, 0]).astype(np.float32)
    found = simultaneous_bootstrap(jax.random.key(0), jnp.float32(sizes * rng.normal(size=(50, 3))), sizes)
    assert np.isnan(found.low).tolist() == [False, True, True]
    assert np.isnan(found.mean).tolist() == [False, False, True]


@pytest.mark.parametrize(("items", "groups", "labels"), [(200, 7, 4), (30, 20, 9), (12, 1, 3), (5, 1, 1)])
def test_the_agreement_is_scikit_learns(rng, items, groups, labels):
    ours = rng.integers(groups, size=items)
    theirs = np.where(rng.random(items) < 0.5, ours % labels, rng.integers(labels, size=items)).astype(str)
    expected = [
        metrics.cluster.contingency_matrix(theirs, ours).max(0).sum() / items,
        metrics.v_measure_score(theirs, ours),
        metrics.adjusted_mutual_info_score(theirs, ours),
        metrics.adjusted_rand_score(theirs, ours),
    ]
    np.testing.assert_allclose(agreement(ours, theirs), expected, atol=1e-10)
