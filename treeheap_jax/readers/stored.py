"""Readers by name, and as checkpoints hold them."""

from pathlib import Path

from .. import checkpoints
from ..errors import InputError
from .base import Arrays, Reader, nest, under
from .chain import Chain
from .kneser_ney import KneserNey
from .positional import Positional
from .remedies import REMEDIES, Remedy

READERS: dict[str, type[Reader]] = {
    **dict.fromkeys(REMEDIES, Remedy),
    "positional": Positional,
    "backoff": Positional,
    "kneser_ney": KneserNey,
    "chain": Chain,
}


def to_arrays(reader: Reader) -> Arrays:
    return nest("arrays", reader.arrays) | nest("params", reader.params)


def from_arrays(name: str, arrays: Arrays) -> Reader:
    if name not in READERS:
        raise InputError(f"This version knows no reader {name!r}. Upgrade treeheap_jax.")
    return READERS[name](name, under("arrays", arrays), under("params", arrays))


def load_reader(path: str | Path) -> Reader:
    """One of the checkpoints of a `calibration` workdir."""
    arrays, about, _ = checkpoints.load(path)
    if about.get("kind") != "reader":
        raise InputError(f"{path} is not a reader's checkpoint.")
    return from_arrays(about["reader"], arrays)
