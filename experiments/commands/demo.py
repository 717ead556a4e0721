"""`demo`: repeats both published results, fits the best reader, writes a report and fills a gap."""

import dataclasses
import logging
import os
import shlex
from itertools import islice
from pathlib import Path

from treeheap_jax.data.corpus import HELDOUT
from treeheap_jax.experiments import CalibrationConfig, CodecConfig, Execution, PosteriorConfig
from treeheap_jax.experiments.config import Config
from treeheap_jax.models import TextModel, load
from treeheap_jax.storage.results import read_results
from treeheap_jax.storage.workdir import workdir_path
from treeheap_jax.text.gaps import with_gap

from .. import flags
from ..admission import keep_earlier_defaults
from ..experiment import ONE_HOST, Experiment
from ..output import terminal
from ..running import Destination, admitted, launch
from ..subjects import calibration, posterior
from ..subjects.codec import codec
from . import predict
from .report import write_report

_MOST_TOKENS_FOR_CHAIN = 30_000_000  # Its memory grows with the text, and that of `backoff` hardly does.
_LINES_FOR_AN_EXAMPLE = 2_000
_EXAMPLE_TOKENS = 12
_SHOWN_CANDIDATES = 5
_log = logging.getLogger(__name__)


def define_flags(values: flags.Values) -> None:
    flags.define(values, Destination, workdir="runs/demo")
    flags.define(values, PosteriorConfig)
    flags.define(values, CodecConfig, only=["epochs", "joint_thinning"])
    flags.define(values, Execution, ONE_HOST)


def main(values: flags.Values) -> None:
    for experiment in (codec.EXPERIMENT, posterior.EXPERIMENT):
        keep_earlier_defaults(values, experiment.config, workdir_path(values.workdir) / experiment.name)
    first, destination = flags.build(values, PosteriorConfig), flags.build(values, Destination)
    contexts = min(first.context_vocab, CodecConfig.context_vocab)
    second = flags.build(
        values,
        CodecConfig,
        arms=["evidence_fold"],
        dims=[16],
        target_vocab=min(first.target_vocab, CodecConfig.target_vocab),
        context_vocab=1 << (contexts.bit_length() - 1),  # The codec needs a power of two.
    )
    root = workdir_path(destination.workdir)

    def folder_of(experiment: Experiment) -> Destination:
        return dataclasses.replace(destination, workdir=str(root / experiment.name))

    def run(experiment: Experiment, config: Config) -> None:
        print(f"\n== {experiment.name}: {experiment.task} ==", flush=True)
        launch(experiment, config, folder_of(experiment), values)

    published: list[tuple[Experiment, Config]] = [(posterior.EXPERIMENT, first), (codec.EXPERIMENT, second)]
    for experiment, config in published:
        with admitted(experiment, config, folder_of(experiment), values):
            pass  # Refuse now what would be refused minutes from now.
    for experiment, config in published:
        run(experiment, config)
    readers = ["kneser_ney", "chain"]
    if read_results(root / "posterior")["data"]["tokens"] > _MOST_TOKENS_FOR_CHAIN:
        _log.info("On this much text chain needs many GB, so the demo fits backoff in its place.")
        readers = ["backoff"]
    widest = {"orders": [max(CalibrationConfig.orders)], "contexts": [max(first.contexts)]}
    third = flags.build(values, CalibrationConfig, readers=readers, chain_controls=["none"], **widest)
    run(calibration.EXPERIMENT, third)
    write_report([root / name for name in ("posterior", "codec", "calibration")], root)
    _show_a_gap_and_next_steps(first, root)


def _show_a_gap_and_next_steps(config: Config, root: Path) -> None:
    model = load(root / "calibration")
    sentence, text, hidden = _example(config, model)
    predict.print_candidates(f"{model.name}: {text}", model.fill(text, _SHOWN_CANDIDATES)["gaps"][0])
    print(f"The dev line has: {terminal.printable(hidden)}")
    words = load(root / "codec").words
    word = max(words[: len(words) // 4 + 1], key=lambda word: (word.isalpha(), len(word)))
    workdir = root.relative_to(Path.cwd()) if root.is_relative_to(Path.cwd()) else root
    program = shlex.quote(os.environ.get("TREEHEAP_LAUNCHER", "treeheap"))  # It may not be on the path.
    steps = [("predict", "text", text), ("score", "text", sentence), ("embed", "text", word)]
    lines = [
        f"{program} {command} --workdir={shlex.quote(str(workdir))} --{flag}={shlex.quote(value)}"
        for command, flag, value in (*steps, ("embed", "output", str(workdir / "roots.vec")))
    ]
    terminal.print_section("Try next:", lines)
    print("predict, score and embed also take a file, as --corpus=FILE.")


def _example(config: Config, model: TextModel) -> tuple[str, str, str]:
    """Returns an early dev line of a handy length, that line with a gap, and the hidden token."""
    name = "dev_corpus" if config.dev_corpus else "corpus"
    lines = config.splits.read(name, config.splits.sources(config.source)[name])
    dev = islice((line.text for part, line in lines if part in HELDOUT), _LINES_FOR_AN_EXAMPLE)
    tokenizer, targets = model.tokenizer, set(model.stored.token_ids[: model.stored.targets].tolist())
    encoded = ((tokenizer.encode(text), text) for text in dev)
    usable = (
        (tokenizer.decode(ids) != text, abs(len(ids) - _EXAMPLE_TOKENS), at, ids)  # Whole lines come first.
        for at, (ids, text) in enumerate(encoded)
        if targets.intersection(ids)
    )
    *_, ids = min(usable, default=[[min(targets)]])
    places = [at for at, i in enumerate(ids) if i in targets]
    at = min(places, key=lambda at: (len(tokenizer.pieces[ids[at]]) < 5, abs(at - len(ids) // 2)))
    return tokenizer.decode(ids), with_gap(tokenizer, ids, at), tokenizer.pieces[ids[at]]
