"""The translators' BLEU, learning curves and audits."""

from . import networks, plots
from .drawing import Drawing
from .plots import Tables


def figures(tables: Tables) -> dict[str, Drawing]:
    runs = tables["runs"]
    split = runs.split.iloc[-1]
    last = runs[runs.split == split]
    bleu = Drawing(
        plots.bar_chart(f"Each translator on {split}", "BLEU", last.bleu, last.model, digits=1),
        f"BLEU measures how many runs of words the translations of the {split} lines share with their "
        f"references, from 0 to 100. Higher is better.{plots.over_seeds(last, 'whisker')}",
    )
    return {"models": bleu} | networks.figures(tables)
