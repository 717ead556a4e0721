"""A file's bytes: decompressed as a stream, and refused if they are a container and not text."""

import errno
import gzip
import io
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO, Any

import filetype
from filetype.types import ARCHIVE, DOCUMENT

from ..errors import InputError
from ..optional import require

COMPRESSIONS = {".gz": "gz", ".bz2": "bz2", ".xz": "xz", ".zst": "zst", ".zstd": "zst"}
STANDARD_INPUT = Path("<stdin>")
_HEAD_BYTES = 8_192


class _Peeked(io.RawIOBase):
    """A stream whose first bytes can be looked at before it is read, even if it cannot seek."""

    def __init__(self, stream: Any) -> None:
        self.head = stream.read(_HEAD_BYTES)
        self._unread, self._rest = io.BytesIO(self.head), stream

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._unread.read(len(buffer)) or self._rest.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def format_suffix(path: Path) -> str:
    """The lower-case suffix that stands before any compression suffix."""
    return (Path(path.stem) if path.suffix.lower() in COMPRESSIONS else path).suffix.lower()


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


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """The decompressed bytes. Damage in any of an archive's streams is an error."""
    try:
        with (
            nullcontext(sys.stdin.buffer) if path == STANDARD_INPUT else path.open("rb") as raw,
            _decompressed(path, _Peeked(raw)) as stream,
        ):
            peeked = _Peeked(stream)
            _refuse_containers(path, peeked.head)
            yield io.BufferedReader(peeked)
    except _signs_of_damage() as error:
        if getattr(error, "errno", None) not in (None, errno.EINVAL):  # That is a seek past a cut.
            raise
        raise InputError(
            f"{path} is a truncated or damaged archive ({error}). Fetch it again, or correct its suffix."
        ) from None


def _signs_of_damage() -> tuple[type[Exception], ...]:
    xz = sys.modules.get("xz")  # Only an xz file imports it.
    return EOFError, OSError, zlib.error, *([xz.XZError] if xz else [])


def _decompressed(path: Path, raw: _Peeked) -> Any:
    """Python's own bz2 and lzma would stop without a word at a damaged or padded second stream."""
    compression = COMPRESSIONS.get(path.suffix.lower()) or filetype.guess_extension(raw.head)
    if compression == "gz":
        return gzip.open(io.BufferedReader(raw))
    if compression == "xz":
        if is_pipe(path):
            raise InputError(f"{path} is a pipe of xz data. Name the file, or pipe it through xzcat.")
        return require("xz", f"Reading {path}", "python-xz").open(path)
    if compression in ("bz2", "zst"):
        pyarrow = require("pyarrow", f"Reading {path}")
        return pyarrow.CompressedInputStream(
            io.BufferedReader(raw), "zstd" if compression == "zst" else "bz2"
        )
    return raw


def _refuse_containers(path: Path, head: bytes) -> None:
    """Under an encoding such as latin-1, their bytes would pass for text."""
    if head.startswith(b"PAR1\x15"):
        raise InputError(f"{path} is a Parquet file. Read it with `format=parquet`.")
    kind = filetype.match(head, (*DOCUMENT, *ARCHIVE))
    if kind and (b"\0" in head or kind.extension == "pdf"):  # Some signatures are ordinary words.
        raise InputError(
            f"{path} is a {kind.extension} file, which is not read. Unpack it, or export its text."
        )
