"""The sentence models' NLL, learning curves, reliability and audits."""

from matplotlib.figure import Figure

from . import plots
from .calibration import FEWEST_SHOWN
from .plots import Tables


def figures(tables: Tables) -> dict[str, Figure]:
    runs, points = tables["runs"], tables["reliability"]
    split = runs.split.iloc[-1]
    drawn = {
        "models": plots.bars(
            f"NLL on {split}", runs[runs.split == split].groupby("model", sort=False).nll.mean()
        )
    }

    drawn["reliability"], (axes,) = plots.panels([f"Reliability on {split}"], "confidence", "top-1")
    axes.plot([0, 1], [0, 1], color="grey", linestyle=":", label="calibrated")
    for name, own in points[(points.split == split) & (points.events >= FEWEST_SHOWN)].groupby(
        "model", sort=False
    ):
        plots.curve(axes, own.groupby("bin")[["confidence", "top1"]].mean(), "confidence", "top1", label=name)
    axes.legend(fontsize=8)
    return drawn | training_and_audits(tables)


def training_and_audits(tables: Tables) -> dict[str, Figure]:
    drawn, audits = {}, tables["audits"]
    if len(tables["training"]):
        drawn["training"], (axes,) = plots.panels(["Training"], "epoch", "NLL on a sample of dev")
        for name, own in tables["training"].dropna(subset="dev_nll").groupby("model", sort=False):
            plots.curve(axes, own, "epoch", "dev_nll", label=name)
        axes.legend(fontsize=8)
    if len(audits):
        altered = audits[audits.audit != "intact"]
        damage = altered.damage.groupby(altered.model + ": " + altered.audit, sort=False).mean()
        drawn["audits"] = plots.bars("The NLL that each audit adds", damage)
    return drawn
