import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from treeheap_jax import trees
from treeheap_jax.data.counts import pool_counts
from treeheap_jax.probability import posterior, recursion, scoring
from treeheap_jax.reference import posterior as slow


@pytest.mark.parametrize(("depth", "dtype"), [(6, "float32"), (2, "float64")])
def test_recursion_closes_and_measures_each_step(rng, depth, dtype):
    counts = rng.poisson(0.5, (25, 2**depth)).astype(dtype)
    leaves, gold = rng.integers(2**depth, size=(9, 4)), rng.integers(25, size=9)
    with jax.enable_x64(dtype == "float64"):
        steps = scoring.trace_events(posterior.log_prior(counts), posterior.all_scales(counts), leaves, gold)
    direct = np.stack(
        [
            slow.log_posterior(
                slow.log_prior(counts), slow.log_conditionals(counts, 2**d), leaves >> depth - d
            )
            for d in range(depth + 1)
        ],
        1,
    )
    q = np.exp(direct)
    assert steps.closure_error.max() <= recursion.closure_tolerance(dtype, depth)
    np.testing.assert_allclose(steps.gain, np.diff(direct[np.arange(9), :, gold]), atol=2e-5)
    np.testing.assert_allclose(steps.entropy_drop, -np.diff(stats.entropy(q, axis=2)), atol=2e-5)
    np.testing.assert_allclose(steps.kl, stats.entropy(q[:, :-1], q[:, 1:], axis=2), atol=2e-5)


def test_closure_error_sees_a_recursion_that_starts_from_the_wrong_place(rng):
    counts = rng.poisson(2, (5, 4)).astype(np.float32)
    tables = [jnp.arange(5.0)[None], *posterior.all_scales(counts)[1:]]
    steps = recursion.trace(posterior.log_prior(counts), tables, jnp.array([0, 3]), jnp.array(0))
    assert steps.closure_error.min() > 1


def test_contexts_can_be_added_one_by_one(rng):
    counts = rng.poisson(2, (7, 4)).astype(np.float32)
    log_q, table = posterior.log_prior(counts), posterior.log_conditionals(counts)
    for bin in (2, 0, 2):
        log_q = recursion.add_context(log_q, table, jnp.array(bin))
    expected = slow.log_posterior(
        slow.log_prior(counts), slow.log_conditionals(counts, 4), np.array([2, 0, 2])
    )
    np.testing.assert_allclose(log_q, expected, atol=1e-5)


def test_refining_survives_zero_masses():
    fine = jnp.log(jnp.array([[0.0, 0.5], [0.0, 0.25], [1.0, 0.25], [0.0, 0.0]]))
    coarse = jnp.log(jnp.array([[0.0, 0.75], [1.0, 0.25]]))
    before = jnp.log(jnp.array([0.0, 1.0]))

    def gold(before):
        return recursion.refine(before, coarse, fine, jnp.array([0]))[1]

    assert gold(before) == 0
    assert np.isfinite(jax.grad(gold)(before)).all()


def test_permuting_leaves_changes_the_coarse_scales_only(rng):
    counts, tree = rng.poisson(1, (20, 32)), trees.Tree(np.arange(32) // 4, 3)

    def evidence(tree, depth):
        leaf_counts = pool_counts(counts, tree.leaves, 8).astype(np.float32)
        return np.asarray(posterior.log_conditionals(leaf_counts, 2**depth))[tree.bins(depth)]

    permuted = trees.permute_leaves(rng, tree)
    np.testing.assert_allclose(evidence(permuted, 3), evidence(tree, 3), atol=1e-6)
    assert np.abs(evidence(permuted, 1) - evidence(tree, 1)).max() > 0.1
