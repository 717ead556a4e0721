"""`occurrence`: a token's own left neighbours against none and against another's, for the weakest codec."""

from treeheap_jax.storage.runs import FinishedRun

from ...output.rows import distinct, select
from ...output.wording import Lead, number
from .base import Answer, lead_columns, lowest, verdict


def answer(run: FinishedRun) -> Answer:
    tables = run.results["tables"]
    split = tables["comparisons"][-1]["split"]
    comparisons = select(tables["comparisons"], split=split)
    where = {"codec": lowest(comparisons, lambda row: row["low"])["codec"], "split": split}
    leads = {row["against"]: Lead.of(row) for row in select(comparisons, **where)}
    arms = {row["arm"]: row for row in select(tables["arms"], **where)}
    own, stronger = arms["occurrence"], lowest(leads, lambda rival: leads[rival].mean)

    details = [
        f"Dev chose a weight of {own['weight']:g} for the left neighbours"
        + ("." if own["weight"] else ", so they go unused.")
    ]
    if leads["type"].mean != leads["swapped"].mean:
        details.append(f"The stronger baseline is `{stronger}`.")
    codecs = len(distinct(comparisons, "codec"))
    weakest = f" This is the weakest result among {codecs} codecs." if codecs > 1 else ""
    return Answer(
        question="Do the words to a token's left, folded into its root, help to predict those to its right?",
        verdict=verdict(*leads.values()),
        finding=f"With its own left neighbours, the NLL of the right ones is {number(own['nll'])}. That is "
        f"{leads['type'].than('with no neighbours, `type`')}, and "
        f"{leads['swapped'].than('with those of another occurrence, `swapped`')}.{weakest}",
        details=details,
        split=split,
        main=[
            {"arm": arm, "weight": arms[arm]["weight"], "nll": arms[arm]["nll"]}
            | lead_columns(leads.get(arm))
            for arm in ("occurrence", *leads)
        ],
        headline={"arms": where | {"arm": "occurrence"}, "comparisons": where | {"against": stronger}},
    )
