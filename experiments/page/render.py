"""Fills the page's template. The browser is told to run only the page's script and style."""

import base64
import hashlib
import re
from collections.abc import Mapping
from datetime import date
from functools import reduce
from operator import or_
from pathlib import Path

import jinja2
from markupsafe import Markup, escape

from treeheap_jax.storage.runs import FinishedRun

from ..explanations import Glossary
from ..output import terminal
from . import joint
from .conclusion import conclusion_of
from .section import section_of
from .trees import distinct_trees

_FOLDER = Path(__file__).parent


def render(runs: Mapping[str, FinishedRun]) -> str:
    """Returns the page for these runs, by the names that it is to show."""
    sections = [section_of(name, run) for name, run in runs.items()]
    together = joint.together(sections) if len(sections) > 1 else None
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_FOLDER),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(cell=terminal.cell, prose=_prose, base64=_base64)
    assets = {name: (_FOLDER / f"report.{name}").read_text("utf-8") for name in ("css", "js")}
    return templates.get_template("report.html.jinja").render(
        sections=sections,
        texts=dict.fromkeys(section.text for section in sections),
        joint=together,
        conclusion=together and conclusion_of(sections, together),
        trees=distinct_trees(sections),
        today=date.today().isoformat(),
        explanations=reduce(or_, (section.explanations for section in reversed(sections))),
        Glossary=Glossary,
        joint_explanations=joint.EXPLANATIONS,
        assets={name: Markup(text) for name, text in assets.items()},
        hashes={name: _base64(hashlib.sha256(text.encode()).digest()) for name, text in assets.items()},
    )


def _prose(text: str) -> Markup:
    """Escapes the text, and sets what stood between backticks as code."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(terminal.printable(text)))))


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
