"""Reads the files that `--flagfile` names. absl neither names one that it cannot decode, nor lists them."""

import os
from collections.abc import Sequence
from pathlib import Path

from treeheap_jax.errors import InputError


def expand(arguments: Sequence[str], within: Sequence[Path] = ()) -> tuple[list[str], list[Path]]:
    """Returns the arguments with each flagfile's lines in its place, and all the files that were read.

    `within` are the flagfiles that led to these arguments.
    """
    expanded, files, rest = [], [], iter(arguments)
    for argument in rest:
        flag, equals, name = argument.partition("=")
        if flag not in ("--flagfile", "-flagfile"):
            expanded.append(argument)
            continue
        if not (name := name.strip() if equals else next(rest, "")):
            raise InputError("--flagfile is empty. Is a variable unset? Name a file, or leave it out.")
        path = Path(os.path.expanduser(name)).absolute()
        if path in within:
            raise InputError(f"The flagfile {path} includes itself. Remove that --flagfile line.")
        lines, nested = expand(_lines(path), [*within, path])
        expanded += lines
        files += [path, *nested]
    return expanded, files


def _lines(path: Path) -> list[str]:
    """Returns the lines that are neither blank nor comments."""
    try:
        text = path.read_text("utf-8-sig")
    except OSError as error:
        raise InputError(f"The flagfile {path} cannot be read: {error.strerror}.") from None
    except UnicodeError:
        text = None
    if text is None or "\0" in text:  # UTF-16 without a byte-order mark decodes, to text with NULs.
        raise InputError(f"The flagfile {path} is not UTF-8 text. Save it as UTF-8.")
    lines = (line.strip() for line in text.split("\n"))
    return [line for line in lines if line and not line.startswith(("#", "//"))]
