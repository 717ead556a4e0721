"""Reads a file as numbered lines: decompressed, decoded, and ended by LF alone."""

import codecs
import errno
import gzip
import io
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import filetype
from filetype.types import ARCHIVE, DOCUMENT

from ..errors import InputError

MAX_LINE_CHARACTERS = 10_000_000
COMPRESSIONS = (".gz", ".bz2", ".xz", ".zst", ".zstd")
STANDARD_INPUT = Path("<stdin>")

Lines = Iterator[tuple[int, str]]  # Each with its number.

_NAME_THE_ENCODING = "Name its encoding with `encoding`."
_UNDECODABLE = "\udfff"  # Half of a surrogate pair, which no decoded text holds.
_MOST_CRS_PER_LINE = 20  # On average. With more, CR is what ends the lines.

codecs.register_error(__name__, lambda error: (_UNDECODABLE, error.end))  # type: ignore[attr-defined]


def is_pipe(path: Path) -> bool:
    """Returns whether the bytes can be read only once, as those of standard input can."""
    return path == STANDARD_INPUT or path.is_fifo() or path.is_char_device()


def require_file(path: Path) -> None:
    if path.is_symlink() and not path.exists():
        raise InputError(f"{path} is a link to {path.readlink()}, which does not exist. Fetch it again.")
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    if not path.is_file():
        raise InputError(f"{path} is not a regular file. Save the data as one file and name that.")


def read_lines(path: Path, encoding: str, fix: str = _NAME_THE_ENCODING) -> Lines:
    """Returns the numbered lines of a regular file."""
    require_file(path)
    return whole_lines(path, read_pieces(path, encoding, fix))


def read_pieces(path: Path, encoding: str, fix: str = _NAME_THE_ENCODING) -> Lines:
    """Yields each line's number and its text with the ending. A line past the limit comes in pieces.

    `fix` is the advice to give when the bytes do not decode.
    """
    with _open_bytes(path) as raw:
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


def whole_lines(path: Path, pieces: Lines, break_long: bool = False) -> Lines:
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
                line, space, carried = line.rpartition(" ")
                carried = space + carried
        yield number, line
    if carried:
        yield number, carried
    _refuse_cr_endings(path, filled, inner_crs)


def _refuse_cr_endings(path: Path, lines: int, inner_crs: int) -> None:
    if inner_crs and (lines == 1 or inner_crs > _MOST_CRS_PER_LINE * lines):
        raise InputError(f"{path} ends its lines in CR alone. Save it with LF or CRLF line ends.")


@contextmanager
def _open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """Opens the decompressed bytes. Damage in any of an archive's streams is an error."""
    file = sys.stdin.fileno() if path == STANDARD_INPUT else path
    try:
        with open(file, "rb", closefd=file is path) as raw, _decompressed(path, raw) as unpacked:
            stream = io.BufferedReader(unpacked)
            _refuse_containers(path, stream.peek())
            yield stream
    except (EOFError, OSError, zlib.error) as error:
        if getattr(error, "errno", None) not in (None, errno.EINVAL):  # That is a seek past a cut.
            raise
        raise InputError(
            f"{path} is a truncated or damaged archive ({error}). Fetch it again, or correct its suffix."
        ) from None


def _decompressed(path: Path, raw: io.BufferedReader) -> Any:
    """Decompresses a file by its suffix. Python's bz2 and lzma would ignore a damaged second stream."""
    match (path if path.suffix.lower() in COMPRESSIONS else path.resolve()).suffix.lower():
        case ".gz":
            return gzip.open(raw)
        case ".xz":
            return _xz_file(raw)
        case ".bz2" | ".zst" | ".zstd" as suffix:
            import pyarrow  # It is slow to import.

            return pyarrow.CompressedInputStream(raw, "bz2" if suffix == ".bz2" else "zstd")
    return raw


@contextmanager
def _xz_file(raw: io.BufferedReader) -> Iterator[Any]:
    import xz  # It needs `lzma`, without which some Pythons are built.

    class Buffered(xz.XZFile, io.BufferedIOBase):  # type: ignore[misc]
        """Adds the `readinto` that a `BufferedReader` needs."""

    try:
        with Buffered(raw) as file:
            yield file
    except xz.XZError as error:
        raise OSError(error) from None


def _refuse_containers(path: Path, head: bytes) -> None:
    """Refuses zip, tar and the like, whose bytes would pass for text under an encoding such as latin-1."""
    if head.startswith(b"PAR1\x15"):
        raise InputError(f"{path} is a Parquet file. Read it with `format=parquet`.")
    kind = filetype.match(head, (*DOCUMENT, *ARCHIVE))
    if kind and (b"\0" in head or kind.extension == "pdf"):  # Some signatures are ordinary words.
        fix = "give it that suffix" if f".{kind.extension}" in COMPRESSIONS else "export its text"
        raise InputError(f"{path} is a {kind.extension} file. Unpack it, or {fix}.")
