"""Paired comparisons of the codec's designs over their seeds."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ...codec import ARMS
from ...evaluation.paired import student_interval
from .training import Design


@dataclass(frozen=True)
class Comparison:
    """How far a design's NLL is lower, with a 95% interval over the seeds. One seed gives NaN bounds."""

    arm: str
    against: str  # Another arm, a baseline, or the same arm with one other setting, as in `dim=4`.
    dim: int
    topology: str
    recipe: str
    seeds: int
    mean: float
    low: float
    high: float


def compare(
    runs: Iterable[tuple[Design, float]], baselines: Mapping[tuple[str, int | None], float]
) -> list[Comparison]:
    """`runs` hold each design's NLLs in one order of the seeds. `baselines` are by (name, dim or None)."""
    nlls: dict[Design, list[float]] = defaultdict(list)
    for design, nll in runs:
        nlls[design].append(nll)
    dims, found = sorted({design.dim for design in nlls}), []
    for design, own in nlls.items():
        for against, rival in _rivals(design, dims):
            other = nlls.get(rival, baselines.get((rival.arm, rival.dim), baselines.get((rival.arm, None))))
            if rival != design and other is not None:
                labels = design.arm, against, design.dim, design.topology, design.recipe
                found.append(Comparison(*labels, len(own), *student_interval(np.subtract(other, own))))
    return found


def _rivals(design: Design, dims: list[int]) -> Iterator[tuple[str, Design]]:
    for arm in ARMS[design.arm].rivals:
        yield arm, design._replace(arm=arm)
    for smaller, larger in pairwise(dims):
        if larger == design.dim:
            yield f"dim={smaller}", design._replace(dim=smaller)
    yield "topology=frequency", design._replace(topology="frequency")
    yield "recipe=published", design._replace(recipe="published")
