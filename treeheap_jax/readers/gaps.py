"""A reader's posterior for one gap, as it takes in one neighbour after another."""

import numpy as np

from ..data.events import HIDDEN, OUTSIDE, Events
from ..data.events import offsets as offsets_within
from .base import Reader


def neighbours(reader: Reader, event: Events) -> list[int]:
    """The offsets that a reader uses, nearest first."""
    places, most = offsets_within(event.reach), reader.max_contexts
    if reader.reads_window:
        return [offset for offset in places[:most] if event.window[0, event.reach + offset] >= 0]
    return [places[slot] for slot in event.slots[event.contexts != OUTSIDE][:most]]


def by_neighbour(reader: Reader, event: Events, offsets: list[int]) -> np.ndarray:
    """The log posteriors given the first 1, 2, … offsets. The last is the answer, with no offsets too."""
    stages, places = event.take(np.zeros(max(len(offsets), 1), int)), offsets_within(event.reach)
    for stage, last in enumerate(offsets[:-1]):
        stages.window[stage, event.reach + np.array(places[places.index(last) + 1 :])] = HIDDEN
        stages.contexts[stage, stage + 1 :] = OUTSIDE
    return reader.log_posteriors_one_by_one(stages)
