"""Finds the runs for a report and writes its file, which only ever replaces an earlier report."""

import hashlib
import logging
import os
from collections.abc import Sequence
from pathlib import Path

from treeheap_jax.errors import InputError
from treeheap_jax.storage.replacing import drafts_of, set_aside
from treeheap_jax.storage.runs import FinishedRun, survey

from .answers import reading_order
from .render import render

NAME = "report.html"

_MARK = b'<meta name="generator" content="treeheap_jax">'
_HASH_FOLLOWS = b"\n<!-- SHA-256 of the above: "
_log = logging.getLogger(__name__)


def write_report(folders: Sequence[Path], output: Path) -> None:
    """`output` is the page, or the folder for it."""
    runs: dict[Path, FinishedRun] = {}
    for found in map(survey, folders):
        runs |= {run.folder: run for run in sorted(found.finished, key=reading_order)}
        for folder in found.unfinished:
            _log.warning("%s is unfinished, and is left out.", folder)
    output = (output / NAME if output.is_dir() else output).resolve()
    if output.exists():
        with output.open("rb") as stream:
            if _MARK not in stream.read(1024):
                raise InputError(f"{output} exists and is not a report. Name another file with `output`.")
    shared = os.path.commonpath([folder.parent for folder in runs])
    page = render({str(folder.relative_to(shared)): run for folder, run in runs.items()})
    _replace(output, _signed(page.encode()))
    _log.info("The report is %s", output)


def _signed(page: bytes) -> bytes:
    return page + _HASH_FOLLOWS + hashlib.sha256(page).hexdigest().encode() + b" -->\n"


def _replace(output: Path, page: bytes) -> None:
    """An earlier report that has been edited since is kept."""
    with drafts_of(output) as (draft,):
        draft.write_bytes(page)
        earlier = output.read_bytes() if output.exists() else b""
        if _HASH_FOLLOWS in earlier and earlier != _signed(earlier.rpartition(_HASH_FOLLOWS)[0]):
            set_aside(output)
