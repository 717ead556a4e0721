"""`predict`: fills gaps, and shows how the candidates for each sharpen."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from treeheap_jax.errors import InputError
from treeheap_jax.models import TextModel
from treeheap_jax.models.filler import Candidate, GapFiller
from treeheap_jax.models.loading import FOR_GAPS
from treeheap_jax.models.text_model import require_gap
from treeheap_jax.readers.base import by_neighbour, neighbours
from treeheap_jax.settings import setting
from treeheap_jax.storage.results import Row
from treeheap_jax.text.gaps import count_gaps

from .. import flags
from ..output import terminal
from ..queries import Query, place, print_json

# By the title of a table, one gap's log posterior after each step, with what that step reads.
_Steps = dict[str, list[tuple[str, np.ndarray]]]

_PER_STEP = 4
_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Predict(Query):
    text: str = setting(str, "", "A sentence with ____, [MASK] or <mask> in place of each hidden token.")
    top: int = setting(int, 10, "How many of the likeliest tokens to list.", low=1)
    candidates: Sequence[str] | None = setting(
        str, None, "List these for each gap, in place of the likeliest. Each must be one token.", many=True
    )

    def run(self, values: flags.Values) -> None:
        if not self.corpus:
            require_gap(self.text)
        model = self.load(FOR_GAPS)
        if self.corpus or self.json:
            self._fill_lines(model)
        else:
            self._explain(model)

    def _fill_lines(self, model: TextModel) -> None:
        filler, without_gap = model.filler, 0

        def check(text: str) -> None:
            filler.require_short_enough(text, gaps=True)
            for gap in range(count_gaps(text) if self.candidates else 0):
                filler.candidate_ranks(text, gap, self.candidates or ())

        fill = partial(filler.fill, top=self.top, candidates=self.candidates)
        for line, filled in self.answers(fill, check):
            without_gap += bool(line.text) and not filled["gaps"]
            if self.json:
                print_json({**filled, **place(line)})
            elif line.text:
                print(f"{line.number}: {terminal.printable(line.text)}")
                for candidates in filled["gaps"]:
                    print(f"    {terminal.printable(_in_short(candidates))}")
        if without_gap:
            _log.warning(
                "%d line(s) have no gap. Write ____, [MASK] or <mask> for a hidden token.", without_gap
            )

    def _explain(self, model: TextModel) -> None:
        filler, gaps = model.filler, model.fill(self.text, self.top, self.candidates)["gaps"]
        if not isinstance(filler, GapFiller):
            by_gap = _steps_of_network(filler, self.text, len(gaps))
        elif not any(by_gap := list(_steps_of_reader(filler, self.text))):
            raise InputError(
                f"No token near the gap is known to the reader {model.name!r}. Put common words beside it."
            )
        for gap, (candidates, tables) in enumerate(zip(gaps, by_gap, strict=True)):
            which = f", gap {gap + 1} of {len(gaps)}" if len(gaps) > 1 else ""
            side = ", from the left alone" if filler.predicts_next else ""
            print_candidates(f"{model.name}{which}{side}: {self.text}", candidates)
            chosen = filler.candidate_ranks(self.text, gap, self.candidates or ())
            for title, steps in tables.items():
                rows = []
                for reads, log_q in steps:
                    listed = min(_PER_STEP, int((log_q != -np.inf).sum()))
                    rows.append(_step(reads, log_q, filler.candidates(log_q, listed, chosen)))
                terminal.print_table(title, rows)
            if not tables:
                print("No token near this gap is known.")


def print_candidates(title: str, candidates: list[Candidate]) -> None:
    rows = [{"rank": rank, **candidate} for rank, candidate in enumerate(candidates, 1)]
    terminal.print_table(f"{title}  (\u2581 starts a word)", rows)


def _steps_of_network(filler: Any, text: str, gaps: int) -> list[_Steps]:
    stages = filler.by_resolution(text).items()
    tables = [{"by resolution": [(reads, log_q[gap]) for reads, log_q in stages]} for gap in range(gaps)]
    for of_gap, nodes in zip(tables, filler.down_the_tree(text), strict=False):
        of_gap["down the vocabulary's tree, with each node's probability"] = list(nodes.items())
    return tables


def _steps_of_reader(filler: GapFiller, text: str) -> Iterator[_Steps]:
    """Yields each gap's steps by scale and by context. A gap without a known neighbour has none."""
    reader, events = filler.reader, filler.gap_events([text])
    prior = "nothing", reader.arrays["log_prior"]
    for gap in range(len(events.gold)):
        event, tables = events.take(np.array([gap])), {}
        if offsets := neighbours(reader, event):
            stages = by_neighbour(reader, event, offsets)
            if scales := reader.scales(event.nearest(len(offsets))):
                coarse = [(reads, log_q[0]) for reads, log_q in scales.items()]
                tables["by scale"] = [prior, *coarse, ("every scale", stages[-1])]
            read = [f"{filler.tokens[event.window[0, event.reach + at]]} at {at:+d}" for at in offsets]
            tables["by context, each added to those above"] = [prior, *zip(read, stages, strict=True)]
        yield tables


def _step(reads: str, log_q: np.ndarray, candidates: list[Candidate]) -> Row:
    possible = log_q[log_q > -np.inf]
    entropy = float(np.exp(possible) @ -possible)
    return {"reads": reads, "entropy": entropy, "top candidates": _in_short(candidates)}


def _in_short(candidates: list[Candidate]) -> str:
    """Gives two decimals, or two digits for the caller's candidates, which may be very unlikely."""
    return ", ".join(
        f"{listed['token']} {listed['probability']:{'.2g' if 'candidate' in listed else '.2f'}}"
        for listed in candidates
    )
