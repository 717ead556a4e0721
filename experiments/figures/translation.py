"""The translators' BLEU, learning curves and audits."""

from matplotlib.figure import Figure

from . import plots
from .plots import Tables
from .sentence import training_and_audits


def figures(tables: Tables) -> dict[str, Figure]:
    runs = tables["runs"]
    split = runs.split.iloc[-1]
    bleu = runs[runs.split == split].groupby("model", sort=False).bleu.mean()
    return {"models": plots.bars(f"BLEU on {split}", bleu)} | training_and_audits(tables)
