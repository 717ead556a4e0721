"""A generated task as a corpus of labelled rows, which is read just as a user's file is."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from ..errors import InputError
from ..storage.digests import json_sha256
from ..text.labelled import UNLABELLED, LabelledLine, LabelledSource
from .tasks import NO_LABEL, TASKS, TaskDefinition

PURPOSES = "training", "dev", "test"  # Each draws from its own random stream.


@dataclass(frozen=True, kw_only=True)
class GeneratedSource(LabelledSource):
    """Holds about `symbols` symbols of a task, in equal shares for each of the rows' `lengths`."""

    task: str
    purpose: str
    lengths: tuple[int, ...]
    symbols: int
    seed: int
    sha256: str = field(init=False, default="")  # Of the rows, so that the token cache notices new code.

    def __post_init__(self) -> None:
        object.__setattr__(self, "sha256", self._generated()[1])

    def rows(self, dropped: Counter[str]) -> Iterator[LabelledLine]:
        return iter(self._generated()[0])

    def _generated(self) -> tuple[list[LabelledLine], str]:
        return _generate(self.task, TASKS[self.task], self.purpose, self.lengths, self.symbols, self.seed)


@lru_cache(maxsize=4)
def _generate(
    name: str, task: TaskDefinition, purpose: str, lengths: tuple[int, ...], symbols: int, seed: int
) -> tuple[list[LabelledLine], str]:
    """Returns the rows, and their hash."""
    texts, labels = list[str](), list[str]()
    for length in lengths:
        shape = max(symbols // len(lengths) // length, 2), length
        drawn, due = task.generate(np.random.default_rng([seed, PURPOSES.index(purpose), length]), *shape)
        for indices, names, least in ((drawn, task.symbols, 0), (due, task.labels, NO_LABEL)):
            if np.shape(indices) != shape or not np.isin(indices, range(least, len(names))).all():
                raise InputError(
                    f"The task {name!r} must return two arrays of the shape {shape}, "
                    "with indices into its symbols and into its labels."
                )
        texts += map(" ".join, np.array(task.symbols, object)[drawn].tolist())
        labels += map(" ".join, np.array([*task.labels, UNLABELLED], object)[due].tolist())
    rows = [LabelledLine(None, number, *row) for number, row in enumerate(zip(texts, labels, strict=True), 1)]
    return rows, json_sha256([texts, labels])
