"""The sentence models' NLL, learning curves, reliability and audits, and one gap as an example."""

import pandas as pd

from . import calibration, idea, networks, plots
from .drawing import Drawing
from .plots import Tables


def figures(tables: Tables) -> dict[str, Drawing]:
    drawn, runs = {}, tables["runs"]
    if idea.can_draw(tables):
        top1 = runs[runs.model == "tree"].top1.iloc[0]
        drawn["idea"] = idea.of_pyramid(tables, top1)
    split = runs.split.iloc[-1]
    last = runs[runs.split == split]
    task = "fills a gap from both sides" if runs.task.iloc[0] == "gap" else "predicts the next token"
    drawn["models"] = Drawing(
        plots.bar_chart(f"Each model on {split}", "NLL, nats", last.nll, last.model, digits=3),
        f"How well each model {task}, on the {split} lines. {plots.NLL}{plots.over_seeds(last, 'whisker')}",
    )
    return drawn | networks.figures(tables) | {"reliability": _reliability(tables["reliability"], last)}


def _reliability(points: pd.DataFrame, runs: pd.DataFrame) -> Drawing:
    split = runs.split.iloc[0]
    figure, (axes,) = plots.panels([f"Reliability on {split}"], *calibration.RELIABILITY_AXES)
    points = points[(points.split == split) & (points.events >= calibration.FEWEST_SHOWN)]
    for model, own in points.groupby("model", sort=False):
        own = own.assign(confidence=own.groupby("bin").confidence.transform("mean")).sort_values("bin")
        plots.curve(axes, own, "confidence", "top1", **networks.look_of(model, runs))
    calibration.diagonal(axes)
    plots.legend(figure)
    return Drawing(
        figure,
        f"Whether each model's confidence can be trusted. {calibration.RELIABILITY}{plots.over_seeds(runs)}",
    )
