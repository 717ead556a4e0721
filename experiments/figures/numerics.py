"""How much of its tolerance each function uses."""

from matplotlib.figure import Figure

from . import plots
from .plots import Tables


def figures(tables: Tables) -> dict[str, Figure]:
    rows = tables["errors"].query("tolerance > 0 and max_abs_error > 0")
    figure, (axes,) = plots.panels(["Error as a share of the tolerance"], "error / tolerance")
    for dtype, own in rows.groupby("dtype"):
        axes.scatter(own.max_abs_error / own.tolerance, own.function.tolist(), label=dtype, s=18)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.invert_yaxis()
    figure.legend(loc="outside lower center", ncols=2)
    figure.set_figheight(1.5 + 0.2 * rows.function.nunique())
    return {"errors": figure}
