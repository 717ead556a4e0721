"""`predict`: fills gaps, and shows how the candidates for each sharpen."""

import logging
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import special

from treeheap_jax.data.events import Events
from treeheap_jax.errors import InputError
from treeheap_jax.models import TextModel
from treeheap_jax.models.gap_filler import Candidate, GapFiller
from treeheap_jax.models.loading import FOR_GAPS
from treeheap_jax.models.text_model import require_gap
from treeheap_jax.readers import gaps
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
    else:
        _explain(config, model)


def print_candidates(title: str, candidates: list[Candidate]) -> None:
    rows = [{"rank": rank, **candidate} for rank, candidate in enumerate(candidates, 1)]
    terminal.print_table(f"{title}  (\u2581 starts a word)", rows)


def _fill_lines(config: PredictConfig, model: TextModel) -> None:
    without_gap = 0
    for line, filled in config.answers(partial(model.filler.fill, top=config.top)):
        without_gap += bool(line.text) and not filled["gaps"]
        if config.json:
            print_json({**filled, **place(line)})
        elif line.text:
            print(f"{line.number}: {terminal.printable(line.text)}")
            for candidates in filled["gaps"]:
                print(f"    {terminal.printable(_in_short(candidates))}")
    if without_gap:
        _log.warning("%d line(s) have no gap. Write ____, [MASK] or <mask> for a hidden token.", without_gap)


def _explain(config: PredictConfig, model: TextModel) -> None:
    filler, events = model.filler, model.filler.gap_events([config.text])
    each = [events.take(np.array([row])) for row in range(len(events.gold))]
    read = [gaps.neighbours(filler.reader, event) for event in each]
    if not any(read):
        raise InputError(
            f"No token near the gap is known to the reader {model.name!r}. Put common words beside the gap."
        )
    for number, (event, offsets) in enumerate(zip(each, read, strict=True), 1):
        stages = gaps.by_neighbour(filler.reader, event, offsets)
        which = f", gap {number} of {len(each)}" if len(each) > 1 else ""
        print_candidates(f"{model.name}{which}: {config.text}", filler.candidates(stages[-1], config.top))
        if offsets:
            _print_sharpening(filler, event, offsets, stages)
        else:
            print("No token near this gap is known.")


def _print_sharpening(filler: GapFiller, event: Events, offsets: list[int], stages: np.ndarray) -> None:
    def step(label: str, log_q: np.ndarray) -> Row:
        entropy, top = float(special.entr(np.exp(log_q)).sum()), filler.candidates(log_q, _PER_STEP)
        return {"reads": label, "entropy": entropy, "top candidates": _in_short(top)}

    reader, prior = filler.reader, step("nothing", filler.reader.arrays["log_prior"])
    if scales := reader.scales(event.nearest(len(offsets))):
        coarse = [step(label, log_q[0]) for label, log_q in scales.items()]
        terminal.print_table("by scale", [prior, *coarse, step("every scale", stages[-1])])
    labels = [f"{filler.tokens[event.window[0, event.reach + offset]]} at {offset:+d}" for offset in offsets]
    terminal.print_table("by context, each added to those above", [prior, *map(step, labels, stages)])


def _in_short(candidates: list[Candidate]) -> str:
    return ", ".join(f"{candidate['token']} {candidate['probability']:.2f}" for candidate in candidates)
