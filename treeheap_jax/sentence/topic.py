"""The topic: the mean embeddings of ever longer spans before a position, which go straight to its output."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .layers import shifted

SPANS = 16, 64, 256, 1_024

_GAIN = 8  # Adam moves each weight about equally far, and these have far to go.
_EMPTY_TOKENS = 32  # A mean is taken over so many more tokens than there are, so that one of few is small.


def topic_of(
    embeddings: Float[Array, "lines length dim"], gains: Float[Array, "spans dim"], longest: int
) -> Float[Array, "lines length dim"]:
    """Adds up each span's mean, times a gain for each feature. No span is longer than `longest`."""
    sums, before = (
        jax.lax.associative_scan(jnp.add, shifted(embeddings, -1), axis=1),
        np.arange(embeddings.shape[1]),
    )
    topic = jnp.zeros_like(embeddings)
    for span, gain in zip(np.minimum(SPANS, min(longest, len(before))).tolist(), gains, strict=True):
        scale = jnp.asarray(_GAIN / (np.minimum(before, span) + _EMPTY_TOKENS), embeddings.dtype)
        topic += (sums - shifted(sums, -span)) * scale[None, :, None] * gain[None, None]
    return topic
