import numpy as np
import pytest
from scipy import stats

from treeheap_jax.models import summarize_scores


def records(nlls, sizes):
    for nll, size in zip(nlls.tolist(), sizes.tolist(), strict=True):
        counts = {"tokens": size + 1, "scored": size, "rare": 1, "unknown": 0, "cut": 0, "events": 0}
        yield {"line": 1, "nll": nll, "total_nll": nll + 9, "events_nll": 0.0, **counts}


def test_lines_of_one_token_give_students_interval(rng):
    nlls = rng.gamma(3, size=20)
    summary = summarize_scores(records(nlls, np.ones(20, int)))
    assert (summary["low"], summary["high"]) == pytest.approx(
        stats.ttest_1samp(nlls, 0).confidence_interval()
    )
    assert (summary["lines"], summary["coverage"], summary["events_nll"]) == (20, 0.5, None)
    totals = (nlls + 9) / 2
    assert [summary[f"total_{name}"] for name in ("nll", "low", "high")] == pytest.approx(
        [totals.mean(), *stats.ttest_1samp(totals, 0).confidence_interval()]
    )


def test_the_interval_covers_the_truth_when_a_lines_tokens_are_alike(rng):
    covered = 0
    for _ in range(400):
        sizes = rng.integers(0, 30, 150)
        summary = summarize_scores(records(sizes * rng.normal(3, 1, 150), sizes))
        covered += summary["low"] < 3 < summary["high"]
    assert 0.92 < covered / 400 < 0.98


def test_what_is_undefined_is_none():
    assert summarize_scores([])["coverage"] is None
    summary = summarize_scores(records(np.array([6.0]), np.array([2])))
    assert (summary["nll"], summary["low"]) == (3, None)
