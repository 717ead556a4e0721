"""What a codec keeps: baselines, shares, the controls, and the geometry of its roots."""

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
from ..probability.posterior import ALPHA
from .base import pair_nll, smooth
from .trained import TrainedCodec

SHUFFLES = 8

_LEAST_GAIN = 1e-5  # Below this, two NLLs differ only by rounding.


class Baselines(NamedTuple):
    """NLLs without a codec: of equal odds, of the background, and of p(c | t) itself."""

    uniform: float
    prior: float
    direct: float

    def share(self, nll: float) -> float:
        return share(nll, self.prior, self.direct)


def share(nll: float, prior: float, ceiling: float) -> float:
    """How much of the way from `prior` to `ceiling` an NLL goes. It is NaN if the ceiling is no better."""
    return (prior - nll) / (prior - ceiling) if prior - ceiling > _LEAST_GAIN else float("nan")


class Geometry(NamedTuple):
    effective_rank: Float[Array, ""]
    mean_cosine: Float[Array, ""]


def baselines(
    p: Float[Array | np.ndarray, "targets contexts"],
    background: Float[Array | np.ndarray, " contexts"],
    counts: Float[np.ndarray, "targets contexts"],
) -> Baselines:
    logits = np.zeros_like(p), np.broadcast_to(np.log(background), p.shape), np.log(p)
    return Baselines(*(float(pair_nll(table, counts)) for table in logits))


def codec_nll(
    codec: TrainedCodec,
    fit: Float[np.ndarray, "targets contexts"],
    counts: Float[np.ndarray, "targets contexts"],
    alpha: float = ALPHA,
) -> float:
    """The NLL of `counts` after the smoothed `fit` counts went through the root."""
    return float(pair_nll(codec.read(codec.fold(smooth(fit, alpha))), counts))


def shuffle_damage(
    rng: np.random.Generator,
    logits: Float[np.ndarray, "targets contexts"],
    counts: Float[np.ndarray, "targets contexts"],
) -> float:
    """The mean rise in NLL when targets decode one another's roots, and so get one another's logits."""
    shuffled = [float(pair_nll(rng.permutation(logits), counts)) for _ in range(SHUFFLES)]
    return float(np.mean(shuffled)) - float(pair_nll(logits, counts))


@jax.jit
def geometry(roots: Float[Array, "targets dim"]) -> Geometry:
    """The effective rank of the centred roots, and the mean cosine between two uncentred ones."""
    energy = jnp.linalg.svd(roots - roots.mean(0, keepdims=True), compute_uv=False) ** 2
    rank = jnp.exp(jax.scipy.special.entr(energy / jnp.maximum(energy.sum(), 1e-30)).sum())
    unit = roots / jnp.maximum(jnp.linalg.norm(roots, axis=1, keepdims=True), 1e-30)
    pairs = max(len(roots) * (len(roots) - 1), 1)
    return Geometry(rank, ((unit.sum(0) ** 2).sum() - (unit**2).sum()) / pairs)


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
