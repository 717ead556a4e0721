"""Writes a table as a LaTeX `tabular` for booktabs, with rounded figures and each interval in one cell."""

import re
from collections.abc import Sequence
from typing import Any

from treeheap_jax.storage.results import Row

from .terminal import cell

MOST_ROWS = 500  # A longer table is data, and would not fit in one `tabular`.

_FOR_MACHINES = "checkpoint", "state_sha256", "reload_exact"  # These columns are left out.
_DECIMALS = (1_000, 0), (10, 2), (0.1, 3), (0.001, 4)  # For a column whose largest figure reaches this.
_SPECIAL = {
    **{character: f"\\{character}" for character in "#$%&_{}"},
    **{character: f"{{{character}}}" for character in "[]*`'"},  # Else an argument of \\, or a ligature.
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "▁": r"\textvisiblespace{}",
}
# A special character, the first hyphen of a dash, or a run of characters that pdfLaTeX has no font for.
_TO_ESCAPE = re.compile(f"([{re.escape(''.join(_SPECIAL))}])|(-(?=-))|([^ -~▁À-ÏÑ-ÖØ-Ýß-ïñ-öø-ýÿ–—‘’“”…]+)")
_UNICODE_TEXT = (
    "% pdfLaTeX prints other scripts as code points. XeLaTeX and LuaLaTeX print them in the current font.\n"
    r"\providecommand{\unicodetext}[2]{\ifdefined\Umathcode #1\else #2\fi}%"
)


def latex_bytes(columns: Sequence[str], rows: Sequence[Row]) -> bytes:
    """Returns a file to `\\input`. Two columns `X_low` and `X_high`, or `low` and `high`, become one."""
    shown: dict[str, list[str]] = {}
    lows = {name: high for name in columns if (high := _upper_end(name)) and high in columns}
    for name in columns:
        values = [row.get(name) for row in rows]
        if name in lows:
            title = f"{name.removesuffix('low')}95% interval"
            shown[title] = _intervals(values, [row.get(lows[name]) for row in rows])
        elif name not in (*lows.values(), *_FOR_MACHINES):
            shown[name] = _cells(values)
    sides = "".join("l" if any(isinstance(row.get(name), str) for row in rows) else "r" for name in shown)
    header = [escaped(name.replace("_", " ")) for name in shown]
    first, *body = (" & ".join(cells) + r" \\" for cells in (header, *zip(*shown.values(), strict=True)))
    lines = rf"\begin{{tabular}}{{{sides}}}", r"\toprule", first, r"\midrule", *body, r"\bottomrule"
    table = "\n".join([*lines, r"\end{tabular}"])
    opening = [r"% It needs \usepackage{booktabs}.", *[_UNICODE_TEXT] * (r"\unicodetext{" in table)]
    return "\n".join([*opening, table, ""]).encode()


def escaped(text: str) -> str:
    """Returns LaTeX that prints this text, and does nothing else."""

    def replacement(match: re.Match[str]) -> str:
        special, hyphen, foreign = match.groups()
        if foreign:
            code_points = " ".join(f"U+{ord(character):04X}" for character in foreign)
            return rf"\unicodetext{{{foreign}}}{{[{code_points}]}}"
        return "-{}" if hyphen else _SPECIAL[special]

    return _TO_ESCAPE.sub(replacement, cell(text))


def _upper_end(name: str) -> str | None:
    return name.removesuffix("low") + "high" if name.split("_")[-1] == "low" else None


def _intervals(lows: Sequence[Any], highs: Sequence[Any]) -> list[str]:
    ends = _cells([*lows, *highs])
    pairs = zip(ends[: len(lows)], ends[len(lows) :], strict=True)
    return ["--" if low == high == "--" else f"{{[}}{low}, {high}{{]}}" for low, high in pairs]


def _cells(values: Sequence[Any]) -> list[str]:
    """Formats a column. Its floats have the same decimals, but one that would round to 0 gets a power."""
    largest = max((abs(value) for value in values if isinstance(value, float)), default=0)
    decimals = next((decimals for least, decimals in _DECIMALS if largest >= least), 4)

    def formatted(value: Any) -> str:
        if value is None:
            return "--"
        if not isinstance(value, float):
            return f"${value}$" if type(value) is int and value < 0 else escaped(cell(value))
        if value and not round(value, decimals):
            mantissa, exponent = f"{value:.1e}".split("e")
            return rf"${mantissa} \times 10^{{{int(exponent)}}}$"
        return f"${value:.{decimals}f}$" if value < 0 else f"{abs(value):.{decimals}f}"

    return [*map(formatted, values)]
