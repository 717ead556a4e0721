"""The learning curves and audits that sentence models and translators share."""

import re

import pandas as pd
from matplotlib.figure import Figure

from . import plots
from .drawing import Drawing
from .plots import Tables

_AUDITS = {
    "reversed_order": "words in reverse order",
    "shuffled_states": "context from other lines",
    "shuffled_upper_states": "upper levels from other lines",
    "shuffled_sources": "another pair's source",
    "empty_sources": "an empty source",
    "levels_up_to_0": "only the leaves",
    "leaves_only": "only the leaves",
    "root_only": "only the root",
    "nearest_leaves": "trained without upper levels",
    "mean_fold": "trained with plain means as nodes",
}


def figures(tables: Tables) -> dict[str, Drawing]:
    drawn = {}
    if len(tables["training"]):
        drawn["training"] = _learning_curves(tables["training"], tables["runs"])
    if len(tables["audits"]):
        drawn["audits"] = _audits(tables["audits"])
    return drawn


def look_of(model: str, runs: pd.DataFrame) -> plots.Style:
    """A model has the same colour in all of a run's figures."""
    return plots.look(runs.model.unique().tolist().index(model)) | {"label": model}


def _learning_curves(training: pd.DataFrame, runs: pd.DataFrame) -> Drawing:
    figure, (axes,) = plots.panels(["Learning curves"], "epoch", "NLL on a sample of dev, nats")
    for model, own in training.dropna(subset="dev_nll").groupby("model", sort=False):
        plots.curve(axes, own, "epoch", "dev_nll", **look_of(model, runs))
    caption = (
        "Each network's NLL on a sample of the dev lines, after each pass over the training text. "
        f"{plots.NLL} A network is kept as it was at its lowest point."
    )
    without_epochs = runs[(runs.split == "dev") & ~runs.model.isin(training.model)]
    column, lines = ("sample_nll", "the same sample") if "sample_nll" in runs else ("nll", "all dev lines")
    for model, nll in without_epochs.groupby("model", sort=False)[column].mean().items():
        axes.axhline(nll, color=look_of(model, runs)["color"], linestyle="--", label=model)
    if len(without_epochs):
        caption += f" A dashed level uses n-gram counts and has no epochs. It is scored on {lines}."
    plots.counting_axis(axes)
    plots.legend(figure)
    return Drawing(figure, caption + plots.over_seeds(training))


def _audits(audits: pd.DataFrame) -> Drawing:
    altered = audits[audits.audit != "intact"]
    by_model = altered.groupby("model", sort=False)
    sizes = by_model.audit.nunique()
    figure = Figure((7, 0.6 + 0.45 * len(sizes) + 0.26 * sizes.sum()), layout="constrained")
    grid = figure.subplots(len(sizes), squeeze=False, sharex=True, height_ratios=sizes.tolist())
    for axes, (model, own) in zip(grid.flat, by_model, strict=True):
        plots.dress(axes, f"{model}, when it gets")
        plots.bars(axes, own.damage, own.audit.map(_in_words), digits=3)
    axes.set_xlabel("rise in NLL, nats")
    return Drawing(
        figure,
        "What each trained network relies on. An audit spoils or withholds part of its input, and the bar is "
        "how much its NLL on a sample of dev then rises. A long bar means that the network needs that part, "
        f"and a bar near 0 that it does as well without.{plots.over_seeds(audits, 'whisker')}",
    )


def _in_words(audit: str) -> str:
    if audit in _AUDITS or not (number := re.search(r"\d+", audit)):
        return _AUDITS.get(audit, audit)
    level = int(number[0])
    if audit.startswith("depth"):
        return f"only the nodes {plots.counted(level, 'level')} below the root"
    return f"only nodes of {2**level} tokens or {'fewer' if audit.startswith('levels_up') else 'more'}"
