"""From the paths that a user names to the files to read: folders, links and globs."""

import glob
import logging
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from ..errors import InputError
from ..storage.runs import names_of_a_run
from .formats import SUFFIXES, format_of
from .lines import require_file

_log = logging.getLogger(__name__)


def find_files(paths: Iterable[Path], named_format: str | None = None, warn: bool = False) -> list[Path]:
    """The files in reading order. A folder or a glob gives its own sorted by path."""
    files: list[Path] = []
    for path in paths:
        if glob.has_magic(str(path)) and not os.path.lexists(path):
            found = (_files_of(match, named_format, warn) for match in _matches(path))
            files += dict.fromkeys(file for own in found for file in own)
        else:
            files += _files_of(path, named_format, warn)
    return files


def _matches(pattern: Path) -> list[Path]:
    base = next(folder for folder in pattern.parents if folder.is_dir())  # Its own name is no pattern.
    found = [base / name for name in glob.glob(str(pattern.relative_to(base)), root_dir=base, recursive=True)]
    folders = {folder for path in found for folder in path.parents if folder.is_relative_to(base)}
    of_runs = {folder / name for folder in folders for name in names_of_a_run(folder)}
    found = [path for path in found if of_runs.isdisjoint([path, *path.parents])]
    if not found:
        raise InputError(f"No file matches {pattern}. Check the pattern.")
    return sorted(found)


def _files_of(path: Path, named_format: str | None, warn: bool) -> list[Path]:
    if not path.is_dir():
        require_file(path)
        return [path]
    inside = files_below(path)
    if named_format:
        usable = [file for file in inside if format_of(file) == named_format] or inside
    else:
        usable = [file for file in inside if format_of(file)]
    if not usable:
        raise InputError(f"{path} holds no {', '.join(SUFFIXES)} file. Name the files, or their `format`.")
    if warn and (others := sorted(set(inside) - set(usable))):
        _log.warning(
            "%s: left out %d file(s) with other suffixes, such as %s.", path, len(others), others[0].name
        )
    for file in usable:
        require_file(file)
    return usable


def files_below(folder: Path) -> list[Path]:
    return sorted(_walk(folder, set()))


def _walk(folder: Path, visited: set[Path]) -> Iterator[Path]:
    """Every file that is neither hidden nor written by a run. A folder is entered once, by whichever link."""
    if folder.resolve() in visited:
        return
    visited.add(folder.resolve())
    of_a_run = names_of_a_run(folder)
    for path in sorted(folder.iterdir(), key=lambda path: (path.is_symlink(), path)):
        if not path.name.startswith(".") and path.name not in of_a_run:
            yield from _walk(path, visited) if path.is_dir() else [path]
