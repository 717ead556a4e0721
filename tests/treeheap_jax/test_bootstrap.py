import jax
import numpy as np
import pytest
from scipy import stats

from treeheap_jax.evaluation import bootstrap, measures
from treeheap_jax.evaluation import paired as comparison


def test_interval_agrees_with_scipy(rng):
    values = rng.exponential(size=(500, 2))
    found = bootstrap.bootstrap(jax.random.key(0), bootstrap.make_units(values), 4000)
    expected = stats.bootstrap((values,), np.mean, method="percentile", rng=rng).confidence_interval
    np.testing.assert_allclose(found.mean, values.mean(0), rtol=1e-5)
    np.testing.assert_allclose([found.low, found.high], expected, atol=0.008)


def test_copies_within_a_line_narrow_only_the_interval_by_event(rng):
    once = rng.normal(size=(100, 1))
    values, lines = np.repeat(once, 16, 0), np.repeat(np.arange(100) * 10, 16)
    widths = [
        float((found := bootstrap.sharded_bootstrap(jax.random.key(0), *data)).high[0] - found.low[0])
        for data in ((once,), (values, lines), (values,))
    ]
    assert widths[1] == pytest.approx(widths[0], rel=1e-4)
    assert widths[2] == pytest.approx(widths[0] / 4, rel=0.15)


def test_constant_data_has_no_width():
    found = bootstrap.sharded_bootstrap(jax.random.key(0), np.full((999, 1), 0.1), np.arange(999) % 7)
    assert found.low == found.mean == found.high == np.float32(0.1)


def test_spreading_resamples_over_devices_changes_nothing(rng):
    values, key = rng.normal(size=(200, 3)), jax.random.key(3)
    whole = bootstrap.bootstrap(key, bootstrap.make_units(values), 101)
    np.testing.assert_allclose(bootstrap.sharded_bootstrap(key, values, resamples=101), whole, atol=1e-6)


def test_pairs_that_share_their_draws_get_the_intervals_that_they_get_alone(rng, monkeypatch):
    monkeypatch.setattr(comparison, "_MOST_VALUES", 2 * 60 * 33)  # Two pairs at a time.
    sides = [
        measures.Scores(*rng.random((3, 60), np.float32), rng.integers(1, 3, 60, np.int32)) for _ in range(4)
    ]
    pairs, key, lines = [(side, sides[0]) for side in sides[1:]], jax.random.key(0), np.arange(60) // 3
    for pair, found in zip(pairs, comparison.improvements(key, pairs, lines, 50), strict=True):
        (alone,) = comparison.improvements(key, [pair], lines, 50)
        np.testing.assert_allclose(jax.tree.leaves(found), jax.tree.leaves(alone), atol=1e-6)


def test_improvements_are_the_differences_of_the_summaries(rng):
    gold = rng.integers(5, size=400)
    noise = rng.normal(size=(400, 5))
    good, bad = (jax.device_get(jax.vmap(measures.score)(x, gold)) for x in (noise + np.eye(5)[gold], noise))
    (found,) = comparison.improvements(jax.random.key(0), [(good, bad)], np.arange(400) // 4, 200)
    for name, sign in (("nll", -1), ("entropy", -1), ("top1", 1), ("ece", -1)):
        gain = sign * (getattr(measures.summarize(good), name) - getattr(measures.summarize(bad), name))
        assert found[name][0] == pytest.approx(float(gain), abs=1e-5)
    mean, low, high = found["nll"]
    assert 0 < low < mean < high
