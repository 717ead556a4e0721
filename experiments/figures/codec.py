"""The codecs' training curves, depth curves and shares."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from . import plots
from .drawing import Drawing
from .plots import Tables

_DESIGN = {"arm": "{}", "topology": "{} order", "recipe": "{} recipe"}
_PRIOR = "frequencies alone"


def figures(tables: Tables) -> dict[str, Drawing]:
    runs, baselines = tables["runs"], tables["baselines"]
    prior = baselines.set_index("name").loc["prior"]
    keys = [key for key in _DESIGN if key == "arm" or runs[key].nunique() > 1]
    split = "test" if runs.test_nll.notna().all() else "dev"
    nll, spread = f"{split}_nll", plots.over_seeds(runs)
    if (runs.arm == "a19").any() and runs.arm.nunique() > 1:
        spread += " a19 starts far above the rest, and may leave the panel."

    measured = tables["training"].dropna(subset="dev_nll")
    training = Drawing(
        _by_dim(measured, keys, ("epoch", "epoch"), "dev", prior.dev_nll),
        "A codec folds the distribution of a token's neighbours into a root of a few numbers, and reads it "
        f"back. These are the NLLs of the neighbours on dev as it trains. {plots.NLL} The dotted line is a "
        f"guess that ignores the token. A curve that still falls at its end has not converged.{spread}",
    )
    depths = Drawing(
        _by_dim(tables["depths"], keys, ("depth", "levels read from the root"), split, prior[nll]),
        f"The {split} NLL when the trained codec stops reading its root after some levels. Lower is better, "
        "so a level helps where the curve falls. Above the dotted line, stopping there is worse than "
        f"ignoring the token.{spread}",
    )
    runs, low_rank = (
        rows.assign(gain=prior[nll] - rows[nll]) for rows in (runs, baselines[baselines.name == "low_rank"])
    )
    return {"training": training, "depths": depths, "shares": _shares(runs, low_rank, keys, split)}


def _by_dim(rows: pd.DataFrame, keys: list[str], x: tuple[str, str], split: str, prior: float) -> Figure:
    """`x` is a column and its label."""
    (column, label), y, by_dim = x, f"{split}_nll", rows.groupby("dim", sort=False)
    titles = [f"A root of {plots.counted(dim, 'number')}" for dim, _ in by_dim]
    figure, panels = plots.panels(titles, label, f"{split} NLL, nats", sharey=True)
    for axes, (_, own) in zip(panels, by_dim, strict=True):
        _designs(axes, own, keys, column, y)
        axes.axhline(prior, color="grey", linestyle=":", label=_PRIOR)
        plots.counting_axis(axes)
    others = rows[rows.arm != "a19"][y].dropna()  # a19 starts from equal odds.
    if 0 < len(others) < len(rows):
        low, high = min(prior, others.min()), max(prior, others.max())
        panels[0].set_ylim(low - 0.05 * (high - low) - 1e-6, high + 0.6 * (high - low) + 1e-6)
    plots.legend(figure)
    return figure


def _shares(runs: pd.DataFrame, low_rank: pd.DataFrame, keys: list[str], split: str) -> Drawing:
    measure = "share" if split == "test" else "dev_share"
    if runs[measure].notna().all():
        title, unit = "How much of the information a root keeps", f"share of the gain, on {split}"
        meaning = "At 0 a root is worth no more than token frequencies, and at 1 as much as the full counts."
    else:
        measure, title, unit = "gain", "Gain over token frequencies alone", f"nats on {split}"
        meaning = "The share is undefined, because the full counts do not beat token frequencies here."
    figure, (axes,) = plots.panels([title], "numbers in the root, d", unit)
    _designs(axes, runs, keys, "dim", measure)
    plots.curve(axes, low_rank, "dim", measure, color="grey", marker="*", markersize=8, label="low_rank")
    axes.axhline(0, color="grey", linestyle=":", label=_PRIOR)
    plots.doubling_axis(axes, runs.dim.tolist())
    plots.legend(figure)
    return Drawing(
        figure,
        f"What each codec's root keeps about a token's neighbours. Higher is better. {meaning} low_rank is a "
        f"plain matrix factorisation with as many numbers for each token.{plots.over_seeds(runs)}",
    )


def _designs(axes: Axes, rows: pd.DataFrame, keys: list[str], x: str, y: str) -> None:
    """A curve for each design, through the mean of its seeds."""
    for index, (values, own) in enumerate(rows.groupby(keys, sort=False)):
        label = ", ".join(_DESIGN[key].format(value) for key, value in zip(keys, values, strict=True))
        plots.curve(axes, own, x, y, label=label, **plots.look(index))
