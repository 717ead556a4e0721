"""Puts a finished run's files in the place of an earlier run's.

A file is deleted only if its hash shows that it is as a run wrote it. Any other that is in the way is
renamed. Every step may be repeated, so whoever next writes to the workdir completes a broken move.
"""

import filecmp
import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from .. import stopping
from ..errors import InputError, IntegrityError
from .digests import file_sha256
from .results import NAME, is_as_written, read_results
from .runs import COMPLETE, FinishedRun, written_files

_EARLIER, _CLEARED = ".earlier", ".cleared"
BOOKKEEPING = {_EARLIER, _CLEARED}  # What stays in `.complete` once the files have moved.

_log = logging.getLogger(__name__)


def move_in(root: Path) -> None:
    """Moves the files of `root/.complete` into `root`.

    The earlier results.json goes first and the new one comes last, so no mixture of two runs has one.
    """
    complete = root / COMPLETE
    earlier = complete / _EARLIER
    earlier.mkdir(exist_ok=True)
    if not (complete / _CLEARED).exists():
        _withdraw_results(root, earlier)
        if (earlier / NAME).exists():
            _clear(FinishedRun(root, read_results(earlier)), complete)
        (complete / _CLEARED).touch()
    if any(path.name != NAME for path in earlier.iterdir()):  # The first release put whole runs there.
        earlier.rename(kept_name(root / "earlier"))
    # `glob` would find nothing in a folder that cannot be read, and the caller would then delete the run.
    files = [path for path in complete.iterdir() if not path.name.startswith(".")]
    for path in sorted(files, key=lambda path: path.name == NAME):
        _merge(path, root / path.name)


def kept_name(path: Path) -> Path:
    """Returns the first of NAME.kept-1, NAME.kept-2, … that is free."""
    names = (path.with_name(f"{path.name}.kept-{number}") for number in count(1))
    return next(name for name in names if not os.path.lexists(name))


def set_aside(path: Path) -> None:
    kept = path.rename(kept_name(path))
    _log.warning("%s may hold your own work, so it is kept as %s.", path, kept.name)


@contextmanager
def drafts_of(*files: Path) -> Iterator[list[Path]]:
    """Yields hidden files to write to. They take the places of `files` only if the block ends well."""
    drafts = [file.with_name(f".{file.name}.{os.getpid()}") for file in files]
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
    with stopping.postponed():
        try:
            yield drafts
            for draft, file in zip(drafts, files, strict=True):
                draft.replace(file)
        finally:
            for draft in drafts:
                draft.unlink(missing_ok=True)


def _withdraw_results(root: Path, earlier: Path) -> None:
    path = root / NAME
    if not os.path.lexists(path):
        return
    try:
        results = read_results(root)
    except (InputError, IntegrityError):
        set_aside(path)
        return
    if path.is_symlink() or not is_as_written(results):
        shutil.copyfile(path, earlier / NAME)
        set_aside(path)
    else:
        path.rename(earlier / NAME)


def _clear(run: FinishedRun, incoming: Path) -> None:
    """Removes the files of an earlier run, and then the folders that this leaves empty."""
    digests, folders = written_files(run), set[Path]()
    # A manifest goes last, since the hashes of a released checkpoint's files stand in it.
    for name in sorted(digests, key=lambda name: name.endswith("manifest.json")):
        path, new = run.folder / name, incoming / name
        if path.resolve() != path or not path.is_relative_to(run.folder):  # A link, or a way out.
            continue
        folders.update(run.folder / parent for parent in path.relative_to(run.folder).parents[:-1])
        if not path.is_file():
            continue
        if file_sha256(path) == digests[name] or (new.is_file() and filecmp.cmp(path, new, shallow=False)):
            path.unlink()
        else:
            set_aside(path)
    for folder in sorted(folders, reverse=True):
        with suppress(OSError):
            folder.rmdir()


def _merge(source: Path, target: Path) -> None:
    if source.is_dir() and target.is_dir() and not target.is_symlink():
        for path in sorted(source.iterdir()):
            _merge(path, target / path.name)
        source.rmdir()
        return
    if os.path.lexists(target):
        set_aside(target)
    source.rename(target)
