from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.naive_bayes import MultinomialNB

from treeheap_jax.errors import InputError
from treeheap_jax.probability import posterior

over_events = jax.vmap(posterior.log_posterior, (None, None, 0))


def test_posterior_is_the_enumerated_joint_conditioned_on_the_bins(rng):
    counts = rng.poisson(3, (5, 4)).astype(np.float32)
    prior = counts.sum(1) / counts.sum()
    conditional = (counts + 0.05) / (counts + 0.05).sum(1, keepdims=True)
    joint = np.einsum("t,ta,tb,tc->abct", prior, conditional, conditional, conditional).reshape(64, 5)
    assert joint.sum() == pytest.approx(1)
    bins = np.array(list(product(range(4), repeat=3)))
    found = over_events(posterior.log_prior(counts), posterior.log_conditionals(counts), bins)
    np.testing.assert_allclose(np.exp(found), joint / joint.sum(1, keepdims=True), atol=1e-6)


@pytest.mark.parametrize(("smoothing", "alpha"), [("leaf", 0.2), ("scale", 0.05)])
def test_posterior_is_scikit_learns_naive_bayes(rng, smoothing, alpha):
    counts, bins = rng.poisson(1, (30, 16)).astype(np.float32), rng.integers(4, size=(40, 4))
    bayes = MultinomialNB(alpha=alpha, class_prior=counts.sum(1) / counts.sum())
    bayes.fit(counts.reshape(30, 4, 4).sum(2), np.arange(30))
    table = posterior.log_conditionals(counts, 4, smoothing=smoothing)
    found = over_events(posterior.log_prior(counts), table, bins)
    np.testing.assert_allclose(found, bayes.predict_log_proba(np.eye(4)[bins].sum(1)), atol=1e-5)


def test_only_leaf_smoothing_makes_a_parent_the_sum_of_its_leaves(rng):
    counts = rng.poisson(0.5, (6, 8)).astype(np.float32)
    for smoothing, adds_up in (("leaf", True), ("scale", False)):
        *_, coarse, fine = map(np.exp, posterior.all_scales(counts, smoothing))
        assert np.allclose(fine[::2] + fine[1::2], coarse, atol=1e-6) == adds_up


def test_a_target_without_counts_keeps_one_count_in_the_prior():
    prior = np.exp(posterior.log_prior(jnp.array([[2.0, 1.0], [0.0, 0.0]])))
    np.testing.assert_allclose(prior, [0.75, 0.25], rtol=1e-6)


def test_gradient_by_the_counts_is_finite_at_zero_and_matches_a_difference():
    def nll(counts):
        tables = posterior.log_prior(counts), posterior.log_conditionals(counts)
        return -posterior.log_posterior(*tables, jnp.array([0, 1]))[0]

    counts, step = jnp.array([[4.0, 2.0], [0.0, 0.0], [1.0, 5.0]]), jnp.zeros((3, 2)).at[0, 1].set(0.01)
    gradient = jax.grad(nll)(counts)
    assert np.isfinite(gradient).all()
    np.testing.assert_allclose(gradient[0, 1], (nll(counts + step) - nll(counts - step)) / 0.02, rtol=1e-2)


@pytest.mark.parametrize("bin", [-1, 4])
def test_a_bin_outside_the_table_is_nan_and_not_clamped(bin):
    assert np.isnan(posterior.log_posterior(jnp.zeros(3), jnp.zeros((4, 3)), jnp.array([0, bin]))).all()


def test_impossible_settings_are_named():
    with pytest.raises(InputError, match="Smoothing"):
        posterior.log_conditionals(jnp.ones((2, 4)), smoothing="none")
    with pytest.raises(InputError, match="divide"):
        posterior.log_conditionals(jnp.ones((2, 4)), 3)
