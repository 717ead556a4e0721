import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats
from sklearn import metrics

from treeheap_jax.evaluation import measures


def test_measures_match_scipy_and_scikit_learn(rng):
    logits, gold = 2 * rng.normal(size=(300, 12)), np.arange(300) % 12
    q = special.softmax(logits, 1)
    found = measures.summarize(jax.vmap(measures.score)(logits, gold))
    assert found.nll == pytest.approx(metrics.log_loss(gold, q), abs=1e-5)
    assert found.entropy == pytest.approx(stats.entropy(q, axis=1).mean(), abs=1e-5)
    assert found.top1 == pytest.approx(metrics.top_k_accuracy_score(gold, q, k=1))
    assert found.top5 == pytest.approx(metrics.top_k_accuracy_score(gold, q, k=5))
    assert found.mrr == pytest.approx(metrics.label_ranking_average_precision_score(np.eye(12)[gold], q))


def test_ties_go_to_the_earlier_target():
    assert measures.score(jnp.array([1.0, 2.0, 1.0, 1.0]), jnp.arange(4)).rank.tolist() == [2, 1, 3, 4]


def test_calibration_error_weighs_each_bin_by_its_events():
    confidence, rank = jnp.array([0.95, 0.97, 0.21, 1.0]), jnp.array([1, 2, 1, 1])
    summary = measures.summarize(measures.Scores(confidence, confidence, confidence, rank))
    assert summary.ece == pytest.approx((abs(2.92 - 2) + abs(0.21 - 1)) / 4, abs=1e-6)


def test_an_impossible_candidate_adds_no_entropy():
    assert measures.score(jnp.array([0.0, 0.0, -jnp.inf]), jnp.array(0)).entropy == pytest.approx(np.log(2))


def test_ties_rank_by_their_place_whatever_their_sign(rng):
    logits = rng.choice([-np.inf, -2.5, -0.0, 0.0, 1.5], 101).astype(np.float32)
    expected = 1 + np.argsort(np.argsort(-logits, kind="stable"))
    np.testing.assert_array_equal(measures.score(logits, np.arange(101)).rank, expected)
