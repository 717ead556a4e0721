"""Finds installed fonts for the characters that matplotlib's default font lacks, such as Chinese ones."""

import logging
from contextlib import suppress
from functools import cache

from matplotlib import font_manager
from matplotlib.font_manager import FontProperties, fontManager
from matplotlib.ft2font import FT2Font
from matplotlib.textpath import text_to_path

_DEFAULT = "DejaVu Sans"
_POINTS_PER_INCH = 72
_NAMED_CHARACTERS = 5

# It warns of each fallback font that has no face of the very weight that was asked for.
logging.getLogger("matplotlib.font_manager").setLevel(logging.ERROR)


def for_text(text: str) -> tuple[list[str], set[str]]:
    """Returns as few font families as cover the text, in order of preference, and the characters left."""
    families = [_DEFAULT]
    lacking = {ord(letter) for letter in text if not letter.isspace()} - _default_characters()
    while lacking:
        best = max(installed(), key=lambda path: len(lacking & installed()[path]), default=None)
        if best is None or lacking.isdisjoint(installed()[best]):
            break
        families.append(_family(best))
        lacking -= installed()[best]
    return families, set(map(chr, lacking))


def advice(lacking: set[str]) -> str:
    named = " ".join(sorted(lacking)[:_NAMED_CHARACTERS])
    return (
        f"No installed font has {len(lacking)} of its characters, such as {named}, so they are drawn as "
        "boxes. Install one: Noto Sans CJK for Chinese, Japanese and Korean (the package fonts-noto-cjk), or "
        "Noto Sans for most other scripts (fonts-noto-core)."
    )


def inches(text: str, size: float) -> float:
    """Measures the width of a line of text."""
    font = FontProperties(family=for_text(text)[0], size=size)
    return text_to_path.get_text_width_height_descent(text, font, ismath=False)[0] / _POINTS_PER_INCH


def shortened(text: str, size: float, width: float) -> str:
    """Returns as much of a line as fits in `width` inches."""
    kept = len(text)
    while kept > 1 and (needed := inches(text, size)) > width:
        kept = max(min(kept - 1, int(kept * width / needed)), 1)
        text = f"{text[:kept].rstrip()}…"
    return text


@cache
def installed() -> dict[str, set[int]]:
    """Returns each upright font file's characters, sans-serif first. Matplotlib's list misses new fonts."""
    fonts = {}
    for path in sorted(font_manager.findSystemFonts(), key=lambda path: ("Sans" not in path, path)):
        with suppress(OSError, RuntimeError):  # It cannot be read.
            font = FT2Font(path)
            is_plain = font.style_name in ("Regular", "Book", "Medium", "Light", "Normal", "Roman", "W3")
            # A last resort has a box for every character.
            if is_plain and font.scalable and "lastresort" not in font.family_name.lower().replace(" ", ""):
                fonts[path] = set(font.get_charmap())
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
