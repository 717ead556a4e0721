"""A sentence with a gap as an event, and a reader's posterior as it takes in one neighbour after another."""

import re

import numpy as np

from ..data.corpus import Chunk, Vocabulary
from ..data.counts import WINDOW
from ..data.events import OUTSIDE, Events, events_at
from ..data.events import offsets as offsets_within
from ..errors import InputError
from ..text.tokenizer import AnyTokenizer
from .base import Reader

_GAP = re.compile("_{3,}")
_HIDDEN = -2  # In a window: neither a token nor a line's end.


def gap_event(text: str, tokenizer: AnyTokenizer, vocabulary: Vocabulary, window: int = WINDOW) -> Events:
    """The one event of a sentence that has `____` in place of one token."""
    sides = _GAP.split(text.encode(errors="replace").decode())
    if len(sides) == 1:
        raise InputError('The text has no gap. Write ____ for the hidden token, as in "of the ____ States".')
    if len(sides) > 2:
        raise InputError(f"The text has {len(sides) - 1} gaps, and a reader fills one. Keep one ____.")
    left, right = tokenizer.encode_around_gap(*sides)
    tokens = np.array([*left, vocabulary.ids[0], *right], np.int32)
    return events_at(
        Chunk(tokens, np.zeros_like(tokens)), np.array([len(left)]), vocabulary, window, 2 * window
    )


def neighbours(reader: Reader, event: Events, most: int) -> list[int]:
    """The offsets that a reader of `most` neighbours uses, nearest first."""
    places = offsets_within(event.reach)
    if reader.reads_window:
        found = [offset for offset in places[:most] if event.window[0, event.reach + offset] != OUTSIDE]
    else:
        found = [places[slot] for slot in event.slots[event.contexts != OUTSIDE][:most]]
    if not found:
        raise InputError(
            f"No token near the gap is known to the reader {reader.name!r}. Put common words beside the gap."
        )
    return found


def by_neighbour(reader: Reader, event: Events, offsets: list[int]) -> np.ndarray:
    """The [neighbours, targets] log posteriors given the first 1, 2, … offsets. The last is the answer."""
    if not reader.reads_window:
        return np.concatenate([reader.log_posteriors(event.nearest(m + 1)) for m in range(len(offsets))])
    stages, places = event.take(np.zeros(len(offsets), int)), offsets_within(event.reach)
    for stage, last in enumerate(offsets[:-1]):
        stages.window[stage, event.reach + np.array(places[places.index(last) + 1 :])] = _HIDDEN
    return reader.log_posteriors(stages)
