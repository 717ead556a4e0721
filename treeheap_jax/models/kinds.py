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
from ..readers import Reader
from ..storage.architecture import architecture
from ..storage.checkpoints import PROBE_INPUT, PROBE_OUTPUT, PROBE_ROWS, nest, under  # noqa: F401

Arrays = dict[str, np.ndarray]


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


KINDS = {
    "posterior": Kind(
        TreePosterior.from_checkpoint,
        TreePosterior.to_arrays,
        TreePosterior.describe,
        TreePosterior.probe,
        lambda _: True,
    ),
    "reader": Kind(Reader.from_checkpoint, Reader.to_arrays, Reader.describe, Reader.probe, lambda _: True),
    "codec": Kind(
        _load_codec,
        lambda codec: codec.to_arrays(),
        lambda codec, labels: codec.describe(labels),
        lambda codec, probe: codec.probe(probe),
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
