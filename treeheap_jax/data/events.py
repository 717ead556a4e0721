"""Masked-token events: a hidden target and its four nearest contexts."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from ..errors import InputError
from .corpus import HELDOUT, Chunk, Corpus, Vocabulary
from .counts import WINDOW

OFFSETS = (-1, 1, -2, 2, -3, 3, -4, 4)
CONTEXTS_PER_EVENT = 4
CONTEXT_COUNTS = (1, 2, 4)  # Experiments score the nearest m contexts, for each of these m.
OUTSIDE = -1  # In a window: beyond the line's ends.


class Events(NamedTuple):
    gold: Int[np.ndarray, " events"]  # The hidden target.
    contexts: Int[np.ndarray, "events seen"]  # Nearest first.
    slots: Int[np.ndarray, "events seen"]  # Where each context stands, as an index into OFFSETS.
    window: Int[np.ndarray, "events 9"]  # The ranks of all tokens at -4..4. The centre is blanked to 0.
    line: Int[np.ndarray, " events"]

    def take(self, rows: np.ndarray) -> "Events":
        return Events(*(field[rows] for field in self))

    def nearest(self, m: int) -> "Events":
        """The same events with only their first m contexts. The window stays whole."""
        return self._replace(contexts=self.contexts[:, :m], slots=self.slots[:, :m])


def events_at(chunk: Chunk, positions: Int[np.ndarray, " events"], vocabulary: Vocabulary) -> Events:
    """The events at given positions. Where fewer than four contexts exist, the rest are OUTSIDE."""
    ranks = vocabulary.ranks[chunk.tokens]
    reach = positions[:, None] + np.arange(-WINDOW, WINDOW + 1)
    inside = reach.clip(0, len(ranks) - 1)
    same_line = (reach == inside) & (chunk.lines[inside] == chunk.lines[positions, None])
    window = np.where(same_line, ranks[inside], OUTSIDE)
    window[:, WINDOW] = 0
    near = window[:, WINDOW + np.array(OFFSETS)]
    near = np.where(near < vocabulary.contexts, near, OUTSIDE)
    slots = np.argsort(near == OUTSIDE, axis=1, kind="stable")[:, :CONTEXTS_PER_EVENT].astype(np.int32)
    return Events(ranks[positions], np.take_along_axis(near, slots, 1), slots, window, chunk.lines[positions])


def collect_events(
    corpus: Corpus, vocabulary: Vocabulary, limit: int = 50_000, split: Sequence[int] = HELDOUT
) -> tuple[Events, int]:
    """Returns up to `limit` evenly spaced events of a split, and the number that had four contexts."""
    events, eligible = sample_events(corpus, vocabulary, limit, split, lambda e: e.contexts[:, -1] != OUTSIDE)
    if not eligible:
        raise InputError(
            "No held-out token has four known neighbours. Add longer lines, or raise `context_vocab`."
        )
    return events, eligible


def sample_events(
    corpus: Corpus,
    vocabulary: Vocabulary,
    limit: int,
    split: Sequence[int],
    wanted: Callable[[Events], np.ndarray],
) -> tuple[Events, int]:
    """Returns up to `limit` evenly spaced events, and the number that were eligible.

    An event is eligible if its token is a target and `wanted` marks it.
    """

    def eligible(chunk: Chunk) -> Events:
        found = events_at(
            chunk, np.flatnonzero(vocabulary.ranks[chunk.tokens] < vocabulary.targets), vocabulary
        )
        return found.take(wanted(found))

    ends = np.cumsum([0] + [len(eligible(chunk).gold) for chunk in corpus.chunks(split)])
    total = int(ends[-1])
    kept = np.arange(min(limit, total)) * total // max(min(limit, total), 1)
    parts = [
        eligible(chunk).take(kept[(start <= kept) & (kept < end)] - start)
        for chunk, start, end in zip(corpus.chunks(split), ends, ends[1:], strict=False)
    ]
    return Events(*map(np.concatenate, zip(*parts, strict=True))), total
