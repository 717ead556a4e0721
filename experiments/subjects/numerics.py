"""`numerics`: checks the fast path against the float64 reference, on real data and the device at hand."""

from collections.abc import Mapping

import jax

from treeheap_jax.evaluation.numerics import Deviation
from treeheap_jax.experiments import NumericsConfig, NumericsResults, run_numerics
from treeheap_jax.models.stored import Saved
from treeheap_jax.storage.runs import FinishedRun

from ..experiment import Experiment
from ..explanations import Explanations
from ..findings import Answer
from ..output.tables import Output, Table
from ..plotting import plots
from ..plotting.drawing import Drawing
from ..plotting.plots import Tables
from . import posterior

_MAIN_ROWS = 5


def present(results: NumericsResults, saved: Mapping[str, Saved]) -> Output:
    errors = Table(Deviation._fields, results.errors)
    return Output({"errors": errors}, [errors.view(f"errors on {jax.local_devices()[0].device_kind}")])


def answer(run: FinishedRun) -> Answer:
    rows = sorted(run.results["tables"]["errors"], key=lambda row: -Deviation(**row).share_of_tolerance())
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


def figures(tables: Tables) -> dict[str, Drawing]:
    rows = tables["errors"].query("tolerance > 0 and max_abs_error > 0")
    figure, (axes,) = plots.panels(["Error as a share of the tolerance"], "error / tolerance")
    for index, (dtype, errors) in enumerate(rows.groupby("dtype")):
        shares, marker = errors.max_abs_error / errors.tolerance, plots.look(index)["marker"]
        axes.scatter(shares, errors.function.tolist(), label=dtype, s=18, marker=marker)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.minorticks_off()
    axes.invert_yaxis()
    figure.set_size_inches(7, 1.3 + 0.2 * rows.function.nunique())
    plots.legend(figure)
    caption = (
        "Each function's largest difference from a plain NumPy version in float64, divided by what rounding "
        "may explain. Further left is better, and a point to the right of the line at 1 fails. Functions "
        "that agree exactly are left out."
    )
    return {"errors": Drawing(figure, caption)}


EXPERIMENT = Experiment(
    name="numerics",
    config=NumericsConfig,
    run=run_numerics,
    present=present,
    answer=answer,
    figures=figures,
    explanations=Explanations.read(__file__, "bins.toml", "numerics.toml"),
    scoring=lambda results, split: "The inputs are real counts and tokens from the text.",
    task=posterior.TASK,
    measures=("nll", "top1"),
    ranked_in_reports=False,
    model_names=posterior.EXPERIMENT.model_names,
)
