"""`score`: the NLL of each line or document of a file under a stored model, and how much of it was scored."""

import logging
import math
import sys
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from treeheap_jax.errors import InputError
from treeheap_jax.evaluation.stretches import StretchSums, note_on_blocks
from treeheap_jax.models import TextModel, summarize_scores
from treeheap_jax.models.line_scores import LineScore
from treeheap_jax.models.loading import FOR_GAPS
from treeheap_jax.settings import setting
from treeheap_jax.text.documents import Documents, DocumentsReadOnce, passages_of
from treeheap_jax.text.source import Line

from .. import flags
from ..output import terminal
from ..queries import Query, place, print_json

_SHOWN_CHARACTERS = 60
_ROW = "{:>7}  {:>10}  {:>6}  {:>6}  {:>10}  {}"
_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Score(Documents, Query):
    max_tokens: int | None = setting(
        int, None, "Cut each line here, as a run does. By default nothing is cut.", low=1
    )
    per_token: bool = setting(bool, False, "Give each token's NLL too.")

    def run(self, values: flags.Values) -> None:
        if not (self.corpus or self.text):
            raise InputError("Name the file to score with --corpus, or give a sentence as --text.")
        model = self.load(FOR_GAPS, self.reads_documents)
        config = self.with_documents_of([model.stored.settings])
        config.refuse_windows_on_lines()
        if config.reads_documents:
            summary = _score_documents(config, model)
        else:
            summary = [*_in_words(summarize_scores(_score_lines(config, model)), model)]
        print("", *summary, sep="\n", file=sys.stderr if self.json else sys.stdout)


def _score_lines(config: Score, model: TextModel) -> Iterator[LineScore]:
    """Prints each line's score, and passes it on."""
    score = partial(model.filler.score, max_tokens=config.max_tokens, per_token=config.per_token)
    check = partial(model.filler.require_short_enough, max_tokens=config.max_tokens)
    for at, (line, found) in enumerate(config.answers(score, check)):
        _print(config, line, found, is_first=not at)
        yield found


def _score_documents(config: Score, model: TextModel) -> list[str]:
    """Prints each document's score, and returns the lines of the summary."""
    filler, first_lines, dropped = (
        model.on_documents(config.context, config.stride),
        deque[Line](),
        Counter[str](),
    )

    def documents() -> Iterator[Iterable[str]]:
        source = config.build(DocumentsReadOnce, paths=config.paths) if config.corpus else None
        for line, passages in (
            source.each(dropped) if source else [(Line(None, 1, config.text), passages_of(config.text))]
        ):
            first_lines.append(line._replace(text=line.text.strip()))
            yield passages

    totals, bits, sums = Counter[str](), 0.0, StretchSums()
    for found in filler.score_documents(documents(), config.per_token, sums):
        _print(config, first_lines.popleft(), found, is_first=not totals)
        totals.update({name: found[name] for name in ("tokens", "scored", "bytes")}, documents=1)
        bits += found["bits_per_byte"] * found["bytes"]
    if dropped["bad_rows"]:
        _log.warning("%d malformed row(s) were taken as blank lines.", dropped["bad_rows"])
    summary = [
        f"{totals['documents']:,} document(s). Scored {totals['scored']:,} of {totals['tokens']:,} tokens."
    ]
    if not totals["scored"]:
        return summary
    stretches = sums.stretches()
    nll, low, high = stretches.interval(stretches.nll, seed=0, resamples=1_000)
    interval = (
        "" if math.isnan(low) else f", with a 95% interval by {stretches.units[1]} of [{low:.4f}, {high:.4f}]"
    )
    summary.append(f"NLL of a scored token, at a context of {filler.scorer.context:,}: {nll:.4f}{interval}")
    return [
        *summary,
        f"Bits per byte: {bits / totals['bytes']:.4f}",
        *note_on_blocks(stretches, "The text"),
    ]


def _print(config: Score, line: Line, found: Any, is_first: bool) -> None:
    if config.json:
        print_json({**found, **place(line)})
        return
    if is_first:
        print(_ROW.format("line", "total_nll", "tokens", "scored", "nll", "text"))
    text = line.text[:_SHOWN_CHARACTERS] + ("…" if len(line.text) > _SHOWN_CHARACTERS else "")
    figures = f"{found['total_nll']:.4f}", found["tokens"], found["scored"], f"{found['nll']:.4f}"
    print(_ROW.format(line.number, *figures, terminal.printable(text)))
    for token in found.get("per_token", []):
        cells = token["total_nll"], "", "", token["nll"], token["token"]
        print(_ROW.format("", *map(terminal.cell, cells)))


def _in_words(summary: dict[str, Any], model: TextModel) -> Iterator[str]:
    """Yields the lines of the summary."""

    def nll(prefix: str) -> str:
        mean, low, high = (summary[prefix + name] for name in ("nll", "low", "high"))
        return f"{mean:.4f}" + ("" if low is None else f" [{low:.4f}, {high:.4f}]")

    share = "" if summary["coverage"] is None else f" ({summary['coverage']:.1%})"
    yield "{lines:,} line(s). Scored {scored:,} of {tokens:,} tokens{share}.".format(**summary, share=share)
    causes = {
        "rare": f"rare: not among the model's {model.stored.targets:,} targets",
        "unknown": "unknown to the tokenizer",
        "cut": "cut by --max_tokens",
    }
    yield from (f"  {summary[name]:,} {cause}" for name, cause in causes.items() if summary[name])
    if summary["tokens"] > summary["scored"]:
        yield "  In total_nll, each of these costs as much as the least likely target would in its place."
    for prefix, what in {"total_": "total_nll of a token", "": "NLL of a scored token"}.items():
        if summary[f"{prefix}nll"] is not None:
            interval = "" if summary[f"{prefix}low"] is None else ", with a 95% interval by line"
            yield f"{what}{interval}: {nll(prefix)}"
    if summary["events"] and not model.filler.predicts_next:
        yield f"Of the {summary['events']:,} with as many contexts as the run's events: {nll('events_')}"
