"""`distortion`: how much of a codec's loss is due to FOLD, to READ, and to the root's size."""

from collections.abc import Mapping

from treeheap_jax.experiments import DistortionConfig, DistortionResults, run_distortion
from treeheap_jax.experiments.codec.distortion import Parts
from treeheap_jax.models.stored import Saved

from ..experiment import TRAINING, Experiment
from ..output.tables import Output, Table

_SHOWN = "arm dim seed topology recipe fold read capacity total"


def present(results: DistortionResults, saved: Mapping[str, Saved]) -> Output:
    dev, test = Table.of(Parts, results.dev_parts), Table.of(Parts, results.parts)
    views = [dev.view("dev_parts: nats lost on dev", _SHOWN), test.view("parts: nats lost on test", _SHOWN)]
    return Output({"dev_parts": dev, "parts": test}, views)


EXPERIMENT = Experiment("distortion", DistortionConfig, run_distortion, present, TRAINING)
define_flags, main = EXPERIMENT.define_flags, EXPERIMENT.main
