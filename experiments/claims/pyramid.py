"""The published claims about the pyramid. A control's figure is the mean over its trees."""

from collections.abc import Iterator

import pandas as pd

from treeheap_jax.experiments import PyramidResults

from ..output.tables import Claim

_CONTROLS = ["random", "permutation"]


def judge(results: PyramidResults) -> Iterator[Claim]:
    # A mean is undefined if one of its values is.
    means = (
        pd.DataFrame(results.topologies)
        .groupby("arm", sort=False)
        .agg(lambda column: column.mean(skipna=False))
    )
    front, js, r2, gain = means.front_loading, means.top4_js, means.quadratic_r2, means.total_gain["learned"]
    yield Claim(
        "front_loading",
        "The first two splits give a share of the learned tree's gain that is 0.15 above random trees' "
        "and 0.10 above permutations', of a total gain of at least 0.10",
        front["learned"] - front["random"] >= 0.15
        and front["learned"] - front["permutation"] >= 0.10
        and gain >= 0.10,
        {**front, "total_gain": gain},
    )
    yield Claim(
        "top4_reconstruction",
        "Four splits rebuild the field 5% better than in both controls",
        1e-6 < js["learned"] <= 0.95 * js[_CONTROLS].min(skipna=False),
        dict(js),
    )
    yield Claim(
        "parent_predicts_child",
        "The quadratic R² is 0.10, and 0.02 above both controls",
        r2["learned"] >= 0.10 and r2["learned"] >= r2[_CONTROLS].max(skipna=False) + 0.02,
        dict(r2),
    )
