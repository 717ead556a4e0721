"""Looks up the n-grams that cover a gap, for every candidate at once.

Factor j predicts the token j places after the gap. Its step a adds a history that reaches a tokens
before the gap.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from ..data.events import OUTSIDE
from ..threads import in_parallel
from .lookup import Lookup, Rows
from .trie import Matches, Trie


class Gap(NamedTuple):
    """What the factors need of one event. Rows follow `steps`, and a backoff of 0 marks an unseen history."""

    own: Any  # [steps, width]: the discounted count's share of its history.
    backoff: Any  # [steps that are some later step's history, width]
    first_backoff: Any  # [order]: for factor 0, whose histories lack the gap.
    start: Any  # [order]: each factor's probability from the histories that lack the gap.
    present: Any  # [order]: whether the factor's token exists.


Cover = Callable[[Trie, np.ndarray, int], Gap]


def steps(order: int) -> list[tuple[int, int]]:
    """Every (factor, reach). The n-gram of a step has factor + reach + 1 symbols."""
    return [(j, a) for j in range(order) for a in range(order - j)]


def with_line_ends(window: Int[np.ndarray, "events places"], mark: int) -> Int[np.ndarray, "events places"]:
    """Puts `mark` at the first place outside the line on each side."""
    centre = window.shape[1] // 2
    inward = np.concatenate(
        [window[:, 1 : centre + 1], window[:, centre : centre + 1], window[:, centre:-1]], 1
    )
    return np.where((window == OUTSIDE) & (inward != OUTSIDE), mark, window)


def cover(trie: Trie, window: Int[np.ndarray, "events places"], width: int) -> Gap:
    """For the windows' centres, and the candidates below `width`."""
    order, centre, own, backoff = trie.order, window.shape[1] // 2, {}, {}
    histories = _histories(trie, window[:, :centre])

    def fill(a: int) -> None:
        for j, found in enumerate(
            trie.fill(a, histories[a], window[:, centre + 1 : centre + order - a], width)
        ):
            level, nodes = trie.levels[j + a + 1], _by_row(found, width)
            own[j, a] = _weighted(nodes, level.own), found.rows
            if j + a + 1 < order:
                backoff[j, a] = _weighted(nodes, level.backoff), found.rows

    in_parallel(fill, range(order))
    return Gap(
        Lookup.stack([own[step] for step in steps(order)]),
        Lookup.stack([backoff[step] for step in steps(order - 1)]),
        *_without_the_gap(trie, window, histories),
    )


def cover_one(trie: Trie, window: Int[np.ndarray, "1 places"], width: int) -> Gap:
    """`cover` for one event, with dense rows. Each history's candidates walk down the trie together."""
    order, centre = trie.order, window.shape[1] // 2
    own, backoff = (np.zeros((1, len(steps(n)), width), np.float32) for n in (order, order - 1))
    histories = _histories(trie, window[:, :centre])
    for a, left in enumerate(histories):
        gap, nodes = trie.children_of(a, left, width)
        for j in range(order - a):
            if j:
                nodes = trie.extend(a + j, nodes, window[0, centre + j])
                gap, nodes = gap[nodes >= 0], nodes[nodes >= 0]
            level = trie.levels[j + a + 1]
            own[0, steps(order).index((j, a)), gap] = level.own[nodes]
            if j + a + 1 < order:
                backoff[0, steps(order - 1).index((j, a)), gap] = level.backoff[nodes]
    return Gap(own, backoff, *_without_the_gap(trie, window, histories))


def following(trie: Trie, before: Int[np.ndarray, "events places"]) -> tuple[Lookup, np.ndarray]:
    """For the last 1, 2, … symbols as a history: every next symbol's own share, and the backoff."""
    own, backoffs = [], []
    for length, nodes in list(enumerate(_histories(trie, before)))[1:]:
        (found,) = trie.fill(length, nodes, before[:, :0], trie.symbols)
        own.append((_weighted(_by_row(found, trie.symbols), trie.levels[length + 1].own), found.rows))
        backoffs.append(trie.weight("backoff", length, nodes))
    return Lookup.stack(own), np.stack(backoffs, 1)


def unigrams(trie: Trie) -> Float[np.ndarray, " symbols"]:
    """Each symbol's probability without a history."""
    p = np.full(trie.symbols, trie.levels[0].backoff[0] / trie.symbols, np.float32)
    p[trie.levels[1].last] += trie.levels[1].own
    return p


def _by_row(found: Matches, width: int) -> sparse.csr_array:
    """The nodes as a table. They are distinct, and in each row their candidates already rise."""
    return sparse.csr_array(
        (found.nodes, (found.row, found.gap.astype(np.int32))), (found.rows.max() + 1, width)
    )


def _weighted(nodes: sparse.csr_array, weights: np.ndarray) -> Rows:
    return Rows.of(sparse.csr_array((weights[nodes.data], nodes.indices, nodes.indptr), nodes.shape))


def _paths_from_each_place(trie: Trie, symbols: Int[np.ndarray, "events places"]) -> list[np.ndarray]:
    """By length, the [events, places] nodes of the n-grams that start at each place."""
    places = np.arange(symbols.shape[1])
    padded = np.pad(symbols, ((0, 0), (0, len(places))), constant_values=OUTSIDE)
    return trie.paths(padded[:, places[:, None] + places])


def _histories(trie: Trie, before: Int[np.ndarray, "events places"]) -> list[np.ndarray]:
    """The nodes of the last 0, 1, … symbols."""
    paths = _paths_from_each_place(trie, before[:, 1 - trie.order :])
    return [nodes[:, -length] for length, nodes in enumerate(paths)]


def _without_the_gap(
    trie: Trie, window: np.ndarray, histories: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`first_backoff`, `start` and `present`, which no candidate changes."""
    order, centre = trie.order, window.shape[1] // 2
    first = [trie.weight("backoff", a, nodes) for a, nodes in enumerate(histories)]
    after = _paths_from_each_place(trie, window[:, centre + 1 : centre + order])
    start = np.full((len(window), order), 1 / trie.symbols, np.float32)
    for n in range(1, order):  # The n-grams that end at the tokens of the factors from n onward.
        backoff = trie.weight("backoff", n - 1, after[n - 1][:, : order - n])
        own = trie.weight("own", n, after[n][:, : order - n])
        start[:, n:] = own + np.where(backoff > 0, backoff, 1) * start[:, n:]
    return np.stack(first, 1), start, (window[:, centre : centre + order] >= 0).astype(np.float32)
