"""Saves a finished figure as PNG, SVG or PDF. Its text is never read as mathematics."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib.style
from matplotlib import patheffects
from matplotlib.figure import Figure
from matplotlib.patheffects import AbstractPathEffect
from matplotlib.text import Text

from . import fonts

_PNG_DPI = 150
_STYLE = {
    "axes.formatter.useoffset": False,
    "axes.titlesize": 11,
    "legend.fontsize": 9,
    "legend.title_fontsize": 9,
    "legend.frameon": False,
    "svg.hashsalt": "treeheap",  # Or else its ids are random.
    "text.parse_math": False,
}


@contextmanager
def styled() -> Iterator[None]:
    """Applies the project's style, so that no user's matplotlibrc changes a figure made or saved within."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        yield


class Drawing:
    """A figure and its caption. Equal figures give equal bytes, in whichever order formats are saved."""

    def __init__(self, figure: Figure, caption: str) -> None:
        texts = figure.findobj(Text)
        families, lacking = fonts.for_text("".join(text.get_text() for text in texts))
        for text in texts:
            text.set_fontfamily(families)
        self.figure = figure
        self.font_advice = fonts.advice(lacking) if lacking else None
        self.caption = f"{caption} {self.font_advice}" if lacking else caption

    def png(self) -> bytes:
        return self._saved("png", dpi=_PNG_DPI)

    def svg(self) -> bytes:
        """Returns an SVG whose letters are outlines, so that it needs no font."""
        return self._saved("svg", metadata={"Date": None})

    def pdf(self) -> bytes:
        """Returns a PDF with outlined letters: publishers refuse Type 3 fonts, and Type 42 is slow."""
        return self._saved("pdf", [patheffects.Normal()], metadata={"CreationDate": None})

    def _saved(self, file_format: str, effects: Sequence[AbstractPathEffect] = (), **options: Any) -> bytes:
        stream = io.BytesIO()
        with styled():
            if layout := self.figure.get_layout_engine():  # Only once: each pass shifts the panels a little.
                layout.execute(self.figure)
                self.figure.set_layout_engine(None)
            for text in self.figure.findobj(Text):
                text.set_path_effects(list(effects))
            self.figure.savefig(stream, format=file_format, **options)
        return stream.getvalue()
