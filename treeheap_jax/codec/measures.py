"""What a codec keeps: baselines, shares, the controls, and the geometry of its roots."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..probability.posterior import ALPHA
from .base import pair_nll
from .data import smooth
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
