import numpy as np
import pytest
from scipy import special, stats
from sklearn.decomposition import PCA
from sklearn.metrics.pairwise import cosine_similarity

from treeheap_jax import codec as codecs
from treeheap_jax.codec import base, baselines, measures
from treeheap_jax.data.corpus import HELDOUT


def test_geometry_matches_scikit_learn(rng):
    roots = rng.normal(1, [1, 2, 3, 0.1], (50, 4))
    found = measures.geometry(roots)
    rank = np.exp(stats.entropy(PCA().fit(roots).explained_variance_ratio_))
    assert found[0] == pytest.approx(rank, rel=1e-4)
    assert found[1] == pytest.approx(cosine_similarity(roots)[~np.eye(50, dtype=bool)].mean(), abs=1e-5)


def test_baselines_and_share():
    p, counts = np.array([[0.9, 0.1], [0.2, 0.8]]), np.array([[3.0, 0.0], [0.0, 1.0]])
    tables = measures.baseline_logits(p, np.array([0.75, 0.25]))
    found = [float(codecs.pair_nll(tables[name], counts)) for name in ("uniform", "prior", "direct")]
    expected = -np.log([0.5**4, 0.75**3 * 0.25, 0.9**3 * 0.8]) / 4
    np.testing.assert_allclose(found, expected, rtol=1e-6)
    assert measures.share(float(expected[1:].mean()), *found[1:]) == pytest.approx(0.5, abs=1e-5)


def test_shuffling_damages_only_outputs_that_differ(rng):
    counts = 9 * np.eye(20)
    assert measures.shuffle_damage(rng, np.tile(rng.normal(size=20), (20, 1)), counts) == 0
    assert measures.shuffle_damage(rng, counts, counts) > 7


def test_thinning_keeps_every_count(rng):
    training = rng.poisson(30, (40, 40))
    fit, dev, _ = codecs.split_counts(training, training)
    np.testing.assert_array_equal(fit + dev, training)
    assert fit.sum() / training.sum() == pytest.approx(0.8, abs=0.01)


def test_low_rank_recovers_a_planted_table(rng):
    truth = special.log_softmax(0.7 * rng.normal(size=(40, 2)) @ rng.normal(size=(2, 32)), 1)
    fit, dev, test = rng.poisson(2000 * np.exp(truth), (3, 40, 32)).astype(np.float32)
    excess = [
        codecs.pair_nll(baselines.choose_low_rank(fit, dev, dim).logits, test) - codecs.pair_nll(truth, test)
        for dim in (1, 3)
    ]
    assert excess[0] > 0.05 and 0 < excess[1] < 0.005


def test_the_learned_order_puts_like_contexts_side_by_side(rng):
    kinds = rng.permutation(np.arange(16) % 2)
    order = base.leaf_order("learned", rng.poisson(1 + 20 * np.eye(2)[:, kinds]).astype(np.float32), 0)
    assert sorted(order) == list(range(16)) and len(set(kinds[order[:8]])) == 1


def test_swapped_neighbours_come_from_another_occurrence_of_the_same_token(rng, text, vocabulary):
    found = measures.collect_occurrences(text.corpus, vocabulary, 300, HELDOUT)
    own = np.arange(len(found.target))
    swapped = measures.swap_neighbours(rng, found._replace(left=np.tile(own[:, None], 4)))
    donor = swapped.left[:, 0]
    assert (donor != own).all() and (found.target[donor] == found.target).all()
    np.testing.assert_array_equal(swapped.right, found.right)


def test_smoothing_finds_the_strength_of_a_planted_dirichlet(rng):
    truth = rng.dirichlet(np.full(40, 200 / 40), 2000)
    fit, dev = (rng.multinomial(size, truth).astype(np.float32) for size in (100, 1000))
    logits, strength = baselines.choose_smoothing(fit, dev)
    assert strength == pytest.approx(200, rel=0.1)
    np.testing.assert_allclose(np.exp(logits).sum(1), 1, atol=1e-5)
