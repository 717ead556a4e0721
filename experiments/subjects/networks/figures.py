"""Draws the networks' scores, learning curves, audits and reliability, and one gap as an example."""

import re

import pandas as pd
from matplotlib.figure import Figure

from ...output.wording import counted
from ...plotting import plots
from ...plotting.drawing import Drawing
from ...plotting.plots import Tables
from .. import idea, reliability
from . import documents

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


def draw(tables: Tables) -> dict[str, Drawing]:
    drawn, runs = {}, tables["runs"]
    last = runs[runs.split == runs.split.iloc[-1]]  # Sealed, if it was opened.
    if idea.can_draw(tables):
        drawn["idea"] = idea.of_pyramid(tables, runs[runs.model == "tree"].top1.iloc[0])
    drawn["models"] = _models(last)
    drawn |= documents.draw(tables)
    if len(tables["training"]):
        drawn["training"] = _learning_curves(tables["training"], runs)
    if len(tables["audits"]):
        drawn["audits"] = _audits(tables["audits"])
    if "reliability" in tables:
        drawn["reliability"] = _reliability(tables["reliability"], last)
    return drawn


def _models(runs: pd.DataFrame) -> Drawing:
    split, spread = runs.split.iloc[0], plots.seed_spread(runs, "whisker")
    if "bleu" in runs:
        return Drawing(
            plots.bar_chart(f"Each translator on {split}", "BLEU", runs.bleu, runs.model, digits=1),
            f"BLEU measures how many runs of words the translations of the {split} lines share with their "
            f"references, from 0 to 100. Higher is better.{spread}",
        )
    task = "fills a gap from both sides" if runs.task.iloc[0] == "gap" else "predicts the next token"
    chart = plots.bar_chart(f"Each model on {split}", "NLL, nats", runs.nll, runs.model, digits=3)
    return Drawing(chart, f"How well each model {task}, on the {split} text. {plots.NLL}{spread}")


def look_of(model: str, runs: pd.DataFrame) -> plots.Style:
    """Returns the model's colour and label, which are the same in all of a run's figures."""
    return plots.look(runs.model.unique().tolist().index(model)) | {"label": model}


def _learning_curves(training: pd.DataFrame, runs: pd.DataFrame) -> Drawing:
    figure, (axes,) = plots.panels(["Learning curves"], "epoch", "NLL on a sample of dev, nats")
    for model, rows in training.dropna(subset="dev_nll").groupby("model", sort=False):
        plots.curve(axes, rows, "epoch", "dev_nll", **look_of(model, runs))
    caption = (
        "Each network's NLL on a sample of dev, after each pass over the training text. "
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
    return Drawing(figure, caption + plots.seed_spread(training))


def _audits(audits: pd.DataFrame) -> Drawing:
    altered = audits[audits.audit != "intact"]
    by_model = altered.groupby("model", sort=False)
    sizes = by_model.audit.nunique()
    figure = Figure((7, 0.6 + 0.45 * len(sizes) + 0.26 * sizes.sum()), layout="constrained")
    grid = figure.subplots(len(sizes), squeeze=False, sharex=True, height_ratios=sizes.tolist())
    for axes, (model, rows) in zip(grid.flat, by_model, strict=True):
        plots.dress(axes, f"{model}, when it gets")
        plots.bars(axes, rows.damage, rows.audit.map(_in_words), digits=3)
    axes.set_xlabel("rise in NLL, nats")
    return Drawing(
        figure,
        "What each trained network relies on. An audit spoils or withholds part of its input, and the bar is "
        "how much its NLL on a sample of dev then rises. A long bar means that the network needs that part, "
        f"and a bar near 0 that it does as well without.{plots.seed_spread(audits, 'whisker')}",
    )


def _in_words(audit: str) -> str:
    if audit in _AUDITS or not (digits := re.search(r"\d+", audit)):
        return _AUDITS.get(audit, audit)
    level = int(digits[0])
    if audit.startswith("depth"):
        return f"only the nodes {counted(level, 'level')} below the root"
    return f"only nodes of {2**level} tokens or {'fewer' if audit.startswith('levels_up') else 'more'}"


def _reliability(points: pd.DataFrame, runs: pd.DataFrame) -> Drawing:
    split = runs.split.iloc[0]
    figure, (axes,) = plots.panels([f"Reliability on {split}"], *reliability.AXES)
    points = reliability.shown(points, split)
    for model, rows in points.groupby("model", sort=False):
        rows = rows.assign(confidence=rows.groupby("bin").confidence.transform("mean")).sort_values("bin")
        plots.curve(axes, rows, "confidence", "top1", **look_of(model, runs))
    reliability.diagonal(axes)
    plots.legend(figure)
    caption = f"Whether each model's confidence can be trusted. {reliability.CAPTION}"
    return Drawing(figure, caption + plots.seed_spread(runs))
