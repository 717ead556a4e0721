"""`kneser_ney`: the product of the interpolated n-grams that cover the gap, with modified discounts.

Factor j predicts the token j places after the gap. Its step a adds a history that reaches a tokens
before the gap: p ← own + backoff·p.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from scipy import sparse

from ..data.events import OUTSIDE, Events
from ..storage.checkpoints import nest, under
from .base import Arrays, Reader, within
from .lookup import Lookup
from .ngrams import Trie, Walk

ORDERS = (3, 5)


class Gap(NamedTuple):
    """What the factors need of one event. Rows follow `steps`, and a backoff of 0 marks an unseen history."""

    own: Any  # [steps, width]: the discounted count's share of its history.
    backoff: Any  # [steps that are some later step's history, width]
    first_backoff: Any  # [order]: for factor 0, whose histories lack the gap.
    start: Any  # [order]: each factor's probability from the histories that lack the gap.
    present: Any  # [order]: whether the factor's token exists.


def steps(order: int) -> list[tuple[int, int]]:
    """Every (factor, reach). The n-gram of a step has factor + reach + 1 symbols."""
    return [(j, a) for j in range(order) for a in range(order - j)]


class KneserNey(Reader):
    """At its starting parameters it is the textbook model.

    The fit gives each factor a temperature, each step a gain on its own counts, and the prior a weight.
    """

    reads_window = True

    def prepare(self, events: Events) -> tuple[np.ndarray, Gap]:
        return self._prepare(events, Ngrams.cover)

    def prepare_one(self, event: Events) -> tuple[np.ndarray, Gap]:
        return self._prepare(event, Ngrams.cover_one)

    def _prepare(self, events: Events, cover: "Cover") -> tuple[np.ndarray, Gap]:
        words, log_prior = ngrams_of(self, "words"), self.arrays["log_prior"]
        window = with_line_ends(within(events, words.trie.order - 1).window, words.trie.symbols - 1)
        return log_prior, cover(words, window, len(log_prior))

    @staticmethod
    def logits(params: Any, log_prior: Float[Array, " targets"], gap: Gap) -> Float[Array, " targets"]:
        return multiply(params, log_prior, gap, interpolate(gap, jnp.exp(params["gain"])))


def kneser_ney(trie: Trie, log_prior: Float[np.ndarray, " targets"]) -> KneserNey:
    """The reader of the trie's order."""
    order = trie.order
    params: Arrays = {
        "temperature": np.ones(order, np.float32),
        "gain": np.zeros(len(steps(order)), np.float32),
        "prior": np.zeros((), np.float32),
    }
    return KneserNey("kneser_ney", nest("words", trie.arrays()) | {"log_prior": log_prior}, params)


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


def with_line_ends(window: Int[np.ndarray, "events places"], mark: int) -> Int[np.ndarray, "events places"]:
    """Puts `mark` at the first place outside the line on each side."""
    centre = window.shape[1] // 2
    inward = np.concatenate(
        [window[:, 1 : centre + 1], window[:, centre : centre + 1], window[:, centre:-1]], 1
    )
    return np.where((window == OUTSIDE) & (inward != OUTSIDE), mark, window)


def discounts(counts: Int[np.ndarray, " grams"]) -> Float[np.ndarray, "4"]:
    """Chen and Goodman's D_k = k − (k + 1)·Y·n_{k+1}/n_k for counts of 0, 1, 2, and 3 or more.

    Where too few n-grams are rare for D_k to lie between 0 and k, it is k/2.
    """
    n, k = np.bincount(np.minimum(counts, 5), minlength=6), np.arange(1, 4)
    with np.errstate(divide="ignore", invalid="ignore"):
        estimate = k - (k + 1) * n[1] / (n[1] + 2 * n[2]) * n[k + 1] / n[k]
    return np.append(0.0, np.where((estimate > 0) & (estimate < k), estimate, k / 2))


def _weights(trie: Trie) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """By order, each n-gram's own share and its backoff as a history. Index −1 gives 0, for unseen ones."""
    owns, backoffs = [np.zeros(0)], []
    for n, level in enumerate(trie.levels[1:], 1):
        counts = level.times
        if n + 1 < len(trie.levels):  # Distinct predecessors. An n-gram that starts a line has none.
            predecessors = np.bincount(trie.levels[n + 1].suffix, minlength=len(counts))
            counts = np.where(predecessors > 0, predecessors, counts)
        taken, histories = discounts(counts)[np.minimum(counts, 3)], len(trie.levels[n - 1].last) + 1
        totals = np.maximum(np.bincount(level.prefix, counts, histories), 1)
        owns.append(np.append((counts - taken) / totals[level.prefix], 0).astype(np.float32))
        backoffs.append((np.bincount(level.prefix, taken, histories) / totals).astype(np.float32))
    return owns, backoffs


class Ngrams:
    """A trie with its discounted weights. It looks up the n-grams that cover a gap."""

    def __init__(self, trie: Trie) -> None:
        self.trie = trie
        self._owns, self._backoffs = _weights(trie)

    def cover(self, window: Int[np.ndarray, "events places"], width: int) -> Gap:
        """For the windows' centres, and the candidates below `width`."""
        trie, order = self.trie, self.trie.order
        own, backoff, centre = [], [], window.shape[1] // 2
        for j, a in steps(order):
            weights = [self._owns, self._backoffs] if j + a + 1 < order else [self._owns]
            left, right = window[:, centre - a : centre], window[:, centre + 1 : centre + 1 + j]
            tables = self._filled(left, right, width, *weights)
            own += tables[:1]
            backoff += tables[1:]
        return Gap(Lookup.stack(own), Lookup.stack(backoff), *self._without_the_gap(window, trie.find))

    def cover_one(self, window: Int[np.ndarray, "1 places"], width: int) -> Gap:
        """`cover` for one event, with dense rows. Each history's candidates walk down the trie together."""
        order, centre, walk = self.trie.order, window.shape[1] // 2, self._walk
        own, backoff = (np.zeros((1, len(steps(n)), width), np.float32) for n in (order, order - 1))
        for a in range(order):
            gap, nodes = walk.children(a, int(walk.find(window[:, centre - a : centre])[0]), width)
            for j in range(order - a):
                if j:
                    nodes = walk.extend(a + j, nodes, window[0, centre + j])
                    gap, nodes = gap[nodes >= 0], nodes[nodes >= 0]
                own[0, steps(order).index((j, a)), gap] = self._owns[j + a + 1][nodes]
                if j + a + 1 < order:
                    backoff[0, steps(order - 1).index((j, a)), gap] = self._backoffs[j + a + 1][nodes]
        return Gap(own, backoff, *self._without_the_gap(window, walk.find))

    def unigrams(self) -> Float[np.ndarray, " symbols"]:
        """Each symbol's probability without a history."""
        p = np.full(self.trie.symbols, self._backoffs[0][0] / self.trie.symbols, np.float32)
        p[self.trie.levels[1].last] += self._owns[1][:-1]
        return p

    def following(self, before: Int[np.ndarray, "events places"]) -> tuple[Lookup, np.ndarray]:
        """For the last 1, 2, … symbols as a history: every next symbol's own share, and the backoff."""
        histories = [before[:, -length:] for length in range(1, self.trie.order)]
        own = [
            self._filled(history, before[:, :0], self.trie.symbols, self._owns)[0] for history in histories
        ]
        backoffs = [self._backoffs[history.shape[1]][self.trie.find(history)] for history in histories]
        return Lookup.stack(own), np.stack(backoffs, 1)

    def _filled(
        self, left: np.ndarray, right: np.ndarray, width: int, *weights: list[np.ndarray]
    ) -> list[tuple[sparse.csr_array, np.ndarray]]:
        """A table of each kind of weight over the n-grams (left, candidate, right), with the events' rows."""
        rows, row, gap, nodes = self.trie.fill(left, right, width)
        order, shape = left.shape[1] + 1 + right.shape[1], (rows.max() + 1, width)
        return [
            (sparse.csr_array((own[order][nodes], (row.astype(np.int32), gap)), shape), rows)
            for own in weights
        ]

    @cached_property
    def _walk(self) -> Walk:
        return Walk(self.trie)

    def _without_the_gap(
        self, window: np.ndarray, find: Callable[[np.ndarray], np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """`first_backoff`, `start` and `present`, which no candidate changes."""
        order, centre = self.trie.order, window.shape[1] // 2
        first = [self._backoffs[a][find(window[:, centre - a : centre])] for a in range(order)]
        start = np.full((len(window), order), 1 / self.trie.symbols, np.float32)
        for j in range(order):
            for n in range(1, j + 1):
                gram = window[:, centre + j + 1 - n : centre + j + 1]
                weight = self._backoffs[n - 1][find(gram[:, :-1])]
                start[:, j] = self._owns[n][find(gram)] + np.where(weight > 0, weight, 1) * start[:, j]
        return np.stack(first, 1), start, (window[:, centre : centre + order] >= 0).astype(np.float32)


Cover = Callable[[Ngrams, np.ndarray, int], Gap]


def ngrams_of(reader: Reader, name: str) -> Ngrams:
    """The trie that a reader stores under this name."""
    return reader.derived(name, lambda: Ngrams(Trie.from_arrays(under(name, reader.arrays))))
