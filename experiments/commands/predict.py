"""`predict`: fills gaps, and shows how the candidates for each sharpen."""

import logging
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from treeheap_jax.data.events import Events
from treeheap_jax.errors import InputError
from treeheap_jax.models import TextModel
from treeheap_jax.models.filler import Candidate, Filler, GapFiller
from treeheap_jax.models.loading import FOR_GAPS
from treeheap_jax.models.text_model import require_gap
from treeheap_jax.readers.base import by_neighbour, neighbours
from treeheap_jax.settings import setting
from treeheap_jax.storage.results import Row

from .. import flags
from ..output import terminal
from ..queries import Query, place, print_json

_PER_STEP = 4
_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class PredictConfig(Query):
    text: str = setting(str, "", "A sentence with ____, [MASK] or <mask> in place of each hidden token.")
    top: int = setting(int, 10, "How many candidates to list.", low=1)


define_flags = PredictConfig.define_flags


def main(values: flags.Values) -> None:
    config = flags.build(values, PredictConfig)
    if not config.corpus:
        require_gap(config.text)
    model = config.load(FOR_GAPS)
    if config.corpus or config.json:
        _fill_lines(config, model)
    elif isinstance(model.filler, GapFiller):
        _explain(config, model, model.filler)
    else:
        _explain_by_resolution(config, model)


def print_candidates(title: str, candidates: list[Candidate]) -> None:
    rows = [{"rank": rank, **candidate} for rank, candidate in enumerate(candidates, 1)]
    terminal.print_table(f"{title}  (\u2581 starts a word)", rows)


def _fill_lines(config: PredictConfig, model: TextModel) -> None:
    without_gap = 0
    check = partial(model.filler.require_short_enough, gaps=True)
    for line, filled in config.answers(partial(model.filler.fill, top=config.top), check):
        without_gap += bool(line.text) and not filled["gaps"]
        if config.json:
            print_json({**filled, **place(line)})
        elif line.text:
            print(f"{line.number}: {terminal.printable(line.text)}")
            for candidates in filled["gaps"]:
                print(f"    {terminal.printable(_in_short(candidates))}")
    if without_gap:
        _log.warning("%d line(s) have no gap. Write ____, [MASK] or <mask> for a hidden token.", without_gap)


def _title(config: PredictConfig, model: TextModel, gap: int, gaps: int) -> str:
    which = f", gap {gap + 1} of {gaps}" if gaps > 1 else ""
    side = ", from the left alone" if model.filler.scores_line_ends else ""
    return f"{model.name}{which}{side}: {config.text}"


def _explain_by_resolution(config: PredictConfig, model: TextModel) -> None:
    filler: Any = model.filler
    filled, stages = model.fill(config.text, config.top)["gaps"], filler.by_resolution(config.text)
    for gap, candidates in enumerate(filled):
        print_candidates(_title(config, model, gap, len(filled)), candidates)
        terminal.print_table(
            "by resolution", [_step(filler, label, log_q[gap]) for label, log_q in stages.items()]
        )


def _explain(config: PredictConfig, model: TextModel, filler: GapFiller) -> None:
    events = filler.gap_events([config.text])
    each = [events.take(np.array([row])) for row in range(len(events.gold))]
    read = [neighbours(filler.reader, event) for event in each]
    if not any(read):
        raise InputError(
            f"No token near the gap is known to the reader {model.name!r}. Put common words beside the gap."
        )
    for number, (event, offsets) in enumerate(zip(each, read, strict=True)):
        stages = by_neighbour(filler.reader, event, offsets)
        print_candidates(_title(config, model, number, len(each)), filler.candidates(stages[-1], config.top))
        if offsets:
            _print_sharpening(filler, event, offsets, stages)
        else:
            print("No token near this gap is known.")


def _step(filler: Filler, label: str, log_q: np.ndarray) -> Row:
    possible = log_q[log_q > -np.inf]
    entropy, top = float(np.exp(possible) @ -possible), filler.candidates(log_q, _PER_STEP)
    return {"reads": label, "entropy": entropy, "top candidates": _in_short(top)}


def _print_sharpening(filler: GapFiller, event: Events, offsets: list[int], stages: np.ndarray) -> None:
    step = partial(_step, filler)
    reader, prior = filler.reader, step("nothing", filler.reader.arrays["log_prior"])
    if scales := reader.scales(event.nearest(len(offsets))):
        coarse = [step(label, log_q[0]) for label, log_q in scales.items()]
        terminal.print_table("by scale", [prior, *coarse, step("every scale", stages[-1])])
    labels = [f"{filler.tokens[event.window[0, event.reach + offset]]} at {offset:+d}" for offset in offsets]
    terminal.print_table("by context, each added to those above", [prior, *map(step, labels, stages)])


def _in_short(candidates: list[Candidate]) -> str:
    return ", ".join(f"{candidate['token']} {candidate['probability']:.2f}" for candidate in candidates)
