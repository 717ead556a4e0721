"""An arm's READ with a free root for each target in place of FOLD: what READ could do at best."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from ..arithmetic import dot
from .base import COARSE_WEIGHT, Codec
from .data import Frame


class FreeRoots(Codec):
    """Its inputs are one-hot rows that name the targets."""

    inner: Codec | None = None
    coarse_weight: float = COARSE_WEIGHT

    @nn.compact
    def fold(self, p: Float[Array, "rows targets"], frame: Frame) -> Float[Array, "rows dim"]:
        roots = self.param("roots", nn.initializers.normal(0.1), (p.shape[1], self.dim), jnp.float32)
        return dot(p, roots)

    def read_levels(self, roots: Float[Array, "targets dim"], frame: Frame) -> list[Array]:
        assert self.inner is not None
        return self.inner.read_levels(roots, frame)

    def __call__(self, p: Float[Array, "rows targets"], frame: Frame) -> Float[Array, "rows contexts"]:
        return self.read(self.fold(p, frame), frame)


def free_roots(codec: Codec) -> FreeRoots:
    return FreeRoots(codec.dim, codec.contexts, codec.multiscale, codec, codec.coarse_weight)
