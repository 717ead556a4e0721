"""`codec`: trains the arms, and measures what their roots keep."""

import logging

import numpy as np
from matplotlib.figure import Figure

from treeheap_jax import codec as codecs
from treeheap_jax.codec import measures, pair_nll
from treeheap_jax.codec.low_rank import choose_low_rank

from . import codec_claims, plots, sweep
from .flags import Config
from .results import Row, Tables, distinct, select
from .run import Run, run_experiment
from .sweep import Data, Trained

_BRANCHLESS_TOLERANCE = 1e-5
_log = logging.getLogger(__name__)


def define_flags(values: Config) -> None:
    sweep.define_flags(values, "codec", codecs.PUBLISHED_ARMS, (4, 8, 16))


def main(config: Config) -> None:
    sweep.check_flags(config)
    run_experiment("codec", config, _body, figures)


def _body(run: Run) -> None:
    data = sweep.load_data(run)
    dev, test = (measures.baselines(data.p, data.background, counts) for counts in data.counts[1:])
    with run.stage("baselines"):
        baselines = run.table("baselines", _baselines(run, data, dev, test))
    tables: dict[str, list[Row]] = {"runs": [], "unseen": [], "depths": [], "training": []}
    for trained in sweep.train_all(run, data):
        with run.stage("measures"):
            row, depths = _measure(run, data, trained, dev, test)
            tables["runs"].append(row)
            tables["depths"] += [
                trained.labels | {"depth": d, "test_nll": nll} for d, nll in enumerate(depths)
            ]
            tables["training"] += [trained.labels | point for point in trained.curve]
            tables["unseen"] += [_unseen(data, trained)] if data.unseen.test.any() else []
    tables = {name: run.table(name, rows) for name, rows in tables.items()}
    comparisons = run.table("comparisons", codec_claims.compare(tables["runs"], baselines))
    codec_claims.judge(run, comparisons, tables["runs"], baselines)

    varied = "".join(
        f" {key}" for key in ("seed", "topology", "recipe") if len(distinct(tables["runs"], key)) > 1
    )
    columns = "parameters dev_share test_nll perplexity share shuffle_damage effective_rank mean_cosine"
    run.show("baselines", baselines)
    run.show("runs", tables["runs"], f"arm dim{varied} {columns}")
    run.show("unseen targets", tables["unseen"], f"arm dim{varied} test_nll gain share")
    if len(run.config.seeds) > 1:
        run.show(
            "comparisons: how far the arm's test NLL is lower, with 95% intervals over seeds", comparisons
        )
    else:
        _log.info("One seed, so the comparisons have no intervals. Give several in --seeds.")


def _baselines(run: Run, data: Data, dev: measures.Baselines, test: measures.Baselines) -> list[Row]:
    def row(
        name: str, dim: int | None, on_dev: float, on_test: float, penalty: float | None, size: int | None
    ) -> Row:
        scores = {
            "dev_nll": on_dev,
            "test_nll": on_test,
            "dev_share": dev.share(on_dev),
            "share": test.share(on_test),
        }
        return {"name": name, "dim": dim, "parameters": size, "penalty": penalty} | scores

    rows = [row(name, None, a, b, None, None) for name, a, b in zip(dev._fields, dev, test, strict=True)]
    for dim in run.config.dims:
        logits, penalty, size = choose_low_rank(data.counts.fit, data.counts.dev, dim)
        on_dev, on_test = (float(pair_nll(logits, counts)) for counts in data.counts[1:])
        rows.append(row("low_rank", dim, on_dev, on_test, penalty, size))
    return rows


def _measure(
    run: Run, data: Data, trained: Trained, dev: measures.Baselines, test: measures.Baselines
) -> tuple[Row, list[float]]:
    """The row of `runs`, and the test NLL after 0, 1, … READ levels."""
    roots = trained.codec.fold(data.p)
    levels = trained.codec.read_levels(roots)
    depths = [float(pair_nll(logits, data.counts.test)) for logits in levels]
    dev_nll, nll = float(pair_nll(levels[-1], data.counts.dev)), depths[-1]
    digest, exact = sweep.save(run, data, trained)
    # Without branches every context gets one logit, which leaves the background or, in a19, equal odds.
    flat = test.uniform if trained.case.arm == "a19" else test.prior
    run.check("branchless_is_prior", abs(depths[0] - flat) <= _BRANCHLESS_TOLERANCE)
    row = {
        "parameters": trained.codec.parameters,
        "dev_nll": dev_nll,
        "dev_share": dev.share(dev_nll),
        "test_nll": nll,
        "perplexity": np.exp(nll),
        "gain": test.prior - nll,
        "share": test.share(nll),
        "shuffle_damage": measures.shuffle_damage(
            np.random.default_rng(run.config.seed), levels[-1], data.counts.test
        ),
        "branchless_nll": depths[0],
        "depth_rise": np.diff(depths).clip(min=0).sum(),
        **measures.geometry(roots)._asdict(),
        "reload_exact": exact,
        "state_sha256": digest,
    }
    return trained.labels | row, depths


def _unseen(data: Data, trained: Trained) -> Row:
    fit, _, test = data.unseen
    bounds = measures.baselines(codecs.smooth(fit), data.background, test)
    nll = measures.codec_nll(trained.codec, fit, test)
    scores = {"test_nll": nll, "gain": bounds.prior - nll, "share": bounds.share(nll)}
    return (
        trained.labels
        | {"targets": len(fit), "prior_nll": bounds.prior, "direct_nll": bounds.direct}
        | scores
    )


def figures(tables: Tables) -> dict[str, Figure]:
    runs, baselines = tables["runs"], tables["baselines"]
    dims, (prior,) = distinct(runs, "dim"), select(baselines, name="prior")
    titles = [f"d = {dim}" for dim in dims]
    training, left = plots.panels([f"Training, {title}" for title in titles], "epoch", "dev NLL", sharey=True)
    depths, right = plots.panels(
        [f"Depth curve, {title}" for title in titles], "READ levels", "test NLL", sharey=True
    )
    shares, (ladder,) = plots.panels(["Share of the context information kept"], "root size d", "test share")
    keys = ["arm"] + [key for key in ("topology", "recipe") if len(distinct(runs, key)) > 1]
    for i, values in enumerate(dict.fromkeys(tuple(row[key] for key in keys) for row in runs)):
        case = dict(zip(keys, values, strict=True))
        style = {
            "label": ", ".join(values),
            "color": plots.COLOURS[i % 10],
            "linestyle": ("-", "-.")[i // 10 % 2],
        }
        plots.curve(ladder, select(runs, **case), "dim", "share", **style)
        for dim, over_time, over_depth in zip(dims, left, right, strict=True):
            points = [
                row for row in select(tables["training"], dim=dim, **case) if row["dev_nll"] is not None
            ]
            plots.curve(over_time, points, "epoch", "dev_nll", **style)
            plots.curve(over_depth, select(tables["depths"], dim=dim, **case), "depth", "test_nll", **style)
    plots.curve(ladder, select(baselines, name="low_rank"), "dim", "share", color="grey", label="low_rank")
    plots.doubling_axis(ladder, dims)
    for panels, table, key in ((left, "training", "dev_nll"), (right, "depths", "test_nll")):
        # a19 starts from equal odds, far above the rest, and may leave the panel.
        if others := [row[key] for row in tables[table] if row["arm"] != "a19" and row[key] is not None]:
            low, high = min(prior[key], *others), max(prior[key], *others)
            panels[0].set_ylim(low - 0.05 * (high - low) - 1e-6, high + 0.6 * (high - low) + 1e-6)
        for axes in panels:
            axes.axhline(prior[key], color="grey", linestyle=":", label="prior")
    for axes in (left[0], right[0], ladder):
        axes.legend(fontsize=8)
    return {"training": training, "depths": depths, "shares": shares}
