"""The report: finished runs as one HTML page that opens offline."""

import base64
import hashlib
import logging
import os
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from treeheap_jax.errors import InputError, IntegrityError
from treeheap_jax.storage.replacing import drafts_of, set_aside
from treeheap_jax.storage.results import Row
from treeheap_jax.storage.runs import FinishedRun, survey
from treeheap_jax.trees.files import parse_tree

from .. import figures
from . import terminal

NAME = "report.html"

_MARK = b'<meta name="generator" content="treeheap_jax">'
_HASH_FOLLOWS = b"\n<!-- SHA-256 of the above: "
_MOST_ROWS = 500
_OPEN_ROWS = 32  # Longer tables start closed.
_NODE_TOKENS = 12
_log = logging.getLogger(__name__)


class Node(NamedTuple):
    path: str
    tokens: list[str]  # Most frequent first. An inner node lists only the first few.
    size: int
    children: list["Node"]


def write_report(folders: Sequence[Path], output: Path) -> None:
    """`output` is the page, or the folder for it. Only an earlier report is ever replaced."""
    runs: dict[Path, FinishedRun] = {}
    for found in map(survey, folders):
        runs |= {run.folder: run for run in found.finished}
        for folder in found.unfinished:
            _log.warning("%s is unfinished, and is left out.", folder)
    output = (output / NAME if output.is_dir() else output).resolve()
    if output.exists():
        with output.open("rb") as stream:
            if _MARK not in stream.read(1024):
                raise InputError(f"{output} exists and is not a report. Name another file with `output`.")
    shared = os.path.commonpath([folder.parent for folder in runs])
    sections = [_section(run, str(folder.relative_to(shared)), output) for folder, run in runs.items()]
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(cell=terminal.cell, figures=terminal.claim_figures)
    page = templates.get_template("report.html.jinja").render(
        runs=sections, differences=_differences(sections), most_rows=_MOST_ROWS, open_rows=_OPEN_ROWS
    )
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


def _section(run: FinishedRun, name: str, page: Path) -> dict[str, Any]:
    results = run.results
    try:
        drawn = figures.draw(results["experiment"], results["tables"])
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, NameError) as error:
        raise IntegrityError(
            f"The tables of {run.folder} cannot be drawn ({error!r}). Run it again."
        ) from None
    images = {title: base64.b64encode(image.png()).decode() for title, image in drawn.items()}
    tree = None
    if run.path("tree.tsv").exists():
        rows = sorted(parse_tree(run.path("tree.tsv")).items(), key=lambda row: -row[1][1])
        tree = _node([(bits, token) for token, (bits, _) in rows])
    flagfile = os.path.relpath(run.path("flags.txt"), page.parent)
    repeat = shlex.join(["treeheap", results["experiment"], f"--flagfile={flagfile}"])
    return {"notes": []} | results | {"name": name, "images": images, "tree": tree, "repeat": repeat}


def _node(members: list[tuple[str, str]]) -> Node:
    """The subtree of these (path, token) pairs. A chain of nodes that split nothing is shown as one."""
    path = os.path.commonprefix([bits for bits, _ in members])
    sides = [[member for member in members if member[0].startswith(path + bit)] for bit in "01"]
    children = [_node(side) for side in sides if side]
    tokens = [token for _, token in members]
    return Node(path, tokens[:_NODE_TOKENS] if children else tokens, len(members), children)


def _differences(runs: list[dict[str, Any]]) -> list[Row]:
    """The flags to which two runs gave different values."""
    rows = []
    for name in sorted({name for run in runs for name in run["flags"]}):
        if len({repr(run["flags"][name]) for run in runs if name in run["flags"]}) > 1:
            rows.append({"flag": name, "by_run": [run["flags"].get(name) for run in runs]})
    return rows
