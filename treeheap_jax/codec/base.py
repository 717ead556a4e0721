"""Defines the class that every arm extends, the inputs that it folds, and the loss that all arms share."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from scipy import sparse

from ..arithmetic import safe_log, safe_sqrt, takes_integers
from ..errors import InputError
from ..probability.posterior import ALPHA
from ..trees import information_tree

SPLIT_SEED = 20260924
FIT_SHARE = 0.8
TOPOLOGIES = ("frequency", "random", "learned")
COARSE_WEIGHT = 0.25


class CodecData(NamedTuple):
    """Holds the pair counts that a codec is fitted on, chosen on and tested on."""

    fit: Float[np.ndarray, "targets contexts"]
    dev: Float[np.ndarray, "targets contexts"]
    test: Float[np.ndarray, "targets contexts"]


class Frame(NamedTuple):
    """Holds what all targets share: the background p_global, and each leaf feature's mean and deviation."""

    background: Float[Array, " contexts"]
    mean: Float[Array, "4"]
    deviation: Float[Array, "4"]


def split_counts(
    training: Int[np.ndarray, "targets contexts"],
    heldout: Int[np.ndarray, "targets contexts"],
    seed: int | list[int] = SPLIT_SEED,
    fit_share: float = FIT_SHARE,
) -> CodecData:
    """Splits the training pairs at random into fit and dev counts. The held-out counts become the test."""
    fit = np.random.default_rng(seed).binomial(training, fit_share)
    return CodecData(*(counts.astype(np.float32) for counts in (fit, training - fit, heldout)))


@takes_integers("counts")
@jax.jit
def smooth(
    counts: Float[Array, "*targets contexts"], alpha: float | Float[Array, ""] = ALPHA
) -> Float[Array, "*targets contexts"]:
    """Returns the context distributions p(c | t), after adding α to every count."""
    return (counts + alpha) / (counts + alpha).sum(-1, keepdims=True)


@jax.jit
def raw_features(
    p: Float[Array, "targets contexts"], background: Float[Array, " contexts"]
) -> Float[Array, "4 targets contexts"]:
    """Returns the four features of each leaf, before they are standardised.

    They are √p, log p, log p − log p_global, and sign(Δ)·√|Δ| with Δ = p − p_global.
    """
    delta = p - background[None]
    residual = safe_log(p) - safe_log(background)[None]
    return jnp.stack([safe_sqrt(p), safe_log(p), residual, jnp.sign(delta) * safe_sqrt(jnp.abs(delta))])


@takes_integers("fit")
@jax.jit
def make_frame(fit: Float[Array, "targets contexts"], alpha: float | Float[Array, ""] = ALPHA) -> Frame:
    """Computes the background of the fit counts, and each leaf feature's mean and standard deviation."""
    background = smooth(fit.sum(0), alpha)
    features = raw_features(smooth(fit, alpha), background)
    return Frame(background, features.mean((1, 2)), jnp.maximum(features.std((1, 2)), 1e-6))


def leaf_order(
    topology: str, fit: Float[np.ndarray, "targets contexts"], seed: int
) -> Int[np.ndarray, " contexts"]:
    """Returns the context at each leaf: by frequency, shuffled, or grouped by an information tree."""
    contexts = fit.shape[1]
    if topology == "frequency":
        return np.arange(contexts)
    if topology == "random":
        return np.random.default_rng(seed).permutation(contexts)
    if topology == "learned":
        return np.argsort(information_tree(sparse.csr_array(fit.T), (contexts - 1).bit_length()).leaves)
    raise InputError(f"There is no topology {topology!r}. Choose from {', '.join(TOPOLOGIES)}.")


@takes_integers("counts")
@jax.jit
def pair_nll(
    logits: Float[Array, "targets contexts"], counts: Float[Array, "targets contexts"]
) -> Float[Array, ""]:
    """Returns the mean NLL of a (target, context) pair: −Σ n·log softmax(logits) / Σ n."""
    if logits.shape != counts.shape:
        raise InputError(f"The logits have the shape {logits.shape}, and the counts {counts.shape}.")
    return -(counts * jax.nn.log_softmax(logits)).sum() / jnp.maximum(counts.sum(), 1e-30)


class Codec(nn.Module):
    """Folds each target's context distribution into a root vector, and reads logits back from the root.

    An arm subclasses it and defines `fold` and `read_levels`. READ sees only the roots and the frame. The
    number of contexts must be a power of two, and at least four.
    """

    dim: int
    contexts: int
    multiscale: bool = False
    coarse_weight = COARSE_WEIGHT  # An arm that annotates it makes it a field, which a run may set.

    def fold(self, p: Float[Array, "targets contexts"], frame: Frame) -> Float[Array, "targets dim"]:
        """Returns each target's root, given its context distribution p(c | t)."""
        raise NotImplementedError

    def read_levels(self, roots: Float[Array, "targets dim"], frame: Frame) -> list[Array]:
        """Returns the [targets, contexts] logits when READ stops after 0, 1, … levels of branching."""
        raise NotImplementedError

    def read(self, roots: Float[Array, "targets dim"], frame: Frame) -> Float[Array, "targets contexts"]:
        """Returns the logits after all levels of READ."""
        return self.read_levels(roots, frame)[-1]

    def __call__(self, p: Float[Array, "targets contexts"], frame: Frame) -> Float[Array, "targets contexts"]:
        if p.shape[1] != self.contexts:
            raise InputError(f"This codec folds {self.contexts} contexts, not {p.shape[1]}.")
        return self.read(self.fold(p, frame), frame)

    def loss(self, logits: list[Array], counts: Float[Array, "targets contexts"]) -> Float[Array, ""]:
        """Returns the last level's NLL. A multiscale arm adds the weighted mean NLL of the even levels."""
        coarse = [pair_nll(level, counts) for level in logits[2:-1:2] if self.multiscale]
        return pair_nll(logits[-1], counts) + self.coarse_weight * sum(coarse) / max(len(coarse), 1)

    def objective(
        self, p: Float[Array, "targets inputs"], frame: Frame, counts: Float[Array, "targets contexts"]
    ) -> Float[Array, ""]:
        """Folds `p`, reads it back, and returns the training loss on `counts`."""
        return self.loss(self.read_levels(self.fold(p, frame), frame), counts)


def check_contexts(contexts: int) -> None:
    """Refuses a number of contexts that does not fill a complete binary tree."""
    if contexts < 4 or contexts & (contexts - 1):
        raise InputError(
            f"The codec needs a power of two of contexts, at least 4, not {contexts}. Set `context_vocab`."
        )
