"""Each checkpoint stores a few inputs and the output that they gave. This computes that output again."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from treeheap_jax import posterior
from treeheap_jax.errors import InputError
from treeheap_jax.events import Events
from treeheap_jax.readers import stored

INPUT, OUTPUT = "probe.input", "probe.output"
ROWS = 8


def event_inputs(events: Events) -> dict[str, np.ndarray]:
    return {f"{INPUT}.{field}": values for field, values in events._asdict().items()}


def compute(arrays: dict[str, np.ndarray], about: Mapping[str, Any]) -> np.ndarray:
    if about["kind"] == "posterior":
        tables = arrays["log_prior"], arrays["log_conditionals"]
        return np.asarray(jax.vmap(posterior.log_posterior, (None, None, 0))(*tables, arrays[INPUT]))
    if about["kind"] == "codec":
        from treeheap_jax.codec import TrainedCodec

        codec = TrainedCodec.from_arrays(arrays, about["arm"], about["dim"])
        return codec.read(codec.fold(arrays[INPUT]))
    if about["kind"] == "reader":
        events = Events(*(arrays[f"{INPUT}.{field}"] for field in Events._fields))
        return stored.from_arrays(about["reader"], arrays).log_posteriors(events)
    raise InputError(f"This version knows no checkpoint of the kind {about['kind']!r}. Upgrade treeheap_jax.")
