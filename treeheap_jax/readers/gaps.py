"""A sentence with a gap as an event, and a reader's posterior as it takes in one neighbour after another."""

import re

import numpy as np

from ..data.corpus import Chunk, Vocabulary
from ..data.counts import WINDOW
from ..data.events import OFFSETS, OUTSIDE, Events, events_at
from ..errors import InputError
from ..text.tokenizer import Tokenizer
from .base import Reader

_GAP = re.compile("_{3,}")
_STAND_IN = "\ue000"  # A private-use character, which no piece joins with what follows it.
_HIDDEN = -2  # In a window: neither a token nor a line's end.


def gap_event(text: str, tokenizer: Tokenizer, vocabulary: Vocabulary) -> Events:
    """The one event of a sentence that has `____` in place of one token."""
    sides = _GAP.split(text.encode(errors="replace").decode())
    if len(sides) == 1:
        raise InputError('The text has no gap. Write ____ for the hidden token, as in "of the ____ States".')
    if len(sides) > 2:
        raise InputError(f"The text has {len(sides) - 1} gaps, and a reader fills one. Keep one ____.")
    left = tokenizer.encode(sides[0])
    # Encoded alone, "." would start a word, which it does not do after a gap.
    right = tokenizer.encode(_STAND_IN + sides[1])[len(tokenizer.encode(_STAND_IN)) :]
    if not tokenizer.processor.decode(left + right).strip():  # Unknown words leave only their spaces.
        left, right = [], []
    tokens = np.array([*left, vocabulary.ids[0], *right], np.int32)
    return events_at(Chunk(tokens, np.zeros_like(tokens)), np.array([len(left)]), vocabulary)


def neighbours(reader: Reader, event: Events, most: int) -> list[int]:
    """The offsets that a reader of `most` neighbours uses, nearest first."""
    if reader.reads_window:
        found = [offset for offset in OFFSETS[:most] if event.window[0, WINDOW + offset] != OUTSIDE]
    else:
        found = [OFFSETS[slot] for slot in event.slots[event.contexts != OUTSIDE][:most]]
    if not found:
        raise InputError(
            f"No token near the gap is known to the reader {reader.name!r}. Put common words beside the gap."
        )
    return found


def by_neighbour(reader: Reader, event: Events, offsets: list[int]) -> np.ndarray:
    """The [neighbours, targets] log posteriors given the first 1, 2, … offsets. The last is the answer."""
    if not reader.reads_window:
        return np.concatenate([reader.log_posteriors(event.nearest(m + 1)) for m in range(len(offsets))])
    stages = event.take(np.zeros(len(offsets), int))
    for stage, last in enumerate(offsets[:-1]):
        stages.window[stage, WINDOW + np.array(OFFSETS[OFFSETS.index(last) + 1 :])] = _HIDDEN
    return reader.log_posteriors(stages)
