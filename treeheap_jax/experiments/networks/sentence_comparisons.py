"""Paired intervals between the models of a `sentence` run."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations

import jax
import numpy as np

from ...evaluation import paired
from ...evaluation.measures import Scores
from ...evaluation.paired import improvements
from ...sentence.lines import join_scores
from .config import SentenceConfig
from .sentence_data import HeldOut

BySeed = Mapping[int | None, Scores]


@dataclass(frozen=True)
class Comparison:
    """How much better a model is than another, over all their seeds. Positive is better."""

    model: str
    against: str
    split: str
    measure: str  # `nll`, `top1`, `ece`, or `new_nll` on the lines that do not stand in training.
    mean: float
    low: float  # A 95% interval from resampling lines.
    high: float
    seeds_low: float  # One over the seeds, for the NLLs of a run that has several. It is NaN otherwise.
    seeds_high: float


def compare_models(
    config: SentenceConfig, split: str, held_out: HeldOut, scores: Mapping[str, BySeed]
) -> Iterator[Comparison]:
    key, seeds = jax.random.key(config.seed), len(config.seeds)
    for (name, own), (rival, other) in combinations(scores.items(), 2):
        ours, theirs = (join_scores([*side.values()] * (seeds // len(side))) for side in (own, other))
        by_line = improvements(key, ours, theirs, np.tile(held_out.line, seeds), config.resamples)
        bounds = {measure: _bounds(**by_line[measure]) for measure in ("nll", "top1", "ece")}
        over_seeds = {"nll": _over_seeds(own, other, slice(None))}
        if (new := held_out.is_new).any():
            gains = (_mean_nll(other) - _mean_nll(own))[new]
            bounds["new_nll"] = paired.by_line(
                key, gains, np.ones_like(gains), held_out.line[new], config.resamples
            )
            over_seeds["new_nll"] = _over_seeds(own, other, new)
        for measure, interval in bounds.items():
            yield Comparison(
                name, rival, split, measure, *interval, *over_seeds.get(measure, (np.nan, np.nan))
            )


def _bounds(mean: float, low: float, high: float) -> paired.Bounds:
    return mean, low, high


def _mean_nll(side: BySeed) -> np.ndarray:
    return np.array([own.nll for own in side.values()], np.float64).mean(0)


def _over_seeds(own: BySeed, other: BySeed, events: slice | np.ndarray) -> tuple[float, float]:
    ours, theirs = (
        {seed: float(np.mean(one.nll[events], dtype=np.float64)) for seed, one in side.items()}
        for side in (own, other)
    )
    return paired.over_seeds(theirs, ours)[1:]
