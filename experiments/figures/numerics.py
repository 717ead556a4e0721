"""How much of its tolerance each function uses."""

from . import plots
from .drawing import Drawing
from .plots import Tables


def figures(tables: Tables) -> dict[str, Drawing]:
    rows = tables["errors"].query("tolerance > 0 and max_abs_error > 0")
    figure, (axes,) = plots.panels(["Error as a share of the tolerance"], "error / tolerance")
    for index, (dtype, own) in enumerate(rows.groupby("dtype")):
        marker = plots.look(index)["marker"]
        axes.scatter(
            own.max_abs_error / own.tolerance, own.function.tolist(), label=dtype, s=18, marker=marker
        )
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.minorticks_off()
    axes.invert_yaxis()
    figure.set_size_inches(7, 1.3 + 0.2 * rows.function.nunique())
    plots.legend(figure)
    caption = (
        "Each function's largest difference from a plain NumPy version in float64, divided by what rounding "
        "may explain. Further left is better, and a point to the right of the line at 1 fails. Functions "
        "that agree exactly are left out."
    )
    return {"errors": Drawing(figure, caption)}
