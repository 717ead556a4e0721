"""`probe`: networks learn the same labels, of a generated task or of the user's file."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ...probes.associativity import associativity
from ...progress import stage
from ...sentence.scan import ScanNetwork
from ...text import Tokenized
from ..config import Execution
from ..prepare import read_text
from . import engine
from .label_task import LabelTask
from .probe_config import ProbeConfig
from .task import RunModel, evenly_spaced

_ROWS_FOLDED = 512


@dataclass(frozen=True)
class Associativity:
    """How far a scan's state depends on the brackets, on rows of the training length."""

    model: str
    seed: int | None
    cell: str
    distance: float  # Between ((ab)c)d and a(b(cd)), over that between two rows. It is 0 if associative.
    agreement: float  # The share of rows for which both give the same guess.


@dataclass(frozen=True, kw_only=True, eq=False)
class ProbeResults(engine.NetworkResults):
    associativity: list[Associativity]


def run_probe(
    config: ProbeConfig, execution: Execution | None = None, *, text: Tokenized | None = None
) -> ProbeResults:
    """Trains and compares the networks. None is chosen on rows that are longer than those of training."""
    execution = execution or Execution()
    task = LabelTask.prepare(config, text or read_text(config, execution))
    models, host_facts = engine.fit(task, execution)
    results, _ = engine.evaluate(task, models, host_facts)
    with stage("associativity"):
        return ProbeResults(**vars(results), associativity=[*_associativity(task, models)])


def _associativity(task: LabelTask, models: Sequence[RunModel]) -> Iterator[Associativity]:
    lines = task.sample.inputs.lines.take(evenly_spaced(len(task.sample.numbers), _ROWS_FOLDED))
    for model in models:
        if isinstance(model.model.module.network, ScanNetwork):
            yield Associativity(model.name, model.seed, task.config.cell, *associativity(model.model, lines))
