"""Defines the reader `kneser_ney`, which multiplies the n-gram probabilities that cover a gap.

*Factor* j predicts the token j places after the gap. Its *step* a adds a longer history, which starts a
tokens before the gap: p ← discounted + backoff·p. A model of the next token has factor 0 alone.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from scipy import sparse

from ..arithmetic import safe_log
from ..data.events import Events
from ..storage.checkpoints import nest
from ..threads import in_parallel
from .base import Arrays, Reader, within
from .lookup import Lookup, Rows
from .ngrams import Ngrams
from .trie import Trie, trie_of, with_line_ends

ORDERS = (3, 5)


class Gap(NamedTuple):
    """Holds the n-gram weights around one gap. Rows follow `steps`. An unseen history has backoff 0."""

    discounted: Any  # [steps, width]: the discounted count's share of its history.
    backoff: Any  # [steps that are some later step's history, width]
    first_backoff: Any  # [order]: for factor 0, whose histories lack the gap.
    start: Any  # [factors]: each factor's probability from the histories that lack the gap.
    present: Any  # [factors]: whether the factor's token exists.

    @property
    def sizes(self) -> tuple[int, int]:
        """Returns the order and the number of factors, for one event."""
        return len(self.first_backoff), len(self.start)


def steps(order: int, factors: int) -> list[tuple[int, int]]:
    """Lists every step as (factor, tokens before the gap). Its n-gram has one more symbol than their sum."""
    return [(j, a) for j in range(factors) for a in range(order - j)]


def cover(trie: Trie, window: Int[np.ndarray, "events places"], width: int, factors: int) -> Gap:
    """Looks up the n-grams that cover each window's centre, for every candidate of rank below `width`."""
    centre = window.shape[1] // 2
    histories, right = trie.histories(window[:, :centre]), window[:, centre + 1 : centre + factors]
    discounted, backoff = (_dense_rows if len(window) == 1 else _sparse_rows)(trie, histories, right, width)
    first_backoff = np.stack([trie.weight("backoff", a, nodes) for a, nodes in enumerate(histories)], 1)
    after, start = trie.nodes_from(right), np.full((len(window), factors), 1 / trie.symbols, np.float32)
    for n in range(1, factors):  # The n-grams that end at the tokens of the factors from n onward.
        left_over = trie.weight("backoff", n - 1, after[n - 1][:, : factors - n])
        share = trie.weight("own", n, after[n][:, : factors - n])
        start[:, n:] = share + np.where(left_over > 0, left_over, 1) * start[:, n:]
    present = (window[:, centre : centre + factors] >= 0).astype(np.float32)
    return Gap(discounted, backoff, first_backoff, start, present)


def _sparse_rows(trie: Trie, histories: list[np.ndarray], right: np.ndarray, width: int) -> tuple[Any, Any]:
    """Returns `Gap.discounted` and `Gap.backoff` as lookups, from one pass down the trie for all events."""
    order, factors, discounted, backoff = trie.order, right.shape[1] + 1, {}, {}

    def fill(a: int) -> None:
        for j, (nodes, rows) in enumerate(trie.fill(a, histories[a], right[:, : order - a - 1], width)):
            discounted[j, a] = _weighted(nodes, trie.levels[j + a + 1].own), rows
            if (j, a) in steps(order - 1, factors - 1):
                backoff[j, a] = _weighted(nodes, trie.levels[j + a + 1].backoff), rows

    in_parallel(fill, range(order))
    return (
        Lookup.stack([discounted[step] for step in sorted(discounted)]),
        Lookup.stack([backoff[step] for step in sorted(backoff)]) if backoff else None,
    )


def _dense_rows(trie: Trie, histories: list[np.ndarray], right: np.ndarray, width: int) -> tuple[Any, Any]:
    """Returns the same as arrays for a single event, for which a search from each candidate is quicker."""
    order, factors = trie.order, right.shape[1] + 1
    every, as_histories = steps(order, factors), steps(order - 1, factors - 1)
    discounted, backoff = (np.zeros((1, len(rows), width), np.float32) for rows in (every, as_histories))
    for a, left in enumerate(histories):
        nodes = np.arange(*np.concatenate(trie.children(a, left)))
        gap = trie.levels[a + 1].last[nodes].astype(np.int32)
        for j in range(min(order - a, factors)):
            nodes = trie.extend(a + j, nodes, right[0, j - 1]) if j else np.where(gap < width, nodes, -1)
            gap, nodes, level = gap[nodes >= 0], nodes[nodes >= 0], trie.levels[j + a + 1]
            discounted[0, every.index((j, a)), gap] = level.own[nodes]
            if (j, a) in as_histories:
                backoff[0, as_histories.index((j, a)), gap] = level.backoff[nodes]
    return discounted, backoff


def following(trie: Trie, before: Int[np.ndarray, "events places"]) -> tuple[Lookup, np.ndarray]:
    """Looks up what may follow the last 1, 2, … symbols: each symbol's discounted share, and the backoff."""
    discounted, backoffs = [], []
    for length, nodes in list(enumerate(trie.histories(before)))[1:]:
        ((found, rows),) = trie.fill(length, nodes, before[:, :0], trie.symbols)
        discounted.append((_weighted(found, trie.levels[length + 1].own), rows))
        backoffs.append(trie.weight("backoff", length, nodes))
    return Lookup.stack(discounted), np.stack(backoffs, 1)


def unigrams(trie: Trie) -> Float[np.ndarray, " symbols"]:
    """Returns each symbol's probability without a history."""
    p = np.full(trie.symbols, trie.levels[0].backoff[0] / trie.symbols, np.float32)
    p[trie.levels[1].last] += trie.levels[1].own
    return p


def _weighted(nodes: sparse.csr_array, weights: np.ndarray) -> Rows:
    return Rows.of(sparse.csr_array((weights[nodes.data], nodes.indices, nodes.indptr), nodes.shape))


class KneserNey(Reader):
    """Multiplies the n-grams that cover the gap. With its starting parameters it is the textbook model.

    The fit gives each factor a temperature, each step a gain on its discounted counts, and the prior a
    weight.
    """

    reads_window = True
    elementwise = True

    def prepare(self, events: Events) -> tuple[np.ndarray, Gap]:
        words, log_prior = trie_of(self, "words"), self.arrays["log_prior"]
        window = with_line_ends(within(events, words.order - 1).window, words.symbols - 1)
        return log_prior, cover(words, window, len(log_prior), words.order)

    @staticmethod
    def logits(params: Any, log_prior: Float[Array, " targets"], gap: Gap) -> Float[Array, " targets"]:
        return multiply(params, log_prior, gap, interpolate(gap, jnp.exp(params["gain"])))


def kneser_ney(words: Ngrams, log_prior: Float[np.ndarray, " targets"]) -> KneserNey:
    """Builds the unfitted reader, with the order to which `words` were counted."""
    arrays = nest("words", words.trie.arrays()) | {"log_prior": log_prior}
    return KneserNey("kneser_ney", arrays, kneser_ney_params(words.order, words.order))


def kneser_ney_params(order: int, factors: int) -> Arrays:
    """Returns the starting parameters, at which the reader is the textbook model."""
    return {
        "temperature": np.ones(factors, np.float32),
        "gain": np.zeros(len(steps(order, factors)), np.float32),
        "prior": np.zeros((), np.float32),
    }


def interpolate(
    gap: Gap, gains: Array | None = None, lower: Callable[[int, Array], Array] = lambda step, p: p
) -> list[Array]:
    """Returns one event's probabilities after each step. `lower` may replace what a step backs off to."""
    order, factors = gap.sizes
    found: list[Array] = []
    for step, (j, a) in enumerate(steps(order, factors)):
        backoff = gap.backoff[steps(order - 1, factors - 1).index((j - 1, a))] if j else gap.first_backoff[a]
        discounted = gap.discounted[step] if gains is None else gains[step] * gap.discounted[step]
        found.append(
            discounted + jnp.where(backoff > 0, backoff, 1) * lower(step, found[-1] if a else gap.start[j])
        )
    return found


def log_factors(gap: Gap, probabilities: list[Array]) -> list[Array]:
    """Returns the log of each factor after its last step, or 0 for a factor past the line's end."""
    order, factors = gap.sizes
    last = [probabilities[steps(order, factors).index((j, order - 1 - j))] for j in range(factors)]
    return [gap.present[j] * safe_log(p) for j, p in enumerate(last)]


def multiply(params: Any, log_prior: Array, gap: Gap, probabilities: list[Array]) -> Array:
    """Returns the log of the product of the factors and the prior, each raised to its fitted power."""
    factors = zip(params["temperature"], log_factors(gap, probabilities), strict=True)
    return sum((temperature * factor for temperature, factor in factors), params["prior"] * log_prior)
