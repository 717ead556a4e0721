"""The one table from a kind of model to the way in which it is stored, loaded and probed.

A probe is a few inputs that are stored with a model. Their output shows whether it still computes the same.
"""

import importlib
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..data.events import Events
from ..errors import InputError, IntegrityError
from ..probability.model import TreePosterior
from ..readers import READERS, Reader
from ..readers import stored as stored_readers
from ..storage.architecture import architecture
from ..storage.checkpoints import nest, under

Arrays = dict[str, np.ndarray]

PROBE_ROWS = 8
PROBE_INPUT, PROBE_OUTPUT = "probe.input", "probe.output"


class Kind(NamedTuple):
    load: Callable[[Arrays, Mapping[str, Any]], Any]  # From a checkpoint's arrays and its `about`.
    arrays: Callable[[Any], Arrays]
    describe: Callable[[Any, Mapping[str, Any]], dict[str, Any]]  # What `load` needs beside the labels.
    probe: Callable[[Any, Arrays], np.ndarray]
    is_counted: Callable[[Any], bool] = lambda model: False  # Its arrays are tables, and not weights.


def probe_of_events(events: Events) -> Arrays:
    return nest(PROBE_INPUT, events._asdict())


def probe_of_lines(lines: Any) -> Arrays:
    return nest(PROBE_INPUT, lines._asdict())


def _sentence(module: str) -> Any:
    """Flax is slow to import, and only the networks need it."""
    return importlib.import_module(f"..sentence.{module}", __package__)


def _stored_translators() -> Any:
    return importlib.import_module("..translation.stored", __package__)


def _load_codec(arrays: Arrays, about: Mapping[str, Any]) -> Any:
    from ..codec import TrainedCodec

    return TrainedCodec.from_checkpoint(arrays, about)


def _describe_codec(codec: Any, labels: Mapping[str, Any]) -> dict[str, Any]:
    from ..codec import ARMS

    return {"module": ARMS.module_of(labels["arm"]), "architecture": architecture(codec.module)}


def _describe_reader(reader: Reader, labels: Mapping[str, Any]) -> dict[str, Any]:
    return {"module": READERS.module_of(labels["reader"]), "architecture": architecture(reader)}


KINDS = {
    "posterior": Kind(
        load=TreePosterior.from_checkpoint,
        arrays=TreePosterior._asdict,
        describe=lambda posterior, _: {"architecture": {"depth": posterior.depth}},
        probe=lambda posterior, probe: posterior.given_bins(probe[PROBE_INPUT]),
        is_counted=lambda posterior: True,
    ),
    "reader": Kind(
        load=stored_readers.from_checkpoint,
        arrays=stored_readers.to_arrays,
        describe=_describe_reader,
        probe=lambda reader, probe: reader.log_posteriors_one_by_one(Events(**under(PROBE_INPUT, probe))),
        is_counted=lambda reader: True,
    ),
    "codec": Kind(
        load=_load_codec,
        arrays=lambda codec: codec.arrays(),
        describe=_describe_codec,
        probe=lambda codec, probe: codec.read(codec.fold(probe[PROBE_INPUT])),
    ),
    "sentence": Kind(
        load=lambda arrays, about: _sentence("stored").from_checkpoint(arrays, about),
        arrays=lambda model: _sentence("stored").to_arrays(model),
        describe=lambda model, _: _sentence("stored").describe(model),
        probe=lambda model, probe: model.log_posteriors(
            _sentence("lines").Lines(**under(PROBE_INPUT, probe))
        ),
        is_counted=lambda model: not isinstance(model, _sentence("trained").TrainedNetwork),
    ),
    "translator": Kind(
        load=lambda arrays, about: _stored_translators().from_checkpoint(arrays, about),
        arrays=lambda model: _stored_translators().to_arrays(model),
        describe=lambda model, _: {"architecture": architecture(model.module)},
        probe=lambda model, probe: model.log_posteriors(
            _stored_translators().pairs_from_arrays(under(PROBE_INPUT, probe))
        ),
    ),
}


def kind_of(about: Mapping[str, Any], path: object) -> Kind:
    if not isinstance(about.get("kind"), str):
        raise IntegrityError(f"Checkpoint {path} does not say what kind of model it holds.")
    if about["kind"] not in KINDS:
        raise InputError(
            f"This version knows no checkpoint of the kind {about['kind']!r}. Upgrade treeheap_jax."
        )
    return KINDS[about["kind"]]
