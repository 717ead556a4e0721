"""Picks masked-token events from a corpus. An event is a hidden target and its nearest contexts."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from ..errors import InputError
from .corpus import HELDOUT, Chunk, Corpus, Vocabulary, columns
from .counts import WINDOW

CONTEXTS_PER_EVENT = 4
CONTEXT_COUNTS = (1, 2, 4)  # As published, the nearest m contexts are scored for each of these m.
OUTSIDE = -1  # In a window: beyond the line's ends. Among the contexts: there is none.
HIDDEN = -2  # In a window, or among a line's ids: a token that is there but not known, such as another gap.


def offsets(window: int) -> tuple[int, ...]:
    """Returns the places where a context may stand, nearest first: −1, +1, −2, …"""
    return tuple(side * distance for distance in range(1, window + 1) for side in (-1, 1))


class Events(NamedTuple):
    gold: Int[np.ndarray, " events"]  # The hidden target.
    contexts: Int[np.ndarray, "events seen"]  # Nearest first.
    slots: Int[np.ndarray, "events seen"]  # Where each context stands, as an index into `offsets`.
    window: Int[np.ndarray, "events places"]  # The ranks of all tokens around it. The centre is blanked to 0.
    line: Int[np.ndarray, " events"]

    @property
    def reach(self) -> int:
        """Returns how many places of the window lie on each side of its centre."""
        return self.window.shape[1] // 2

    def take(self, rows: np.ndarray) -> "Events":
        return Events(*(field[rows] for field in self))

    def nearest(self, m: int) -> "Events":
        """Keeps only each event's first m contexts. The window stays whole."""
        return self._replace(contexts=self.contexts[:, :m], slots=self.slots[:, :m])

    def within(self, window: int) -> "Events":
        """Drops all that stands further from the target than `window`."""
        near = self.slots < 2 * window
        return self._replace(
            contexts=np.where(near, self.contexts, OUTSIDE),
            slots=np.where(near, self.slots, 0),
            window=self.window[:, max(self.reach - window, 0) : self.reach + window + 1],
        )

    def neighbours(self) -> Int[np.ndarray, "events offsets"]:
        """Returns the ranks of all tokens of the window, in the order of `offsets`."""
        return self.window[:, self.reach + np.array(offsets(self.reach))]


class Sample(NamedTuple):
    events: Events
    columns: Int[np.ndarray, " events"]  # Each event's place in its line.
    eligible: int  # How many there were to choose from.


def events_among(
    ranks: Int[np.ndarray, " tokens"],
    lines: Int[np.ndarray, " tokens"],
    positions: Int[np.ndarray, " events"],
    context_vocab: int,
    window: int,
    contexts: int,
) -> Events:
    """Returns the events at given positions. Where fewer than `contexts` exist, the rest are OUTSIDE.

    Any of the `ranks` may be HIDDEN.
    """
    places = positions[:, None] + np.arange(-window, window + 1)
    inside = places.clip(0, len(ranks) - 1)
    same_line = (places == inside) & (lines[inside] == lines[positions, None])
    around = np.where(same_line, ranks[inside], OUTSIDE)
    around[:, window] = 0
    near = around[:, window + np.array(offsets(window))]
    near = np.where((near >= 0) & (near < context_vocab), near, OUTSIDE)
    slots = np.argsort(near == OUTSIDE, axis=1, kind="stable")[:, :contexts].astype(np.int32)
    return Events(ranks[positions], np.take_along_axis(near, slots, 1), slots, around, lines[positions])


def has_contexts(events: Events, context_vocab: int, needed: int) -> Bool[np.ndarray, " events"]:
    """Returns whether each window holds `needed` contexts."""
    near = events.neighbours()
    return ((near >= 0) & (near < context_vocab)).sum(1) >= needed


def collect_events(
    corpus: Corpus,
    vocabulary: Vocabulary,
    limit: int = 50_000,
    split: Sequence[int] = HELDOUT,
    window: int = WINDOW,
    contexts: int = CONTEXTS_PER_EVENT,
    event_window: int | None = None,
    event_contexts: int | None = None,
) -> tuple[Events, int]:
    """Returns up to `limit` evenly spaced events of a split, and the number that were eligible.

    Each holds its nearest `contexts` within `window`. A target is eligible if it has that many there.
    Give `event_contexts` and `event_window` to decide that apart from what the events hold.
    """
    needed, reach = event_contexts or contexts, event_window or window

    def has_enough(events: Events) -> np.ndarray:
        return has_contexts(events.within(reach), vocabulary.contexts, needed)

    sample = sample_events(corpus, vocabulary, limit, split, has_enough, max(window, reach), contexts)
    _require_events(sample, reach, needed)
    return sample.events.within(window).nearest(2 * window), sample.eligible


def locate_events(
    corpus: Corpus, vocabulary: Vocabulary, limit: int, split: Sequence[int], window: int, contexts: int
) -> tuple[Int[np.ndarray, " events"], Int[np.ndarray, " events"]]:
    """Returns the line of each of `collect_events`, and its place in that line."""
    has_enough = partial(has_contexts, context_vocab=vocabulary.contexts, needed=contexts)
    sample = sample_events(corpus, vocabulary, limit, split, has_enough, window)
    _require_events(sample, window, contexts)
    return sample.events.line, sample.columns


def _require_events(sample: Sample, window: int, contexts: int) -> None:
    if not sample.eligible:
        raise InputError(
            f"No held-out token has {contexts} known neighbours within {window} places. Add longer lines, "
            "raise `context_vocab`, or lower `contexts`."
        )


def sample_events(
    corpus: Corpus,
    vocabulary: Vocabulary,
    limit: int,
    split: Sequence[int],
    wanted: Callable[[Events], Bool[np.ndarray, " events"]],
    window: int,
    contexts: int = CONTEXTS_PER_EVENT,
) -> Sample:
    """Picks up to `limit` evenly spaced events among the targets that `wanted` marks."""

    def events_at(chunk: Chunk, positions: np.ndarray) -> Events:
        ranks = vocabulary.ranks[chunk.tokens]
        return events_among(ranks, chunk.lines, positions, vocabulary.contexts, window, contexts)

    def eligible(chunk: Chunk) -> np.ndarray:
        positions = np.flatnonzero(chunk.known_ranks(vocabulary) < vocabulary.targets)
        return positions[wanted(events_at(chunk, positions))]

    ends = np.cumsum([0] + [len(eligible(chunk)) for chunk in corpus.chunks(split)])
    total, parts = int(ends[-1]), []
    kept = np.arange(min(limit, total)) * total // max(min(limit, total), 1)
    for chunk, (start, end) in zip(corpus.chunks(split), pairwise(ends), strict=True):
        positions = eligible(chunk)[kept[(start <= kept) & (kept < end)] - start]
        parts.append((*events_at(chunk, positions), columns(chunk.lines)[positions]))
    *fields, places = map(np.concatenate, zip(*parts, strict=True))
    return Sample(Events(*fields), places, total)
