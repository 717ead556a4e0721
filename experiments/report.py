"""`report`: one or more workdirs as a single HTML page that opens offline."""

import base64
import logging
import os
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
from absl import flags

from treeheap_jax.errors import InputError, IntegrityError
from treeheap_jax.trees.files import parse_tree

from . import cli, plots, terminal
from .flags import Config
from .results import Results, Row
from .workdir import finished_runs

_NAME = "report.html"
_MARK = b'<meta name="generator" content="treeheap_jax">'
_MOST_ROWS = 500
_OPEN_ROWS = 32  # Longer tables start closed.
_NODE_TOKENS = 12
_log = logging.getLogger(__name__)


class Node(NamedTuple):
    path: str
    tokens: list[str]  # Most frequent first. An inner node lists only the first few.
    size: int
    children: list["Node"]


def define_flags(values: Config) -> None:
    flags.DEFINE_list("workdir", [], "Finished runs, or folders of them.", values)
    flags.DEFINE_string(
        "output", None, f"The page to write. By default {_NAME} in the first workdir.", values
    )


def main(config: Config) -> None:
    if not config.workdir or not all(config.workdir):
        raise InputError("Name the runs' folders with --workdir.")
    folders = [Path(path).expanduser() for path in config.workdir]
    write_report(folders, Path(config.output).expanduser() if config.output else folders[0])


def write_report(folders: Sequence[Path], output: Path) -> None:
    """`output` is the page, or the folder for it. Only an earlier report is ever replaced."""
    runs = {folder: run for path in folders for folder, run in finished_runs(str(path)).items()}
    output = (output / _NAME if output.is_dir() else output).resolve()
    if output.exists():
        with output.open("rb") as stream:
            if _MARK not in stream.read(1024):
                raise InputError(f"{output} exists and is not a report. Name another file with --output.")
    shared = os.path.commonpath([folder.parent for folder in runs])
    sections = [
        _section(folder, str(folder.relative_to(shared)), run, output) for folder, run in runs.items()
    ]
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
    output.parent.mkdir(parents=True, exist_ok=True)
    draft = output.with_name(f".{output.name}.{os.getpid()}")
    try:
        draft.write_text(page, encoding="utf-8")
        draft.replace(output)
    finally:
        draft.unlink(missing_ok=True)
    _log.info("The report is %s", output)


def _section(folder: Path, name: str, run: Results, page: Path) -> dict[str, Any]:
    try:
        drawn = cli.command_module(run["experiment"]).figures(run["tables"])
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise IntegrityError(f"The tables of {folder} cannot be drawn ({error!r}). Run it again.") from None
    images = {title: base64.b64encode(plots.png(figure)).decode() for title, figure in drawn.items()}
    tree = None
    if (folder / "tree.tsv").exists():
        rows = sorted(parse_tree(folder / "tree.tsv").items(), key=lambda row: -row[1][1])
        tree = _node([(bits, token) for token, (bits, _) in rows])
    flagfile = os.path.relpath(folder / "flags.txt", page.parent)
    repeat = shlex.join(["treeheap", run["experiment"], f"--flagfile={flagfile}"])
    return run | {"name": name, "images": images, "tree": tree, "repeat": repeat}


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
