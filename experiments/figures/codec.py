"""The codecs' training curves, depth curves and shares."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from . import plots
from .plots import Tables


def figures(tables: Tables) -> dict[str, Figure]:
    runs, baselines = tables["runs"], tables["baselines"]
    prior = baselines.set_index("name").loc["prior"]
    keys = ["arm"] + [key for key in ("topology", "recipe") if runs[key].nunique() > 1]
    dims = runs.dim.unique().tolist()

    training, panels = plots.panels([f"Training, d = {dim}" for dim in dims], "epoch", "dev NLL", sharey=True)
    _by_dim(panels, tables["training"].dropna(subset="dev_nll"), keys, "epoch", "dev_nll", prior.dev_nll)
    split, share = ("test", "share") if runs.test_nll.notna().all() else ("dev", "dev_share")
    nll = f"{split}_nll"
    depths, panels = plots.panels(
        [f"Depth curve, d = {dim}" for dim in dims], "READ levels", f"{split} NLL", sharey=True
    )
    _by_dim(panels, tables["depths"], keys, "depth", nll, prior[nll])

    runs, low_rank = (
        rows.assign(gain=prior[nll] - rows[nll]) for rows in (runs, baselines[baselines.name == "low_rank"])
    )
    if runs[share].notna().all():
        measure, title, unit = share, "Share of the context information kept", f"{split} share"
    else:
        measure, title, unit = "gain", "Gain over the prior (the share is undefined here)", f"nats on {split}"
    shares, (axes,) = plots.panels([title], "root size d", unit)
    _designs(axes, runs, keys, "dim", measure)
    plots.curve(axes, low_rank, "dim", measure, color="grey", label="low_rank")
    plots.doubling_axis(axes, dims)
    axes.legend(fontsize=8)
    return {"training": training, "depths": depths, "shares": shares}


def _by_dim(panels: list[Axes], rows: pd.DataFrame, keys: list[str], x: str, y: str, prior: float) -> None:
    for axes, (_, own) in zip(panels, rows.groupby("dim", sort=False), strict=True):
        _designs(axes, own, keys, x, y)
        axes.axhline(prior, color="grey", linestyle=":", label="prior")
    # a19 starts from equal odds, far above the rest, and may leave the panel.
    others = rows[rows.arm != "a19"][y].dropna()
    if len(others):
        low, high = min(prior, others.min()), max(prior, others.max())
        panels[0].set_ylim(low - 0.05 * (high - low) - 1e-6, high + 0.6 * (high - low) + 1e-6)
    panels[0].legend(fontsize=8)


def _designs(axes: Axes, rows: pd.DataFrame, keys: list[str], x: str, y: str) -> None:
    """A curve for each design, through the mean of its seeds."""
    for i, (labels, own) in enumerate(rows.groupby(keys, sort=False)):
        style = {"color": plots.COLOURS[i % 10], "linestyle": ("-", "-.")[i // 10 % 2]}
        plots.curve(axes, own, x, y, label=", ".join(labels), **style)
