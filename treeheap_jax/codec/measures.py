"""Measures how much a trained codec keeps, of a token's distribution and of a single occurrence's."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ..data.corpus import Corpus, Vocabulary
from ..data.counts import WINDOW
from ..data.events import OUTSIDE, Events, sample_events
from ..errors import InputError
from .base import pair_nll
from .trained import TrainedCodec

SHUFFLES = 8

_LEAST_GAIN = 1e-5  # Below this, two NLLs differ only by rounding.
MIX_WEIGHTS = (0.0, 0.01, 0.03, 0.1, 0.2, 0.4)
_OCCURRENCES_AT_ONCE = 512


def share(nll: float, prior: float, ceiling: float) -> float:
    """Returns the share of the way from `prior` to `ceiling` that an NLL goes, or NaN if there is none."""
    return (prior - nll) / (prior - ceiling) if prior - ceiling > _LEAST_GAIN else float("nan")


def baseline_logits(
    p: Float[Array | np.ndarray, "targets contexts"], background: Float[Array | np.ndarray, " contexts"]
) -> dict[str, np.ndarray]:
    """Returns the logits of the baselines that fit nothing: equal odds, the background, and `p` itself."""
    prior = np.broadcast_to(np.log(background), p.shape)
    return {"uniform": np.zeros_like(p), "prior": prior, "direct": np.log(p)}


def shuffle_damage(
    rng: np.random.Generator,
    logits: Float[np.ndarray, "targets contexts"],
    counts: Float[np.ndarray, "targets contexts"],
) -> float:
    """Returns the mean rise in NLL when each target gets the logits of another, drawn at random."""
    shuffled = [float(pair_nll(rng.permutation(logits), counts)) for _ in range(SHUFFLES)]
    return float(np.mean(shuffled)) - float(pair_nll(logits, counts))


@jax.jit
def geometry(roots: Float[Array, "targets dim"]) -> tuple[Float[Array, ""], Float[Array, ""]]:
    """Returns the effective rank of the centred roots, and the mean cosine between two uncentred roots."""
    energy = jnp.linalg.svd(roots - roots.mean(0, keepdims=True), compute_uv=False) ** 2
    rank = jnp.exp(jax.scipy.special.entr(energy / jnp.maximum(energy.sum(), 1e-30)).sum())
    unit = roots / jnp.maximum(jnp.linalg.norm(roots, axis=1, keepdims=True), 1e-30)
    pairs = max(len(roots) * (len(roots) - 1), 1)
    return rank, ((unit.sum(0) ** 2).sum() - (unit**2).sum()) / pairs


class Occurrences(NamedTuple):
    """Holds tokens in lines, with their neighbours. A missing one, or one that is no context, is OUTSIDE."""

    target: Int[np.ndarray, " occurrences"]
    left: Int[np.ndarray, "occurrences window"]
    right: Int[np.ndarray, "occurrences window"]
    line: Int[np.ndarray, " occurrences"]


def collect_occurrences(
    corpus: Corpus, vocabulary: Vocabulary, limit: int, split: Sequence[int], window: int = WINDOW
) -> Occurrences:
    """Picks up to `limit` occurrences of targets that have a context on each side, spread over a split.

    A token that is picked only once is dropped, since `swap_neighbours` needs two occurrences.
    """

    def sides(events: Events) -> tuple[np.ndarray, np.ndarray]:
        around = np.where(events.window < vocabulary.contexts, events.window, OUTSIDE)
        return around[:, :window], around[:, window + 1 :]

    def two_sided(events: Events) -> np.ndarray:
        return np.minimum(*(side.max(1) for side in sides(events))) != OUTSIDE

    events = sample_events(corpus, vocabulary, limit, split, two_sided, window).events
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
    """Returns each occurrence's mean NLL of its right neighbours, predicted with the help of its left ones.

    The codec folds (1 − weight)·p(c | t) + weight·(the distribution of the left neighbours).
    """

    def spread(neighbours: np.ndarray) -> np.ndarray:
        counts = (neighbours[..., None] == np.arange(p.shape[1])).sum(1)
        return counts / counts.sum(1, keepdims=True)

    parts = []
    for start in range(0, len(found.target), _OCCURRENCES_AT_ONCE):
        target, left, right, _ = (field[start : start + _OCCURRENCES_AT_ONCE] for field in found)
        logits = codec.read(codec.fold((1 - weight) * p[target] + weight * spread(left)))
        parts.append(-(spread(right) * np.asarray(jax.nn.log_softmax(logits))).sum(1))
    return np.concatenate(parts)
