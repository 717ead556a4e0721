"""The dev NLL by the weight of an occurrence's left neighbours."""

from . import plots
from .drawing import Drawing
from .plots import Tables

_MOST_PANELS = 12
_ARMS = {"occurrence": "its own left neighbours", "swapped": "those of another occurrence"}


def figures(tables: Tables) -> dict[str, Drawing]:
    weights = tables["weights"]
    names = weights.codec.unique().tolist()
    figure, panels = plots.panels(names[:_MOST_PANELS], "weight of the left neighbours", "dev NLL, nats")
    for axes, name in zip(panels, names, strict=False):
        rows = weights[weights.codec == name]
        for index, (arm, own) in enumerate(rows.groupby("arm", sort=False)):
            plots.curve(axes, own, "weight", "nll", label=_ARMS.get(arm, arm), **plots.look(index))
        axes.axhline(rows.nll.iloc[0], color="grey", linestyle=":", label="the token alone")
        axes.title.set_fontsize(8 if len(names) > 2 else 10)
    plots.legend(figure)
    caption = (
        "The left neighbours of one occurrence of a token are mixed into the codec's input, and its right "
        f"neighbours are scored. {plots.NLL} A dip below the dotted line means that the sentence adds "
        "something to the token alone. The neighbours of another occurrence are the control."
    )
    if len(names) > _MOST_PANELS:
        caption += f" These are the first {_MOST_PANELS} of {len(names)} codecs."
    return {"weights": Drawing(figure, caption)}
