"""Defines the reader `kneser_ney`, which multiplies the n-gram probabilities that cover a gap.

*Factor* j predicts the token j places after the gap. Its *step* a adds a longer history, which starts a
tokens before the gap: p ← discounted + backoff·p.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from scipy import sparse

from ..arithmetic import safe_log
from ..data.events import OUTSIDE, Events
from ..storage.checkpoints import nest, under
from ..threads import in_parallel
from .base import Arrays, Reader, within
from .lookup import Lookup, Rows
from .ngrams import Ngrams
from .trie import Matches, Trie

ORDERS = (3, 5)


class Gap(NamedTuple):
    """Holds the n-gram weights around one gap. Rows follow `steps`. An unseen history has backoff 0."""

    discounted: Any  # [steps, width]: the discounted count's share of its history.
    backoff: Any  # [steps that are some later step's history, width]
    first_backoff: Any  # [order]: for factor 0, whose histories lack the gap.
    start: Any  # [order]: each factor's probability from the histories that lack the gap.
    present: Any  # [order]: whether the factor's token exists.


Cover = Callable[[Trie, np.ndarray, int], Gap]


def steps(order: int) -> list[tuple[int, int]]:
    """Lists every step as (factor, tokens before the gap). Its n-gram has one more symbol than their sum."""
    return [(j, a) for j in range(order) for a in range(order - j)]


def with_line_ends(window: Int[np.ndarray, "events places"], mark: int) -> Int[np.ndarray, "events places"]:
    """Puts `mark` at the first place outside the line on each side."""
    centre = window.shape[1] // 2
    inward = np.concatenate(
        [window[:, 1 : centre + 1], window[:, centre : centre + 1], window[:, centre:-1]], 1
    )
    return np.where((window == OUTSIDE) & (inward != OUTSIDE), mark, window)


def cover(trie: Trie, window: Int[np.ndarray, "events places"], width: int) -> Gap:
    """Looks up the n-grams that cover each window's centre, for every candidate of rank below `width`."""
    order, centre, discounted, backoff = trie.order, window.shape[1] // 2, {}, {}
    histories = _histories(trie, window[:, :centre])

    def fill(a: int) -> None:
        for j, found in enumerate(
            trie.fill(a, histories[a], window[:, centre + 1 : centre + order - a], width)
        ):
            level, nodes = trie.levels[j + a + 1], _by_row(found, width)
            discounted[j, a] = _weighted(nodes, level.own), found.rows
            if j + a + 1 < order:
                backoff[j, a] = _weighted(nodes, level.backoff), found.rows

    in_parallel(fill, range(order))
    return Gap(
        Lookup.stack([discounted[step] for step in steps(order)]),
        Lookup.stack([backoff[step] for step in steps(order - 1)]),
        *_without_the_gap(trie, window, histories),
    )


def cover_one(trie: Trie, window: Int[np.ndarray, "1 places"], width: int) -> Gap:
    """Does what `cover` does for a single event, more quickly and with dense rows."""
    order, centre = trie.order, window.shape[1] // 2
    discounted, backoff = (np.zeros((1, len(steps(n)), width), np.float32) for n in (order, order - 1))
    histories = _histories(trie, window[:, :centre])
    for a, left in enumerate(histories):
        gap, nodes = trie.children_of(a, left, width)
        for j in range(order - a):
            if j:
                nodes = trie.extend(a + j, nodes, window[0, centre + j])
                gap, nodes = gap[nodes >= 0], nodes[nodes >= 0]
            level = trie.levels[j + a + 1]
            discounted[0, steps(order).index((j, a)), gap] = level.own[nodes]
            if j + a + 1 < order:
                backoff[0, steps(order - 1).index((j, a)), gap] = level.backoff[nodes]
    return Gap(discounted, backoff, *_without_the_gap(trie, window, histories))


def following(trie: Trie, before: Int[np.ndarray, "events places"]) -> tuple[Lookup, np.ndarray]:
    """Looks up what may follow the last 1, 2, … symbols: each symbol's discounted share, and the backoff."""
    discounted, backoffs = [], []
    for length, nodes in list(enumerate(_histories(trie, before)))[1:]:
        (found,) = trie.fill(length, nodes, before[:, :0], trie.symbols)
        discounted.append((_weighted(_by_row(found, trie.symbols), trie.levels[length + 1].own), found.rows))
        backoffs.append(trie.weight("backoff", length, nodes))
    return Lookup.stack(discounted), np.stack(backoffs, 1)


def unigrams(trie: Trie) -> Float[np.ndarray, " symbols"]:
    """Returns each symbol's probability without a history."""
    p = np.full(trie.symbols, trie.levels[0].backoff[0] / trie.symbols, np.float32)
    p[trie.levels[1].last] += trie.levels[1].own
    return p


def _by_row(found: Matches, width: int) -> sparse.csr_array:
    """Arranges the matched trie nodes as a sparse [rows, candidates] table. They arrive in that order."""
    return sparse.csr_array(
        (found.nodes, (found.row, found.gap.astype(np.int32))), (found.rows.max() + 1, width)
    )


def _weighted(nodes: sparse.csr_array, weights: np.ndarray) -> Rows:
    return Rows.of(sparse.csr_array((weights[nodes.data], nodes.indices, nodes.indptr), nodes.shape))


def _paths_from_each_place(trie: Trie, symbols: Int[np.ndarray, "events places"]) -> list[np.ndarray]:
    """Returns, for each length, the [events, places] trie nodes of the n-grams that start at each place."""
    places = np.arange(symbols.shape[1])
    padded = np.pad(symbols, ((0, 0), (0, len(places))), constant_values=OUTSIDE)
    return trie.paths(padded[:, places[:, None] + places])


def _histories(trie: Trie, before: Int[np.ndarray, "events places"]) -> list[np.ndarray]:
    """Returns the trie nodes of the last 0, 1, … symbols of each row."""
    paths = _paths_from_each_place(trie, before[:, 1 - trie.order :])
    return [nodes[:, -length] for length, nodes in enumerate(paths)]


def _without_the_gap(
    trie: Trie, window: np.ndarray, histories: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the fields of `Gap` that no candidate changes: `first_backoff`, `start` and `present`."""
    order, centre = trie.order, window.shape[1] // 2
    first = [trie.weight("backoff", a, nodes) for a, nodes in enumerate(histories)]
    after = _paths_from_each_place(trie, window[:, centre + 1 : centre + order])
    start = np.full((len(window), order), 1 / trie.symbols, np.float32)
    for n in range(1, order):  # The n-grams that end at the tokens of the factors from n onward.
        backoff = trie.weight("backoff", n - 1, after[n - 1][:, : order - n])
        discounted = trie.weight("own", n, after[n][:, : order - n])
        start[:, n:] = discounted + np.where(backoff > 0, backoff, 1) * start[:, n:]
    return np.stack(first, 1), start, (window[:, centre : centre + order] >= 0).astype(np.float32)


class KneserNey(Reader):
    """Multiplies the n-grams that cover the gap. With its starting parameters it is the textbook model.

    The fit gives each factor a temperature, each step a gain on its discounted counts, and the prior a
    weight.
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


def kneser_ney(words: Ngrams, log_prior: Float[np.ndarray, " targets"]) -> KneserNey:
    """Builds the unfitted reader, with the order to which `words` were counted."""
    arrays = nest("words", words.trie.arrays()) | {"log_prior": log_prior}
    return KneserNey("kneser_ney", arrays, kneser_ney_params(words.order))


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
    """Returns one event's probabilities after each step. `lower` may replace what a step backs off to."""
    order = len(gap.start)
    found: list[Array] = []
    for step, (j, a) in enumerate(steps(order)):
        backoff = gap.backoff[steps(order - 1).index((j - 1, a))] if j else gap.first_backoff[a]
        discounted = gap.discounted[step] if gains is None else gains[step] * gap.discounted[step]
        found.append(
            discounted + jnp.where(backoff > 0, backoff, 1) * lower(step, found[-1] if a else gap.start[j])
        )
    return found


def log_factors(gap: Gap, probabilities: list[Array]) -> list[Array]:
    """Returns the log of each factor after its last step, or 0 for a factor past the line's end."""
    order = len(gap.start)
    last = [probabilities[steps(order).index((j, order - 1 - j))] for j in range(order)]
    return [gap.present[j] * safe_log(p) for j, p in enumerate(last)]


def multiply(params: Any, log_prior: Array, gap: Gap, probabilities: list[Array]) -> Array:
    """Returns the log of the product of the factors and the prior, each raised to its fitted power."""
    factors = zip(params["temperature"], log_factors(gap, probabilities), strict=True)
    return sum((temperature * factor for temperature, factor in factors), params["prior"] * log_prior)


def trie_of(reader: Reader, name: str) -> Trie:
    """Returns the trie that a reader stores under this name."""
    return reader.derived(name, lambda: Trie.from_arrays(under(name, reader.arrays)))
