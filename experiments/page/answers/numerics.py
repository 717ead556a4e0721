"""`numerics`: whether every function is within its tolerance of the reference."""

import math

from treeheap_jax.storage.results import Row
from treeheap_jax.storage.runs import FinishedRun

from .base import Answer

_MAIN_ROWS = 5


def answer(run: FinishedRun) -> Answer:
    rows = sorted(run.results["tables"]["errors"], key=_share_of_tolerance, reverse=True)
    worst, failed = rows[0], sum(not row["passed"] for row in rows)
    size = "an error that is not a finite number"
    if None not in (worst["max_abs_error"], worst["tolerance"]):
        size = "an error of {max_abs_error:.1e} where {tolerance:.1e} is allowed".format(**worst)
    return Answer(
        question="Does the fast code compute the same numbers as the plain formulas in double precision?",
        verdict="No." if failed else "Yes.",
        finding=f"On {run.results['environment'].get('device')}, {len(rows) - failed} of {len(rows)} "
        f"comparisons are within their tolerance. The worst for its tolerance is `{worst['function']}` in "
        f"{worst['dtype']}, with {size}.",
        details=["Nothing is sampled, so there are no intervals."],
        main=rows[:_MAIN_ROWS],
        headline={"errors": {key: worst[key] for key in ("function", "dtype")}},
    )


def _share_of_tolerance(row: Row) -> float:
    if row["max_abs_error"] is None or not row["tolerance"]:
        return 0 if row["passed"] else math.inf
    return row["max_abs_error"] / row["tolerance"]
