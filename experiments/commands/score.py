"""`score`: the NLL of each line of a file under a stored model, and how much of it was scored."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from treeheap_jax.errors import InputError
from treeheap_jax.models import TextModel, summarize_scores
from treeheap_jax.models.line_scores import LineScore
from treeheap_jax.models.loading import FOR_GAPS
from treeheap_jax.settings import setting

from .. import flags
from ..output import terminal
from ..queries import Query, place, print_json

_SHOWN_CHARACTERS = 60
_ROW = "{:>7}  {:>10}  {:>6}  {:>6}  {:>10}  {}"


@dataclass(frozen=True, kw_only=True)
class Score(Query):
    max_tokens: int | None = setting(
        int, None, "Cut each line here, as a run does. By default nothing is cut.", low=1
    )
    per_token: bool = setting(bool, False, "Give each token's NLL too.")

    def run(self, values: flags.Values) -> None:
        if not (self.corpus or self.text):
            raise InputError("Name the file to score with --corpus, or give a sentence as --text.")
        model = self.load(FOR_GAPS)
        summary = summarize_scores(_printed(self, model))
        print("", *_in_words(summary, model), sep="\n", file=sys.stderr if self.json else sys.stdout)


def _printed(config: Score, model: TextModel) -> Iterator[LineScore]:
    """Prints each line's score, and passes it on."""
    score = partial(model.filler.score, max_tokens=config.max_tokens, per_token=config.per_token)
    check = partial(model.filler.require_short_enough, max_tokens=config.max_tokens)
    for at, (line, found) in enumerate(config.answers(score, check)):
        if config.json:
            print_json({**found, **place(line)})
        else:
            if not at:
                print(_ROW.format("line", "total_nll", "tokens", "scored", "nll", "text"))
            text = line.text[:_SHOWN_CHARACTERS] + ("…" if len(line.text) > _SHOWN_CHARACTERS else "")
            figures = f"{found['total_nll']:.4f}", found["tokens"], found["scored"], f"{found['nll']:.4f}"
            print(_ROW.format(line.number, *figures, terminal.printable(text)))
            for token in found.get("per_token", []):
                cells = token["total_nll"], "", "", token["nll"], token["token"]
                print(_ROW.format("", *map(terminal.cell, cells)))
        yield found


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
