"""Measures how associative a scan's cell has become, by FOLDing the same rows from either end."""

from functools import partial
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from ..sentence.lines import Lines
from .classifier import Classifier, TrainedClassifier


def associativity(model: TrainedClassifier, lines: Lines) -> tuple[float, float]:
    """Returns the distance between the states ((ab)c)d and a(b(cd)), and the share of equal guesses.

    Each line is taken up to its last scored position. The distance is in units of that between two lines.
    """
    tokens, present = lines.padded(len(lines.lengths), int(lines.widths.max()))
    last = np.zeros(len(tokens), int)
    np.maximum.at(last, lines.scored_rows, np.flatnonzero(lines.scored) - lines.starts[lines.scored_rows])
    tokens = tokens[:, 1:]
    present = (np.arange(tokens.shape[1]) <= last[:, None]) & (tokens != model.module.symbols - 1)
    (left, our_guesses), (right, their_guesses) = (
        map(np.asarray, _chained(model.module, model.variables, tokens, present, from_the_right))
        for from_the_right in (False, True)
    )
    apart, between_lines = (
        np.linalg.norm(left - other, axis=1).mean() for other in (right, np.roll(left, 1, 0))
    )
    return float(apart / between_lines) if between_lines else np.nan, float(
        (our_guesses == their_guesses).mean()
    )


@partial(jax.jit, static_argnames=("classifier", "from_the_right"))
def _chained(
    classifier: Classifier, variables: Any, tokens: Array, present: Array, from_the_right: bool
) -> Any:
    return classifier.apply(variables, tokens, present, from_the_right, method="chained")
