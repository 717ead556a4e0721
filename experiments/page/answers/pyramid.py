"""`pyramid`: how much of the tree's gain its first splits bring, against both controls."""

import math

from treeheap_jax.storage.runs import FinishedRun

from ...output.rows import distinct, mean_of, select
from ...output.wording import counted, number, percent
from .base import Answer, lowest

_MEASURES = ("total_gain", "front_loading", "top4_js", "quadratic_r2")
_CONTROLS = {"random": "random trees", "permutation": "permutations"}


def answer(run: FinishedRun) -> Answer:
    """It is about dev, as the claims are."""
    rows = run.results["tables"]["topologies"]
    means = {arm: {key: mean_of(rows, key, arm=arm) for key in _MEASURES} for arm in distinct(rows, "arm")}
    gain, share = ({arm: means[arm][key] for arm in means} for key in ("total_gain", "front_loading"))
    strongest = lowest(_CONTROLS, lambda arm: -share[arm])

    finding = (
        f"The learned tree's gain over the prior is {number(gain['learned'])} nat, against "
        f"{number(gain['random'])} for random trees. "
    )
    if math.isnan(share["learned"]):
        finding += "Its splits lose too much of what they gain for any share of that total to mean something."
    else:
        finding += f"Its first two splits give {percent(share['learned'])} of that total. " + (
            "The controls' shares are undefined."
            if math.isnan(share[strongest])
            else f"The highest share of a control is {percent(share[strongest])}, for {_CONTROLS[strongest]}."
        )
    if any(map(math.isnan, share.values())):
        verdict = "This run cannot tell."
    elif run.results["claims"]["front_loading"]["holds"]:
        verdict = "It seems so."
    else:
        verdict = "Not by the published test." if share["learned"] > share[strongest] else "It seems not."
    trees = counted(len(select(rows, arm="random")), "tree")
    return Answer(
        question="Do a learned tree's first, coarsest splits give more of its gain than other trees' do?",
        verdict=verdict,
        finding=finding,
        details=[f"These measures have no intervals. Each control's figure is the mean of {trees}."],
        main=[{"arm": arm} | measures for arm, measures in means.items()],
        headline={"topologies": {"arm": "learned"}, "sealed_topologies": {"arm": "learned"}},
    )
