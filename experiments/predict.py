"""`predict`: fills a gap from a saved reader, and shows how the candidates sharpen."""

from pathlib import Path

import numpy as np
from absl import flags
from scipy import special

from treeheap_jax.corpus import Vocabulary
from treeheap_jax.counts import WINDOW
from treeheap_jax.errors import InputError
from treeheap_jax.readers import gaps, stored
from treeheap_jax.text.tokenizer import Tokenizer

from . import terminal
from .flags import Config, define_cache, define_count
from .results import Results, Row, select
from .verify import load_recorded, require_tokenizer
from .workdir import finished_runs

_PER_STEP = 4


def define_flags(values: Config) -> None:
    flags.DEFINE_string("workdir", None, "A finished calibration run.", values)
    flags.DEFINE_string("text", "", "A sentence with ____ in place of one token.", values)
    flags.DEFINE_string("reader", None, "One of the run's readers. By default the best on dev.", values)
    define_count(values, "top", 10, "How many candidates to list.", 1, None)
    define_cache(values)


def main(config: Config) -> None:
    folder, results, name = _choose(config)
    tokenizer = Tokenizer(require_tokenizer(folder, results).read_bytes())
    arrays, about, _ = load_recorded(folder / "checkpoints" / name, results["checkpoints"][name])
    reader, ids, sizes = stored.from_arrays(name, arrays), arrays["token_ids"], results["flags"]
    vocabulary = Vocabulary(ids, np.zeros_like(ids), sizes["target_vocab"], sizes["context_vocab"])
    event = gaps.gap_event(config.text, tokenizer, vocabulary)
    offsets = gaps.neighbours(reader, event, about["contexts"])
    pieces = [tokenizer.pieces[i] for i in ids]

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
    labels = [f"{pieces[event.window[0, WINDOW + offset]]} at {offset:+d}" for offset in offsets]
    terminal.print_table("by context, each added to those above", [prior, *map(step, labels, stages)])


def _choose(config: Config) -> tuple[Path, Results, str]:
    found = finished_runs(config.workdir)
    runs = [item for item in found.items() if item[1]["experiment"] == "calibration"]
    if len(runs) != 1:
        held = ", ".join(results["experiment"] for results in found.values())
        raise InputError(
            f"--workdir must name one run of `treeheap calibration`, and {config.workdir} holds: {held}."
        )
    folder, results = runs[0]
    saved = results["checkpoints"]
    rows = [row for row in select(results["tables"]["readers"], split="dev") if row["reader"] in saved]
    name = config.reader or min(rows, key=lambda row: (row["tree"] == "random", row["nll"]))["reader"]
    if name not in saved:
        raise InputError(f"This run has no reader {name!r}. Set --reader to one of {', '.join(saved)}.")
    return folder, results, name
