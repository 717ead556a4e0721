"""Finds installed fonts for the characters that matplotlib's default font lacks, such as Chinese ones."""

import logging
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from matplotlib import font_manager
from matplotlib.font_manager import FontProperties, fontManager
from matplotlib.ft2font import FT2Font
from matplotlib.textpath import text_to_path

_DEFAULT = "DejaVu Sans"
_POINTS_PER_INCH = 72
_NAMED_CHARACTERS = 5

# It warns of each fallback font that has no face of the very weight that was asked for.
logging.getLogger("matplotlib.font_manager").setLevel(logging.ERROR)


class Fonts(NamedTuple):
    families: list[str]  # Each character is taken from the first that has it.
    lacking: set[str]  # The characters that none has.


class _Installed(NamedTuple):
    path: str
    characters: frozenset[int]


def for_text(text: str) -> Fonts:
    """Chooses as few fonts as cover the characters of this text."""
    families = [_DEFAULT]
    lacking = {ord(letter) for letter in text if not letter.isspace()} - _default_characters()
    while lacking:
        best = max(installed(), key=lambda font: len(lacking & font.characters), default=None)
        if best is None or lacking.isdisjoint(best.characters):
            break
        families.append(_family(best.path))
        lacking -= best.characters
    return Fonts(families, set(map(chr, lacking)))


def advice(lacking: set[str]) -> str:
    named = " ".join(sorted(lacking)[:_NAMED_CHARACTERS])
    return (
        f"No installed font has {len(lacking)} of its characters, such as {named}, so they are drawn as "
        "boxes. Install one: Noto Sans CJK for Chinese, Japanese and Korean (the package fonts-noto-cjk), or "
        "Noto Sans for most other scripts (fonts-noto-core)."
    )


def inches(text: str, size: float) -> float:
    """Measures the width of a line of text."""
    font = FontProperties(family=for_text(text).families, size=size)
    return text_to_path.get_text_width_height_descent(text, font, ismath=False)[0] / _POINTS_PER_INCH


def shortened(text: str, size: float, width: float) -> str:
    """Returns as much of a line as fits in `width` inches."""
    kept = len(text)
    while kept > 1 and (needed := inches(text, size)) > width:
        kept = max(min(kept - 1, int(kept * width / needed)), 1)
        text = f"{text[:kept].rstrip()}…"
    return text


@cache
def installed() -> list[_Installed]:
    """Lists the upright fonts, sans-serif first. Matplotlib's cached list misses newly installed fonts."""
    fonts = []
    for path in sorted(font_manager.findSystemFonts(), key=lambda path: ("Sans" not in path, path)):
        with suppress(OSError, RuntimeError):  # It cannot be read.
            font = FT2Font(path)
            is_plain = font.style_name in ("Regular", "Book", "Medium", "Light", "Normal", "Roman", "W3")
            # A last resort has a box for every character.
            if is_plain and font.scalable and "lastresort" not in font.family_name.lower().replace(" ", ""):
                fonts.append(_Installed(path, frozenset(font.get_charmap())))
    return fonts


@cache
def _default_characters() -> frozenset[int]:
    return frozenset(FT2Font(font_manager.findfont(FontProperties(family=[_DEFAULT]))).get_charmap())


@cache
def _family(path: str) -> str:
    """Makes a font file known to matplotlib. Of a collection's faces, it prefers simplified Chinese."""
    known = len(fontManager.ttflist)
    fontManager.addfont(path)
    return min((face.name for face in fontManager.ttflist[known:]), key=lambda name: not name.endswith(" SC"))
