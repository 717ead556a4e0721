"""Roots of single occurrences: a token's distribution, mixed with its left neighbours in one line."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from ..data.corpus import Corpus, Vocabulary
from ..data.counts import WINDOW
from ..data.events import OUTSIDE, Events, sample_events
from ..errors import InputError
from .trained import TrainedCodec

MIX_WEIGHTS = (0.0, 0.01, 0.03, 0.1, 0.2, 0.4)

_BLOCK = 512


class Occurrences(NamedTuple):
    """Neighbours that are not contexts, or that lie outside the line, are OUTSIDE."""

    target: Int[np.ndarray, " occurrences"]
    left: Int[np.ndarray, "occurrences window"]
    right: Int[np.ndarray, "occurrences window"]
    line: Int[np.ndarray, " occurrences"]


def collect_occurrences(
    corpus: Corpus, vocabulary: Vocabulary, limit: int, split: Sequence[int], window: int = WINDOW
) -> Occurrences:
    """Up to `limit` targets with a context on each side, spread evenly. No token occurs only once."""

    def sides(events: Events) -> tuple[np.ndarray, np.ndarray]:
        around = np.where(events.window < vocabulary.contexts, events.window, OUTSIDE)
        return around[:, :window], around[:, window + 1 :]

    def two_sided(events: Events) -> np.ndarray:
        return np.minimum(*(side.max(1) for side in sides(events))) != OUTSIDE

    events, _ = sample_events(corpus, vocabulary, limit, split, two_sided, window)
    events = events.take(np.bincount(events.gold)[events.gold] > 1)
    if not len(events.gold):
        raise InputError("No token occurs twice with neighbours on both sides. Add text, or raise `events`.")
    return Occurrences(events.gold, *sides(events), events.line)


def swap_neighbours(rng: np.random.Generator, found: Occurrences) -> Occurrences:
    """Gives each occurrence the left neighbours of another occurrence of the same token."""
    order = np.lexsort((rng.random(len(found.target)), found.target))
    first = np.searchsorted(found.target[order], found.target[order])
    sizes = np.bincount(found.target)[found.target[order]]
    left = np.empty_like(found.left)
    left[order] = found.left[order[first + (np.arange(len(order)) - first + 1) % sizes]]
    return found._replace(left=left)


def neighbour_nll(
    codec: TrainedCodec, p: Float[np.ndarray, "targets contexts"], found: Occurrences, weight: float
) -> Float[np.ndarray, " occurrences"]:
    """Each occurrence's mean NLL of its right neighbours, from the root of (1 − weight)·p + weight·left."""

    def spread(neighbours: np.ndarray) -> np.ndarray:
        counts = (neighbours[..., None] == np.arange(p.shape[1])).sum(1)
        return counts / counts.sum(1, keepdims=True)

    parts = []
    for start in range(0, len(found.target), _BLOCK):
        target, left, right, _ = (field[start : start + _BLOCK] for field in found)
        logits = codec.read(codec.fold((1 - weight) * p[target] + weight * spread(left)))
        parts.append(-(spread(right) * np.asarray(jax.nn.log_softmax(logits))).sum(1))
    return np.concatenate(parts)
