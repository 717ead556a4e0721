"""What every arm offers, and the loss that all share."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ..arithmetic import takes_integers
from ..errors import InputError
from .data import Frame

COARSE_WEIGHT = 0.25


@takes_integers("counts")
@jax.jit
def pair_nll(
    logits: Float[Array, "targets contexts"], counts: Float[Array, "targets contexts"]
) -> Float[Array, ""]:
    """−Σ n·log softmax(logits) / Σ n: the NLL per pair."""
    if logits.shape != counts.shape:
        raise InputError(f"The logits have the shape {logits.shape}, and the counts {counts.shape}.")
    return -(counts * jax.nn.log_softmax(logits)).sum() / jnp.maximum(counts.sum(), 1e-30)


class Codec(nn.Module):
    """An arm defines `fold` and `read_levels`. READ gets the roots and the shared frame, and nothing else.

    The number of contexts must be a power of two, and at least four.
    """

    dim: int
    contexts: int
    multiscale: bool = False
    coarse_weight = COARSE_WEIGHT  # An arm that annotates it makes it a field, which a run may set.

    def fold(self, p: Float[Array, "targets contexts"], frame: Frame) -> Float[Array, "targets dim"]:
        """Each target's root, from its context distribution p(c | t)."""
        raise NotImplementedError

    def read_levels(self, roots: Float[Array, "targets dim"], frame: Frame) -> list[Array]:
        """The [targets, contexts] logits when READ stops after 0, 1, … levels. Level 0 is branchless."""
        raise NotImplementedError

    def read(self, roots: Float[Array, "targets dim"], frame: Frame) -> Float[Array, "targets contexts"]:
        """The logits after all levels."""
        return self.read_levels(roots, frame)[-1]

    def __call__(self, p: Float[Array, "targets contexts"], frame: Frame) -> Float[Array, "targets contexts"]:
        if p.shape[1] != self.contexts:
            raise InputError(f"This codec folds {self.contexts} contexts, not {p.shape[1]}.")
        return self.read(self.fold(p, frame), frame)

    def loss(self, logits: list[Array], counts: Float[Array, "targets contexts"]) -> Float[Array, ""]:
        """The final NLL. A multiscale arm adds the weighted mean NLL at the even depths before it."""
        coarse = [pair_nll(level, counts) for level in logits[2:-1:2] if self.multiscale]
        return pair_nll(logits[-1], counts) + self.coarse_weight * sum(coarse) / max(len(coarse), 1)

    def objective(
        self, p: Float[Array, "targets inputs"], frame: Frame, counts: Float[Array, "targets contexts"]
    ) -> Float[Array, ""]:
        """The training loss of folding `p` and scoring `counts`."""
        return self.loss(self.read_levels(self.fold(p, frame), frame), counts)


def check_contexts(contexts: int) -> None:
    if contexts < 4 or contexts & (contexts - 1):
        raise InputError(
            f"The codec needs a power of two of contexts, at least 4, not {contexts}. Set `context_vocab`."
        )
