"""The published claims about the pyramid. A control's figure is the mean over its trees."""

from collections.abc import Iterator

import pandas as pd

from treeheap_jax.experiments import PyramidResults

from ..output.tables import Claim, Figures
from ..output.wording import number

_CONTROLS = ["random", "permutation"]
_STATEMENTS = {
    "front_loading": (
        "The share of the learned tree's gain that its first two splits give is {learned}, against {random} "
        "for random trees and {permutation} for permutations. Its total gain is {total_gain}. The claim "
        "needs a share at least 0.15 above random trees' and 0.10 above permutations', of a total gain of at "
        "least 0.10."
    ),
    "top4_reconstruction": (
        "With only four splits kept, the learned tree's Jensen-Shannon divergence from the whole is "
        "{learned}, against {random} for random trees and {permutation} for permutations. The claim needs it "
        "at least 5% lower than both, and above zero."
    ),
    "parent_predicts_child": (
        "A parent's split predicts its child's with an R² of {learned}, against {random} for random trees "
        "and {permutation} for permutations. The claim needs at least 0.10, and at least 0.02 above both."
    ),
}


def judge(results: PyramidResults) -> Iterator[Claim]:
    # A mean is undefined if one of its values is.
    means = (
        pd.DataFrame(results.topologies)
        .groupby("arm", sort=False)
        .agg(lambda column: column.mean(skipna=False))
    )
    front, js, r2, gain = means.front_loading, means.top4_js, means.quadratic_r2, means.total_gain["learned"]
    is_early = (
        front["learned"] - front["random"] >= 0.15
        and front["learned"] - front["permutation"] >= 0.10
        and gain >= 0.10
    )
    yield Claim.stated(state, "front_loading", is_early, {**front, "total_gain": gain})
    rebuilds = 1e-6 < js["learned"] <= 0.95 * js[_CONTROLS].min(skipna=False)
    yield Claim.stated(state, "top4_reconstruction", rebuilds, dict(js))
    predicts = r2["learned"] >= 0.10 and r2["learned"] >= r2[_CONTROLS].max(skipna=False) + 0.02
    yield Claim.stated(state, "parent_predicts_child", predicts, dict(r2))


def state(name: str, figures: Figures) -> str:
    decimals = 4 if name == "top4_reconstruction" else 3
    measured = {key: number(figures.get(key), decimals) for key in ("learned", *_CONTROLS, "total_gain")}
    return _STATEMENTS[name].format(**measured)
