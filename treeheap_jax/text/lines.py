"""A file's physical lines: decoded, and ended by LF alone."""

import codecs
import io
from collections.abc import Iterable, Iterator
from pathlib import Path

from ..errors import InputError
from .archives import open_bytes, require_file

MAX_LINE_CHARACTERS = 10_000_000

Lines = Iterable[tuple[int, str]]  # Each with its number.

_UNDECODABLE = "\udfff"  # Half of a surrogate pair, which no decoded text holds.
_MOST_CRS_PER_LINE = 20  # On average. With more, CR is what ends the lines.

codecs.register_error(__name__, lambda error: (_UNDECODABLE, error.end))  # type: ignore[attr-defined]


def read_pieces(path: Path, encoding: str, fix: str) -> Iterator[tuple[int, str]]:
    """Yields each line's number and its text with the ending. A line past the limit comes in pieces.

    `fix` is the advice to give when the bytes do not decode.
    """
    with open_bytes(path) as raw:
        stream, number = io.TextIOWrapper(raw, encoding, errors=__name__, newline="\n"), 1
        try:
            piece = stream.readline(MAX_LINE_CHARACTERS + 1).removeprefix("\ufeff")
        except UnicodeError as error:  # As when UTF-16 has no byte-order mark.
            raise InputError(f"{path} is not {encoding} text ({error}). {fix}") from None
        if piece.count("\0") > 3 and 3 * piece.count("\0") > len(piece):
            raise InputError(f"{path} is full of NUL characters, so it is not {encoding} text. {fix}")
        while piece:
            if _UNDECODABLE in piece:
                place = f"line {number}, character {piece.index(_UNDECODABLE) + 1}"
                raise InputError(f"{path} is not {encoding} text at {place}. {fix}")
            yield number, piece
            number += piece.endswith("\n")
            piece = stream.readline(MAX_LINE_CHARACTERS + 1)


def read_lines(path: Path, encoding: str, fix: str) -> Iterator[tuple[int, str]]:
    """Returns the numbered lines of a regular file."""
    require_file(path)
    return whole_lines(path, read_pieces(path, encoding, fix))


def whole_lines(path: Path, pieces: Lines, break_long: bool = False) -> Iterator[tuple[int, str]]:
    """Yields each line's number and text. One past the limit is refused, or else broken between words."""
    filled = inner_crs = 0
    carried, number = "", 0
    for number, piece in pieces:
        stripped = piece.strip()
        filled, inner_crs = filled + bool(stripped), inner_crs + stripped.count("\r")
        line, carried = carried + piece, ""
        if len(piece) >= MAX_LINE_CHARACTERS and not piece.endswith("\n"):
            _refuse_cr_endings(path, filled, inner_crs)
            if not break_long:
                raise InputError(
                    f"{path}, line {number}: longer than {MAX_LINE_CHARACTERS:,} characters. Break it up, "
                    "as `wrap=400` does for plain text."
                )
            if " " in piece:
                line, _, carried = line.rpartition(" ")
        yield number, line
    if carried:
        yield number, carried
    _refuse_cr_endings(path, filled, inner_crs)


def _refuse_cr_endings(path: Path, lines: int, inner_crs: int) -> None:
    if inner_crs and (lines == 1 or inner_crs > _MOST_CRS_PER_LINE * lines):
        raise InputError(f"{path} ends its lines in CR alone. Save it with LF or CRLF line ends.")
