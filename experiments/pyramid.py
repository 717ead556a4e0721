"""`pyramid`: retrieval, the mass pyramid and the coarse-to-fine recursion, against both controls."""

from collections import defaultdict

import numpy as np
from matplotlib.figure import Figure

from treeheap_jax import measures, posterior, pyramid
from treeheap_jax.counts import pool_counts
from treeheap_jax.errors import InputError
from treeheap_jax.progress import track
from treeheap_jax.recursion import closure_tolerance
from treeheap_jax.scoring import retrieve, trace_events
from treeheap_jax.trees import Tree

from . import flags, plots, tree_figure
from .flags import Config
from .prepare import Prepared, prepare, with_controls
from .results import Row, Tables, distinct, mean_of, select
from .run import Run, run_experiment

_KEPT_SPLITS = (1, 2, 4, 8, 15)
_CONTROLS = ("random", "permutation")


def define_flags(values: Config) -> None:
    flags.define_posterior(values, "pyramid")
    flags.define_hosts(values)


def main(config: Config) -> None:
    flags.check_posterior(config)
    if config.depth < 2:
        raise InputError("The pyramid compares a node with its parent, so it needs --depth=2 or more.")
    run_experiment("pyramid", config, _body, figures)


def _body(run: Run) -> None:
    data = prepare(run, count_heldout=True)
    tables: dict[str, list[Row]] = defaultdict(list)
    with run.stage("measures"):
        for arm, replicate, tree in track(
            with_controls(data.tree, run.config.seed, permutations=True), "trees"
        ):
            for name, rows in _measure(data, tree, run.config.smoothing).items():
                tables[name] += [{"arm": arm, "replicate": replicate} | row for row in rows]
    topologies, depths, retrieval, _ = (run.table(name, rows) for name, rows in tables.items())
    run.table("leaves", tree_figure.leaf_rows(data))
    tolerance = closure_tolerance("float32", data.tree.depth)
    run.check(
        "closure",
        all(row["closure_error"] is not None and row["closure_error"] <= tolerance for row in topologies),
    )
    _claims(run, topologies)
    run.show("topologies", topologies)
    run.show("depths (the controls are in depths.csv)", select(depths, arm="learned"))
    run.show("retrieval (more controls are in retrieval.csv)", select(retrieval, replicate=0))


def _measure(data: Prepared, tree: Tree, smoothing: str) -> dict[str, list[Row]]:
    assert data.heldout is not None
    counts, heldout = (
        pool_counts(table, tree.leaves, 2**tree.depth) for table in (data.counts, data.heldout)
    )
    log_prior, scales = (
        posterior.log_prior(counts.astype(np.float32)),
        posterior.all_scales(counts.astype(np.float32), smoothing),
    )
    fields, weights, totals = np.exp(scales[-1].T), np.exp(np.asarray(log_prior, np.float64)), heldout.sum(1)
    steps = trace_events(log_prior, scales, tree.leaves[data.events.contexts], data.events.gold)
    seen = (heldout / np.maximum(totals, 1)[:, None]).astype(np.float32)
    by_depth = {
        "detail_energy": np.average(pyramid.detail_energy(fields), 0, weights),
        "cross_entropy": np.average(pyramid.cross_entropy_by_depth(seen, fields), 0, weights * (totals > 0)),
        **{name: getattr(steps, name).mean(0, np.float64) for name in ("gain", "entropy_drop", "kl")},
    }
    js = {
        k: np.average(pyramid.jensen_shannon(fields, pyramid.top_k_field(fields, k)), 0, weights)
        for k in _KEPT_SPLITS
    }
    total = by_depth["gain"].sum()
    topology = {
        "closure_error": steps.closure_error.max(),
        "total_gain": total,
        "front_loading": by_depth["gain"][:2].sum() / total if total else np.nan,
        "top4_js": js[4],
        "linear_r2": pyramid.edge_r2(fields, quadratic=False),
        "quadratic_r2": pyramid.edge_r2(fields),
    }
    found = [
        retrieve(log_prior, table, heldout.reshape(len(heldout), len(table), -1).sum(2)) for table in scales
    ]
    summaries = map(measures.summarize, found)
    return {
        "topologies": [topology],
        "depths": [
            {"depth": d + 1} | {name: values[d] for name, values in by_depth.items()}
            for d in range(tree.depth)
        ],
        "retrieval": [
            {"bins": 2**d, "nll": s.nll, "top1": s.top1, "mrr": s.mrr} for d, s in enumerate(summaries)
        ],
        "reconstruction": [{"k": k, "js": value} for k, value in js.items()],
    }


def _claims(run: Run, topologies: list[Row]) -> None:
    def by_arm(key: str) -> dict[str, float]:
        return {arm: mean_of(topologies, key, arm=arm) for arm in ("learned", *_CONTROLS)}

    front, js, r2, gain = map(by_arm, ("front_loading", "top4_js", "quadratic_r2", "total_gain"))
    ahead = front["learned"] - front["random"] >= 0.15 and front["learned"] - front["permutation"] >= 0.10
    statement = (
        "Front-loading is 0.15 above random trees and 0.10 above permutations, with a total gain of 0.10"
    )
    run.claim(
        "front_loading", statement, ahead and gain["learned"] >= 0.10, **front, total_gain=gain["learned"]
    )
    sparser = all(js["learned"] <= 0.95 * js[arm] for arm in _CONTROLS) and js["learned"] > 1e-6
    run.claim(
        "top4_reconstruction", "Four splits rebuild the field 5% better than in both controls", sparser, **js
    )
    regular = r2["learned"] >= 0.10 and all(r2["learned"] >= r2[arm] + 0.02 for arm in _CONTROLS)
    run.claim(
        "parent_predicts_child", "The quadratic R² is 0.10, and 0.02 above both controls", regular, **r2
    )


def figures(tables: Tables) -> dict[str, Figure]:
    titles = {
        "gain": "Gain in gold log probability",
        "detail_energy": "Detail energy",
        "cross_entropy": "Held-out cross-entropy",
    }
    by_depth, panels = plots.panels(list(titles.values()), "depth")
    retrieval, (ranks, rebuilt) = plots.panels(["Retrieval", "Top-k reconstruction"])
    for colour, arm in zip(plots.COLOURS, ("learned", *_CONTROLS), strict=False):
        rows = select(tables["depths"], arm=arm)
        for axes, key in zip(panels, titles, strict=True):
            plots.curve(axes, rows, "depth", key, label=arm, color=colour)
            axes.scatter(
                [row["depth"] for row in rows], [row[key] for row in rows], s=10, color=colour, alpha=0.4
            )
            axes.set_xticks(distinct(rows, "depth"))
        plots.curve(ranks, select(tables["retrieval"], arm=arm), "bins", "mrr", label=arm)
        plots.curve(rebuilt, select(tables["reconstruction"], arm=arm), "k", "js")
    plots.doubling_axis(ranks, distinct(tables["retrieval"], "bins"))
    ranks.set(xlabel="bins K", ylabel="mean reciprocal rank")
    rebuilt.set(xlabel="splits kept", ylabel="Jensen-Shannon divergence")
    panels[0].legend()
    ranks.legend()
    return {"depths": by_depth, "retrieval": retrieval, "tree": tree_figure.draw(tables["leaves"])}
