import numpy as np
import pytest

from treeheap_experiments.output.rows import mean_of, select


def test_the_recursion_gains_what_the_direct_posterior_gains(treeheap):
    results = treeheap.read(treeheap.finished("pyramid"))
    tables, scores = results["tables"], treeheap.read(treeheap.finished("posterior"))["tables"]["scores"]
    assert [row["arm"] for row in tables["topologies"]] == ["learned"] + ["random"] * 3 + ["permutation"] * 3
    for row in tables["topologies"][:4]:
        same = {"arm": row["arm"], "replicate": row["replicate"]}
        gains = -np.diff([score["nll"] for score in select(scores, contexts=4, **same)])
        assert [step["gain"] for step in select(tables["depths"], **same)] == pytest.approx(gains, abs=1e-5)
        defined = gains.sum() > np.abs(gains).sum() / 3
        share = pytest.approx(gains[:2].sum() / gains.sum(), abs=1e-3) if defined else None
        assert row["front_loading"] == share and (defined or row["arm"] != "learned")
        assert 0 < row["closure_error"] <= 2e-5
    assert set(results["claims"]) == {"front_loading", "top4_reconstruction", "parent_predicts_child"}


def test_leaf_permutations_keep_the_finest_scale(treeheap):
    tables = treeheap.read(treeheap.finished("pyramid"))["tables"]
    for table, key, same in (("topologies", "total_gain", {}), ("retrieval", "nll", {"bins": 16})):
        learned, permuted = (
            mean_of(tables[table], key, arm=arm, **same) for arm in ("learned", "permutation")
        )
        assert permuted == pytest.approx(learned, abs=1e-4)
    assert mean_of(tables["reconstruction"], "js", k=15) == pytest.approx(0, abs=1e-6)
