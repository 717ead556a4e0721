"""`numerics`: the fast path against the float64 reference, on real data and the device at hand."""

from itertools import chain

import jax
import numpy as np
from matplotlib.figure import Figure

from treeheap_jax import posterior
from treeheap_jax.codec import ARMS
from treeheap_jax.codec.base import check_contexts
from treeheap_jax.counts import pool_counts
from treeheap_jax.numerics import DTYPES, Comparison, compare
from treeheap_jax.progress import track
from treeheap_jax.recursion import closure_tolerance
from treeheap_jax.scoring import trace_events

from . import flags, numerics_cases, plots
from .flags import Config
from .prepare import Prepared, prepare
from .results import Tables, distinct, select
from .run import Run, run_experiment


def define_flags(values: Config) -> None:
    flags.define_posterior(values, "numerics")
    flags.define_list(values, "arms", list(ARMS), "The codecs to compare.", list(ARMS))


def main(config: Config) -> None:
    flags.check_posterior(config)
    check_contexts(max(1 << (config.context_vocab.bit_length() - 1), 2))
    run_experiment("numerics", config, _body, figures)


def _body(run: Run) -> None:
    data, seed = prepare(run, count_heldout=True), run.config.seed
    cases = chain(
        numerics_cases.posterior_cases(data, seed),
        numerics_cases.pyramid_cases(data),
        *(numerics_cases.codec_cases(data, arm, seed) for arm in run.config.arms),
    )
    with run.stage("comparisons"):
        found = [
            compare(dtype=dtype, **case._asdict()) for case in track(cases, "functions") for dtype in DTYPES
        ]
    with run.stage("closure"):
        found += [_closure(data, run.config.smoothing, dtype) for dtype in DTYPES]
    for row in found:
        run.check(f"{row.function} in {row.dtype}", row.passed)
    run.show(
        f"errors on {jax.local_devices()[0].device_kind}",
        run.table("errors", [row._asdict() for row in found]),
    )


def _closure(data: Prepared, smoothing: str, dtype: str) -> Comparison:
    """The recursive posterior against the direct one, over all events. Both come from the fast path."""
    tree, events = data.tree, data.events
    counts = pool_counts(data.counts, tree.leaves, 2**tree.depth).astype(dtype)
    with jax.enable_x64(dtype == "float64"):
        tables = posterior.all_scales(counts, smoothing)
        steps = trace_events(posterior.log_prior(counts), tables, tree.leaves[events.contexts], events.gold)
    error, tolerance = float(steps.closure_error.max()), closure_tolerance(dtype, tree.depth)
    return Comparison("closure", dtype, error, np.nan, tolerance, error <= tolerance)


def figures(tables: Tables) -> dict[str, Figure]:
    rows = [row for row in tables["errors"] if row["tolerance"] and row["max_abs_error"]]
    figure, (axes,) = plots.panels(["Error as a share of the tolerance"], "error / tolerance")
    for dtype in DTYPES:
        own = select(rows, dtype=dtype)
        shares = [row["max_abs_error"] / row["tolerance"] for row in own]
        axes.scatter(shares, [row["function"] for row in own], label=dtype, s=18)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.invert_yaxis()
    figure.legend(loc="outside lower center", ncols=2)
    figure.set_figheight(1.5 + 0.2 * len(distinct(rows, "function")))
    return {"errors": figure}
