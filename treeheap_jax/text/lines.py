"""A file's physical lines: decompressed, decoded, and ended by LF alone."""

import bz2
import gzip
import lzma
import zlib
from collections.abc import Callable, Generator
from pathlib import Path
from typing import IO, Any

from ..errors import InputError

MAX_LINE_CHARACTERS = 10_000_000

_OPENERS: dict[str, Callable[..., IO[Any]]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}  # type: ignore[dict-item]


def format_suffix(path: Path) -> str:
    """The lower-case suffix that stands before any compression suffix."""
    return (Path(path.stem) if path.suffix.lower() in _OPENERS else path).suffix.lower()


def require_file(path: Path) -> None:
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    if not path.is_file():
        raise InputError(f"{path} is not a regular file. Save the data as one file and name that.")


def read_lines(path: Path, encoding: str, fix: str) -> Generator[str, None, None]:
    """Yields each line with its ending. `fix` is the advice to give when the bytes do not decode."""
    require_file(path)
    opener = _OPENERS.get(path.suffix.lower(), open)
    try:
        with opener(path, "rt", encoding=encoding, newline="\n") as stream:
            line, number = stream.readline(MAX_LINE_CHARACTERS + 1).removeprefix("\ufeff"), 1
            if line.count("\0") > 3 and 3 * line.count("\0") > len(line):
                raise InputError(f"{path} is full of NUL characters, so it is not {encoding} text. {fix}")
            while line:
                following = stream.readline(MAX_LINE_CHARACTERS + 1)
                too_long = len(line) > MAX_LINE_CHARACTERS
                if number == 1 and (too_long or not following) and "\r" in line.strip():
                    raise InputError(f"{path} ends its lines in CR alone. Save it with LF or CRLF line ends.")
                if too_long:
                    raise InputError(
                        f"{path}, line {number}: longer than {MAX_LINE_CHARACTERS:,} characters. Break it up."
                    )
                yield line
                line, number = following, number + 1
    except UnicodeError as error:
        raise InputError(
            f"{path} is not {encoding} text ({getattr(error, 'reason', error)}). {fix}"
        ) from None
    except (EOFError, OSError, lzma.LZMAError, zlib.error) as error:
        if getattr(error, "errno", None):
            raise
        raise InputError(
            f"{path} is a truncated or damaged archive ({error}). Fetch it again, or correct its suffix."
        ) from None
