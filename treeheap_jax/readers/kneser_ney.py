"""`kneser_ney`: the product of the interpolated n-grams that cover the gap, with modified discounts.

Each step of a factor adds a longer history: p ← own + backoff·p.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..data.events import Events
from ..storage.checkpoints import nest, under
from .base import Arrays, Reader, within
from .cover import Cover, Gap, cover, cover_one, steps, with_line_ends
from .ngrams import Ngrams
from .trie import Trie

ORDERS = (3, 5)


class KneserNey(Reader):
    """At its starting parameters it is the textbook model.

    The fit gives each factor a temperature, each step a gain on its own counts, and the prior a weight.
    """

    reads_window = True
    elementwise = True

    def prepare(self, events: Events) -> tuple[np.ndarray, Gap]:
        return self._prepare(events, cover)

    def prepare_one(self, event: Events) -> tuple[np.ndarray, Gap]:
        return self._prepare(event, cover_one)

    def _prepare(self, events: Events, look_up: Cover) -> tuple[np.ndarray, Gap]:
        words, log_prior = trie_of(self, "words"), self.arrays["log_prior"]
        window = with_line_ends(within(events, words.order - 1).window, words.symbols - 1)
        return log_prior, look_up(words, window, len(log_prior))

    @staticmethod
    def logits(params: Any, log_prior: Float[Array, " targets"], gap: Gap) -> Float[Array, " targets"]:
        return multiply(params, log_prior, gap, interpolate(gap, jnp.exp(params["gain"])))


def kneser_ney(trie: Ngrams, log_prior: Float[np.ndarray, " targets"]) -> KneserNey:
    """The reader of the order to which `count_ngrams` counted."""
    arrays = nest("words", trie.trie.arrays()) | {"log_prior": log_prior}
    return KneserNey("kneser_ney", arrays, kneser_ney_params(trie.order))


def kneser_ney_params(order: int) -> Arrays:
    """Returns the starting parameters, at which the reader is the textbook model."""
    return {
        "temperature": np.ones(order, np.float32),
        "gain": np.zeros(len(steps(order)), np.float32),
        "prior": np.zeros((), np.float32),
    }


def interpolate(
    gap: Gap, gains: Array | None = None, lower: Callable[[int, Array], Array] = lambda step, p: p
) -> list[Array]:
    """One event's probabilities after each step. `lower` may replace what a step backs off to."""
    order = len(gap.start)
    found: list[Array] = []
    for step, (j, a) in enumerate(steps(order)):
        backoff = gap.backoff[steps(order - 1).index((j - 1, a))] if j else gap.first_backoff[a]
        own = gap.own[step] if gains is None else gains[step] * gap.own[step]
        found.append(own + jnp.where(backoff > 0, backoff, 1) * lower(step, found[-1] if a else gap.start[j]))
    return found


def log_factors(gap: Gap, probabilities: list[Array]) -> list[Array]:
    """The log of each factor after its last step, or 0 past the line's end."""
    order = len(gap.start)
    last = [probabilities[steps(order).index((j, order - 1 - j))] for j in range(order)]
    return [gap.present[j] * jnp.log(jnp.maximum(p, 1e-30)) for j, p in enumerate(last)]


def multiply(params: Any, log_prior: Array, gap: Gap, probabilities: list[Array]) -> Array:
    """The log of the product of the factors and the prior, each raised to its fitted power."""
    factors = zip(params["temperature"], log_factors(gap, probabilities), strict=True)
    return sum((temperature * factor for temperature, factor in factors), params["prior"] * log_prior)


def trie_of(reader: Reader, name: str) -> Trie:
    """The trie that a reader stores under this name."""
    return reader.derived(name, lambda: Trie.from_arrays(under(name, reader.arrays)))
