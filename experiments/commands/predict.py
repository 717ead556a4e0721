"""`predict`: fills a gap from a saved reader, and shows how the candidates sharpen."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from treeheap_jax.data.corpus import Vocabulary
from treeheap_jax.data.counts import WINDOW
from treeheap_jax.errors import InputError
from treeheap_jax.models.stored import load_from_run
from treeheap_jax.readers import gaps
from treeheap_jax.readers.definitions import CONTROL_TREES
from treeheap_jax.settings import Settings, setting
from treeheap_jax.storage.cache import Cache
from treeheap_jax.storage.results import Row
from treeheap_jax.storage.runs import FinishedRun, survey
from treeheap_jax.text.tokenizer import load_tokenizer

from .. import flags
from ..output import terminal

_PER_STEP = 4


@dataclass(frozen=True, kw_only=True)
class PredictConfig(Settings):
    workdir: str | None = setting(str, None, "A finished calibration run.")
    text: str = setting(str, "", "A sentence with ____ in place of one token.")
    reader: str | None = setting(str, None, "One of the run's readers. By default the best on dev.")
    top: int = setting(int, 10, "How many candidates to list.", low=1)


def define_flags(values: flags.Values) -> None:
    flags.define(values, PredictConfig)
    flags.define(values, Cache)


def main(values: flags.Values) -> None:
    config = flags.build(values, PredictConfig)
    run, name = _choose(config)
    tokenizer, stored = load_tokenizer(run.tokenizer_model()), load_from_run(run, name)
    reader, pieces = stored.model, stored.tokens
    vocabulary = Vocabulary(
        stored.token_ids, np.zeros_like(stored.token_ids), stored.targets, stored.contexts
    )
    window = stored.settings.get("window", WINDOW)  # The first release had no such setting.
    event = gaps.gap_event(config.text, tokenizer, vocabulary, window)
    offsets = gaps.neighbours(reader, event, reader.max_contexts)

    def step(label: str, log_q: np.ndarray) -> Row:
        top = ", ".join(
            f"{pieces[t]} {np.exp(log_q[t]):.2f}" for t in np.argsort(-log_q, kind="stable")[:_PER_STEP]
        )
        return {"reads": label, "entropy": float(special.entr(np.exp(log_q)).sum()), "top candidates": top}

    stages = gaps.by_neighbour(reader, event, offsets)
    answer, prior = stages[-1], step("nothing", reader.arrays["log_prior"])
    ranked = enumerate(np.argsort(-answer, kind="stable")[: config.top], 1)
    rows = [{"rank": rank, "token": pieces[t], "probability": float(np.exp(answer[t]))} for rank, t in ranked]
    terminal.print_table(f"{name}: {config.text}  (\u2581 starts a word)", rows)
    if scales := reader.scales(event.nearest(len(offsets))):
        coarse = [step(label, log_q[0]) for label, log_q in scales.items()]
        terminal.print_table("by scale", [prior, *coarse, step("every scale", answer)])
    labels = [f"{pieces[event.window[0, window + offset]]} at {offset:+d}" for offset in offsets]
    terminal.print_table("by context, each added to those above", [prior, *map(step, labels, stages)])


def _choose(config: PredictConfig) -> tuple[FinishedRun, str]:
    found = survey(config.workdir).finished
    runs = [run for run in found if run.results["experiment"] == "calibration"]
    if len(runs) != 1:
        held = ", ".join(run.results["experiment"] for run in found)
        raise InputError(
            f"--workdir must name one run of `treeheap calibration`, and {config.workdir} holds: {held}."
        )
    results = runs[0].results
    saved = results["checkpoints"]
    rows = [row for row in results["tables"]["readers"] if row["split"] == "dev" and row["reader"] in saved]
    name = config.reader or min(rows, key=lambda row: (row["tree"] in CONTROL_TREES, row["nll"]))["reader"]
    if name not in saved:
        raise InputError(f"This run has no reader {name!r}. Set --reader to one of {', '.join(saved)}.")
    return runs[0], name
