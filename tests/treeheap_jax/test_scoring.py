import numpy as np
import pytest

from treeheap_jax.errors import InputError
from treeheap_jax.probability import scoring
from treeheap_jax.reference import posterior as slow


def tables(rng, bins, targets=40):
    counts = rng.gamma(0.7, 5, (targets, bins))
    return slow.log_prior(counts).astype(np.float32), slow.log_conditionals(counts, bins).astype(np.float32)


@pytest.mark.parametrize(("size", "seen"), [(1, 1), (2, 4), (16, 2), (64, 4)])
def test_events_that_share_a_posterior_get_their_own_scores(rng, size, seen):
    prior, table = tables(rng, size)
    bins, gold = rng.integers(size, size=(777, seen)), rng.integers(40, size=777)
    found = scoring.score_events(prior, table, bins, gold)
    expected = slow.scores(slow.log_posterior(prior.astype(float), table.astype(float), bins), gold)
    for name, values in expected.items():
        np.testing.assert_allclose(getattr(found, name), values, atol=2e-5, err_msg=name)


@pytest.mark.parametrize(("bin", "gold"), [(4, 0), (-1, 0), (0, 40)])
def test_indices_outside_the_tables_are_refused(rng, bin, gold):
    with pytest.raises(InputError, match="must lie in"):
        scoring.score_events(*tables(rng, 4), np.array([[bin]]), np.array([gold]))


def test_retrieval_scores_only_targets_with_heldout_counts(rng):
    (prior, table), heldout = tables(rng, 8), rng.poisson(3, (40, 8))
    heldout[::3] = 0
    gold = np.flatnonzero(heldout.any(1))
    expected = slow.scores(prior + heldout[gold] @ table.astype(float), gold)
    found = scoring.retrieve(prior, table, heldout)
    np.testing.assert_allclose(found.nll, expected["nll"], atol=1e-4)
    np.testing.assert_array_equal(found.rank, expected["rank"])


def test_multisets_stay_apart_when_their_numbers_pass_64_bits(rng):
    prior, table = tables(rng, 256)
    bins = np.array([[first, *[255] * 9] for first in range(4)])
    expected = slow.scores(
        slow.log_posterior(prior.astype(float), table.astype(float), bins), np.zeros(4, int)
    )
    found = scoring.score_events(prior, table, bins, np.zeros(4, int))
    np.testing.assert_allclose(found.nll, expected["nll"], atol=1e-4)
