"""Readers as checkpoints hold them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..storage import checkpoints
from ..storage.architecture import with_architecture
from ..storage.checkpoints import nest, under
from .base import Arrays, Reader
from .definitions import READERS


def to_arrays(reader: Reader) -> Arrays:
    return nest("arrays", reader.arrays) | nest("params", reader.params)


def from_checkpoint(arrays: Arrays, about: Mapping[str, Any]) -> Reader:
    name = about["reader"]
    reader = READERS.require_stored(name, about.get("module"))(
        name, under("arrays", arrays), under("params", arrays)
    )
    # The first release stored no architecture, but it labelled each reader with its number of contexts.
    fields = about.get("architecture", {"max_contexts": about.get("contexts")})
    return with_architecture(reader, fields).keeping_derived()


def load_reader(path: str | Path) -> Reader:
    """One of the checkpoints of a `calibration` workdir. It reads as many contexts as it was fitted with."""
    arrays, about, _ = checkpoints.load(path)
    if about.get("kind") != "reader":
        raise InputError(f"{path} is not a reader's checkpoint.")
    return from_checkpoint(arrays, about)
