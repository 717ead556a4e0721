"""`report`: draws one or more workdirs as a single HTML page that opens offline."""

import errno
import hashlib
import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from treeheap_jax.errors import InputError
from treeheap_jax.settings import Settings, setting
from treeheap_jax.storage.replacing import drafts_of, set_aside
from treeheap_jax.storage.runs import FinishedRun, survey

from .. import catalog, flags
from ..page.render import render

NAME = "report.html"
_MARK = b'<meta name="generator" content="treeheap_jax">'
_HASH_FOLLOWS = b"\n<!-- SHA-256 of the above: "
_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class ReportConfig(Settings):
    workdir: Sequence[str] = setting(str, (), "Finished runs, or folders of them.", many=True, path=True)
    output: str | None = setting(str, None, f"The page to write. By default {NAME} in the first workdir.")


def define_flags(values: flags.Values) -> None:
    flags.define(values, ReportConfig)


def main(values: flags.Values) -> None:
    if not values.workdir or not all(values.workdir):
        raise InputError("Name the runs' folders with --workdir.")
    config = flags.build(values, ReportConfig)
    folders = [Path(path) for path in config.workdir]
    try:
        write_report(folders, Path(config.output).expanduser() if config.output else folders[0])
    except OSError as error:
        if config.output or error.errno not in (errno.EACCES, errno.EROFS):
            raise
        _log.info("%s is read-only, so the page goes to the current folder.", folders[0])
        write_report(folders, Path.cwd())


def write_report(folders: Sequence[Path], output: Path) -> None:
    """Writes the page of these folders' runs to `output`, a file or a folder. It replaces only a report."""
    runs: dict[Path, FinishedRun] = {}
    for found in map(survey, folders):
        runs |= {run.folder: run for run in sorted(found.finished, key=_reading_order)}
        for folder in found.unfinished:
            _log.warning("%s is unfinished, and is left out.", folder)
    output = (output / NAME if output.is_dir() else output).resolve()
    earlier = output.read_bytes() if output.exists() else None
    if earlier is not None and _MARK not in earlier[:1024]:
        raise InputError(f"{output} exists and is not a report. Name another file with `output`.")
    shared = os.path.commonpath([folder.parent for folder in runs])
    page = render({str(folder.relative_to(shared)): run for folder, run in runs.items()})
    with drafts_of(output) as (draft,):
        draft.write_bytes(_signed(page.encode()))
        if earlier and _HASH_FOLLOWS in earlier and earlier != _signed(earlier.rpartition(_HASH_FOLLOWS)[0]):
            set_aside(output)  # It has been edited.
    _log.info("The report is %s", output)


def _reading_order(run: FinishedRun) -> int:
    """Returns the place of the run's command in the catalog, where the simplest experiments come first."""
    return [*catalog.COMMANDS, run.results["experiment"]].index(run.results["experiment"])


def _signed(page: bytes) -> bytes:
    return page + _HASH_FOLLOWS + hashlib.sha256(page).hexdigest().encode() + b" -->\n"
