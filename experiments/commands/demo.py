"""`demo`: both published results at their published sizes, and one page that shows them."""

import dataclasses

from treeheap_jax.experiments import CodecConfig, Execution, PosteriorConfig
from treeheap_jax.storage.workdir import workdir_path

from .. import flags
from ..experiment import ONE_HOST, Destination
from ..output.page import write_report
from . import codec, posterior


def define_flags(values: flags.Values) -> None:
    flags.define(values, Destination, workdir="runs/demo")
    flags.define(values, PosteriorConfig)
    flags.define(values, CodecConfig, only=["epochs"])
    flags.define(values, Execution, ONE_HOST)


def main(values: flags.Values) -> None:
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
    steps = [
        (experiment, config, dataclasses.replace(destination, workdir=str(root / experiment.name)))
        for experiment, config in ((posterior.EXPERIMENT, first), (codec.EXPERIMENT, second))
    ]
    for experiment, config, own in steps:
        with experiment.admitted(config, own, values):
            pass  # Refuse now what would be refused minutes from now.
    for experiment, config, own in steps:
        experiment.launch(config, own, values)
    write_report([root / experiment.name for experiment, _, _ in steps], root)
