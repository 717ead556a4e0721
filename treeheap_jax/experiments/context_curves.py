"""Measures where context helps in documents: the NLL by position, and by how much a network may see."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ..evaluation.stretches import Stretches, range_of
from ..sentence.window_scores import WindowScorer
from ..sentence.windows import Window

_SHORTEST_CONTEXT, _CONTEXT_FACTOR = 16, 4


@dataclass(frozen=True)
class AtPosition:
    """A model's NLL in one range of positions, and how far that is above another model's there."""

    model: str
    seed: int | None
    split: str
    position: int  # The range's first, from 1.
    tokens: int
    nll: float
    low: float
    high: float
    against: str  # The first model that scored the same tokens, with the same seed if it has that.
    above: float
    above_low: float
    above_high: float


@dataclass(frozen=True)
class AtContext:
    """A model's NLL on a sample of windows, and how far that is above its NLL with its whole context."""

    model: str
    seed: int | None
    context: int
    tokens: int
    nll: float
    low: float
    high: float
    above: float
    above_low: float
    above_high: float


def by_position(
    models: Sequence[tuple[str, int | None, Stretches]], split: str, seed: int, resamples: int
) -> Iterator[AtPosition]:
    """Yields the rows of these models, each of which is a name, a seed and its scores."""
    for name, model_seed, ours in models:
        alike = [other for other in models if all(map(np.array_equal, other[2][:3], ours[:3]))]
        against, _, theirs = min(alike, key=lambda other: (other[0] != alike[0][0], other[1] != model_seed))
        for position in np.unique(ranges := range_of(ours.position)).tolist():
            inside = ranges == position
            nll, above = (
                ours.interval(x, seed, resamples, inside) for x in (ours.nll, ours.nll - theirs.nll)
            )
            yield AtPosition(
                name, model_seed, split, position, int(ours.tokens[inside].sum()), *nll, against, *above
            )


def by_context(
    name: str,
    model_seed: int | None,
    scorer: WindowScorer,
    sample: Sequence[Window],
    seed: int,
    resamples: int,
) -> Iterator[AtContext]:
    """Yields the rows of one model, from the shortest context up. All score the same tokens."""
    whole, contexts = scorer.stretches(sample), [scorer.context]
    while contexts[0] // _CONTEXT_FACTOR >= min(_SHORTEST_CONTEXT, max(scorer.context // _CONTEXT_FACTOR, 2)):
        contexts.insert(0, contexts[0] // _CONTEXT_FACTOR)
    for context in contexts if len(whole.nll) else ():
        ours = whole
        if context < scorer.context:
            shorter = (part for window in sample for part in window.within(context))
            ours = WindowScorer.of(scorer.network, context).stretches(shorter)
        nll, above = (ours.interval(values, seed, resamples) for values in (ours.nll, ours.nll - whole.nll))
        yield AtContext(name, model_seed, context, int(ours.tokens.sum()), *nll, *above)
