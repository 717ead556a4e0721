"""`numerics`: the fast path against the float64 reference, on real data and the device at hand."""

from collections.abc import Mapping

import jax

from treeheap_jax.evaluation.numerics import Deviation
from treeheap_jax.experiments import NumericsConfig, NumericsResults, run_numerics
from treeheap_jax.models.stored import Saved

from ..experiment import ONE_HOST, Experiment
from ..output.tables import Output, Table


def present(results: NumericsResults, saved: Mapping[str, Saved]) -> Output:
    errors = Table(Deviation._fields, results.errors)
    return Output({"errors": errors}, [errors.view(f"errors on {jax.local_devices()[0].device_kind}")])


EXPERIMENT = Experiment("numerics", NumericsConfig, run_numerics, present, ONE_HOST)
define_flags, main = EXPERIMENT.define_flags, EXPERIMENT.main
