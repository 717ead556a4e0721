"""What the sentence models wrote and what the translators made of some sources, model beside model."""

from collections.abc import Sequence
from typing import NamedTuple

from treeheap_jax.storage.results import Record, Row

from ..output.rows import distinct, select
from ..output.wording import percent

_TRANSLATIONS = 8
_CAPTIONS = {
    "gap": "Dev lines with one token hidden, and each model's likeliest token for the gap, with its "
    "probability. The lines were chosen without looking at any model's output. ▁ starts a word.",
    "next": "The starts of dev lines, how the text goes on, and how each model goes on when it samples its "
    "tokens. The lines were chosen without looking at any model's output.",
    "translation": "Evenly spaced dev sources, with their references and each model's translation. The table "
    "`translations` has all that BLEU was measured on.",
}


class Example(NamedTuple):
    given: str
    reference: str
    outputs: dict[str, str]  # By model, for its first seed.


class Examples(NamedTuple):
    caption: str
    given: str  # What the two texts of an example are called.
    reference: str
    items: list[Example]


def examples_of(results: Record) -> Examples | None:
    tables = results["tables"]
    if rows := tables.get("samples"):
        task = results["flags"]["task"]
        items = [_example(select(rows, line=line), "prompt", "output") for line in distinct(rows, "line")]
        return Examples(_CAPTIONS[task], "given", "hidden" if task == "gap" else "the text", items)
    if rows := select(tables.get("translations", []), split="dev"):
        lines = distinct(rows, "line")
        shown = lines[:: -(-len(lines) // _TRANSLATIONS)]
        items = [_example(select(rows, line=line), "source", "translation") for line in shown]
        return Examples(_CAPTIONS["translation"], "source", "reference", items)
    return None


def _example(rows: Sequence[Row], given: str, output: str) -> Example:
    outputs: dict[str, str] = {}
    for row in rows:
        sureness = "" if row.get("probability") is None else f" ({percent(row['probability'])})"
        outputs.setdefault(row["model"], row[output] + sureness)
    return Example(rows[0][given], rows[0]["reference"], outputs)
