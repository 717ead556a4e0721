"""`posterior`: a masked token from the bins of its neighbours, against random trees."""

from itertools import product

import jax
import numpy as np
from matplotlib.figure import Figure

from treeheap_jax import measures, posterior
from treeheap_jax.bootstrap import sharded_bootstrap
from treeheap_jax.counts import pool_counts
from treeheap_jax.events import CONTEXT_COUNTS
from treeheap_jax.progress import track
from treeheap_jax.scoring import score_events

from . import flags, plots, probes
from .flags import Config
from .prepare import CONTROLS, Prepared, prepare, with_controls
from .results import Row, Tables, distinct, select
from .run import Run, run_experiment


def define_flags(values: Config) -> None:
    flags.define_posterior(values, "posterior")
    flags.define_hosts(values)


def main(config: Config) -> None:
    flags.check_posterior(config)
    run_experiment("posterior", config, _body, figures)


def _body(run: Run) -> None:
    data = prepare(run)
    with run.stage("scores"):
        rows, margins = _score(run, data)
    scores = run.table("scores", rows)
    with run.stage("bootstrap"):
        intervals = run.table("margins", _intervals(run, margins, data.events.line))
    with run.stage("checkpoint"):
        _save(run, data)
    run.check("scores_finite", all(None not in row.values() for row in scores))
    _claims(run, scores, intervals)
    columns = "arm bins contexts nll entropy top1 top5 mrr ece"
    run.show("scores (random trees are in scores.csv)", [r for r in scores if r["arm"] != "random"], columns)
    run.show("margins: random-tree NLL minus learned NLL, 95% intervals", select(intervals, contexts=4))


def _score(run: Run, data: Prepared) -> tuple[list[Row], dict[tuple[int, int], np.ndarray]]:
    """The rows of `scores`, and each event's margin by (bins, contexts)."""
    events, depth = data.events, data.tree.depth
    log_prior = posterior.log_prior(data.counts.sum(1, keepdims=True).astype(np.float32))
    rows: list[Row] = []

    def nlls(arm: str, replicate: int, table: jax.Array, bins: np.ndarray) -> list[jax.Array]:
        scores = [score_events(log_prior, table, bins[:, :m], events.gold) for m in CONTEXT_COUNTS]
        for m, scored in zip(CONTEXT_COUNTS, scores, strict=True):
            labels = {"arm": arm, "replicate": replicate, "bins": len(table), "contexts": m}
            rows.append(labels | measures.summarize(scored)._asdict())
        return [scored.nll for scored in scores]

    found = []
    for arm, replicate, tree in track(with_controls(data.tree, run.config.seed), "trees"):
        leaf_counts = pool_counts(data.counts, tree.leaves, 2**depth).astype(np.float32)
        for d, table in enumerate(posterior.all_scales(leaf_counts, run.config.smoothing)):
            found += nlls(arm, replicate, table, tree.bins(d)[events.contexts])
    nlls("uncompressed", 0, posterior.log_conditionals(data.counts.astype(np.float32)), events.contexts)
    by_tree = np.reshape(found, (1 + CONTROLS, -1, len(events.gold)))
    cases = product([2**d for d in range(depth + 1)], CONTEXT_COUNTS)
    return rows, dict(zip(cases, (by_tree[1:] - by_tree[0]).mean(0), strict=True))


def _intervals(run: Run, margins: dict[tuple[int, int], np.ndarray], lines: np.ndarray) -> list[Row]:
    values, rows = np.stack(list(margins.values()), 1), []
    for unit, groups in (("event", None), ("line", lines)):
        interval = sharded_bootstrap(jax.random.key(run.config.seed), values, groups, run.config.resamples)
        rows += [
            {"bins": k, "contexts": m, "unit": unit} | interval.at(i) for i, (k, m) in enumerate(margins)
        ]
    return rows


def _save(run: Run, data: Prepared) -> None:
    leaf_counts = pool_counts(data.counts, data.tree.leaves, 2**data.tree.depth)
    arrays = {
        "token_ids": data.vocabulary.ids,
        "leaves": data.tree.leaves,
        "leaf_counts": leaf_counts,
        "log_prior": posterior.log_prior(leaf_counts.astype(np.float32)),
        "log_conditionals": posterior.log_conditionals(leaf_counts.astype(np.float32)),
        probes.INPUT: np.random.default_rng(0).choice(data.tree.leaves, (probes.ROWS, 4)),
    }
    run.save("posterior", arrays, {"kind": "posterior"})


def _claims(run: Run, scores: list[Row], margins: list[Row]) -> None:
    """Only those whose scale the tree has."""
    for bins, least in ((16, 0.02), (4, 0.01)):
        for row in select(margins, bins=bins, contexts=4, unit="line"):
            statement = f"At K = {bins}, m = 4 the learned tree beats random ones by {least}"
            holds = row["mean"] >= least and (bins == 4 or row["low"] > 0)
            figures = {key: row[key] for key in ("mean", "low", "high")}
            run.claim(
                f"margin_at_{bins}",
                statement + ", with a line interval above zero" * (bins == 16),
                holds,
                **figures,
            )
    if rows := select(scores, arm="learned", bins=16):
        for measure, label in (("entropy", "entropy"), ("nll", "NLL")):
            fall = rows[0][measure] - rows[-1][measure]
            run.claim(
                f"{measure}_falls",
                f"At K = 16, {label} falls by 0.05 from m = 1 to 4",
                fall >= 0.05,
                fall=fall,
            )


def figures(tables: Tables) -> dict[str, Figure]:
    scores, margins = tables["scores"], tables["margins"]
    sizes = distinct(margins, "bins")
    by_scale, panels = plots.panels(["NLL of the hidden token", "Entropy of the posterior"], "bins K", "nats")
    for axes, measure in zip(panels, ("nll", "entropy"), strict=True):
        for colour, m in zip(plots.COLOURS, CONTEXT_COUNTS, strict=False):
            for arm, dashes in (("learned", "-"), ("random", ":")):
                rows = select(scores, arm=arm, contexts=m)
                plots.curve(
                    axes, rows, "bins", measure, color=colour, linestyle=dashes, label=f"{arm}, m = {m}"
                )
        plots.doubling_axis(axes, sizes)
    panels[0].legend(fontsize=8)
    margin, (axes,) = plots.panels(["Margin over random trees, with 95% intervals by line"], "bins K", "nats")
    for m in CONTEXT_COUNTS:
        rows = select(margins, contexts=m, unit="line")
        plots.curve(axes, rows, "bins", "mean", label=f"m = {m}")
        axes.fill_between(sizes, [row["low"] for row in rows], [row["high"] for row in rows], alpha=0.25)
    plots.doubling_axis(axes, sizes)
    axes.legend()
    return {"scales": by_scale, "margins": margin}
