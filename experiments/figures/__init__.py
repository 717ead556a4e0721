"""Each experiment's figures, from its stored tables alone, so that a report can draw them again."""

from collections.abc import Mapping

import pandas as pd

from treeheap_jax.errors import InputError
from treeheap_jax.storage.results import Row

from . import (
    calibration,
    codec,
    distortion,
    numerics,
    occurrence,
    posterior,
    pyramid,
    sentence,
    sweep,
    translation,
)
from .drawing import Drawing, styled
from .runs import joint

__all__ = ["Drawing", "draw", "joint"]

_FIGURES = {
    "posterior": posterior.figures,
    "pyramid": pyramid.figures,
    "numerics": numerics.figures,
    "calibration": calibration.figures,
    "codec": codec.figures,
    "distortion": distortion.figures,
    "occurrence": occurrence.figures,
    "sentence": sentence.figures,
    "translation": translation.figures,
    "sweep": sweep.figures,
}


def draw(experiment: str, tables: Mapping[str, list[Row]]) -> dict[str, Drawing]:
    """The figures by name, in the order in which to read them."""
    if experiment not in _FIGURES:
        raise InputError(f"This version cannot draw the experiment {experiment!r}. Upgrade treeheap_jax.")
    with styled():
        return _FIGURES[experiment]({name: pd.DataFrame(rows) for name, rows in tables.items()})
