"""`compare` on simulated scores, whose true difference is known."""

import numpy as np
import pytest
from scipy import stats

import treeheap_jax
from treeheap_jax.errors import InputError
from treeheap_jax.evaluation import paired
from treeheap_jax.evaluation.event_scores import EventScores, Model, SplitScores

LINES, TRUTH = 300, 0.1


def run(lines, nll, weight=None, seeds=(None,), names=("model",)):
    weight = np.ones(len(lines)) if weight is None else weight
    models = [Model(name, {"arm": name}, name, seed=seed) for name in names for seed in seeds]
    return EventScores(models, {"dev": SplitScores(lines, weight, np.atleast_2d(nll), "same", {})})


def simulated(rng):
    """Lines of unequal length. A line's events share their difficulty and a part of the difference."""
    lines = np.repeat(np.arange(LINES), rng.integers(1, 20, LINES))
    other = rng.gamma(2, 2, len(lines)) + rng.normal(0, 1, LINES)[lines]
    return lines, other - TRUTH + rng.normal(0, 0.3, LINES)[lines] + rng.normal(0, 0.5, len(lines)), other


@pytest.mark.slow
def test_the_interval_by_line_covers_the_true_difference():
    covered = []
    for seed in range(600):
        lines, own, other = simulated(np.random.default_rng(seed))
        (found,) = treeheap_jax.compare(run(lines, own), run(lines, other), seed=seed, resamples=500)
        covered.append(found.low <= TRUTH <= found.high)
    assert 0.92 <= np.mean(covered) <= 0.98


@pytest.mark.parametrize("other_seeds", [(0, 1, 2, 3), (7, 8, 9, 10, 11), (7,), (None,)])
def test_the_interval_over_seeds_covers_the_true_difference(other_seeds):
    rng, covered, spread = np.random.default_rng(0), [], 0.1 if len(other_seeds) > 1 else 0.2
    for _ in range(1000):
        own = {seed: TRUTH + rng.normal(0, 0.2) for seed in range(4)}
        other = {seed: 0.0 if seed is None else rng.normal(0, spread) for seed in other_seeds}
        _, low, high = paired.over_seeds(own, other)
        covered.append(low <= TRUTH <= high)
    assert 0.92 <= np.mean(covered) <= 0.98


def test_weighted_events_and_seeds_agree_with_scipy(rng):
    lines, weight = np.arange(LINES), rng.integers(1, 50, LINES).astype(float)
    own, other = rng.normal(5, 1, (2, 3, LINES))
    by_line, by_seed = treeheap_jax.compare(
        run(lines, own, weight, (1, 2, 3)), run(lines, other[::-1], weight, (3, 2, 1)), resamples=4000
    )
    expected = stats.bootstrap(
        ((other - own).mean(0), weight),
        lambda values, weights, axis: np.average(values, axis, weights),
        paired=True,
        method="percentile",
        rng=rng,
    ).confidence_interval
    assert (by_line.low, by_line.high) == pytest.approx(expected, abs=0.01)
    means = [np.average(side, 1, weight) for side in (other, own)]
    assert (by_seed.low, by_seed.high) == pytest.approx(stats.ttest_rel(*means).confidence_interval())
    assert by_line.mean == pytest.approx(by_seed.mean) == by_line.against_value - by_line.value


def test_a_run_stands_for_its_best_design_on_the_mean_of_its_seeds():
    lines = np.arange(LINES)
    scores = run(lines, np.repeat([[1.0], [5], [2], [3]], LINES, 1), seeds=(1, 2), names=("lucky", "steady"))
    found = treeheap_jax.compare(scores, scores, against_model="lucky")[0]
    assert (found.model, found.mean, found.labels) == ("steady", 0.5, {"arm": "steady", "seeds": [1, 2]})
    assert treeheap_jax.compare(scores, scores, model="lucky-seed1", against_model="steady")[0].mean == 1.5
    with pytest.raises(InputError, match="no model 'other'. Choose from lucky, steady"):
        treeheap_jax.compare(scores, scores, model="other")
