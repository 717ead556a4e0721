"""Training batches of whole lines. Lines of like length go together, in a few shapes."""

from collections.abc import Callable, Iterator
from itertools import count
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Int

from ..data.corpus import Corpus
from .lines import Lines, spans

ROWS = 4  # A batch has this many groups of lines, which the trainer spreads over the devices.

_SHORTEST = 16
_FINE_UP_TO = 128  # Longer lines are rare, and are not worth a shape between the powers of two.
_STEPS_WORTH_A_SHAPE = 8  # Of padding, in each epoch.


def regroup(batch: Any, rows: int) -> Any:
    """Returns the same lines in another number of rows. Empty lines fill up the last ones."""

    def regrouped(field: np.ndarray) -> np.ndarray:
        lines = field.reshape(-1, field.shape[-1])
        return np.pad(lines, ((0, -len(lines) % rows), (0, 0))).reshape(rows, -1, lines.shape[-1])

    return jax.tree.map(regrouped, batch)


class Shape(NamedTuple):
    lines: int
    length: int
    steps: int  # In an epoch.


def padded_length(symbols: int) -> int:
    """Rounds a line's length up to one of 16, 24, 32, 48, 64, 96, 128, 256, …"""
    power = max(1 << (symbols - 1).bit_length(), _SHORTEST)
    between = power * 3 // 4
    return between if _SHORTEST < power <= _FINE_UP_TO and symbols <= between else power


class CorpusLines:
    """Finds lines in a corpus, whose tokens stay on disk."""

    def __init__(self, corpus: Corpus, ranks: Int[np.ndarray, " pieces"]) -> None:
        self._corpus, self._ranks = corpus, ranks
        self.lengths = corpus.lengths.astype(np.int64)
        self._starts = np.cumsum(self.lengths) - self.lengths

    def take(self, numbers: Int[np.ndarray, " lines"]) -> Lines:
        """Returns these lines, with every position scored but those of unknown tokens."""
        positions = spans(self._starts[numbers], self.lengths[numbers])
        ranks = self._ranks[np.asarray(self._corpus.tokens[positions])]
        lines = Lines.of(ranks, self.lengths[numbers], len(self._ranks))
        lines.scored[lines.is_token] = ~np.isin(positions, self._corpus.unknown)
        return lines


class LineBatches:
    """Deals lines into batches by length, each line once an epoch, in the same shapes for all seeds.

    A batch has at least `ROWS` lines. With `trim`, the longest get less padding if that makes them fit.
    """

    padded_length = staticmethod(padded_length)

    def __init__(
        self, corpus: CorpusLines, numbers: np.ndarray, tokens_per_batch: int, trim: bool = True
    ) -> None:
        self.corpus, self._numbers, self._widths = corpus, numbers, self.widths(corpus.lengths)[numbers]
        self.shapes = _shapes(self._widths, tokens_per_batch, self.padded_length)
        if trim and self._widths.max() <= (widest := tokens_per_batch // ROWS):
            self.shapes = [shape._replace(length=min(shape.length, widest)) for shape in self.shapes]
        self.steps_per_epoch = sum(shape.steps for shape in self.shapes)

    def widths(self, lengths: np.ndarray) -> np.ndarray:
        """Returns the places that each example takes, with its marks."""
        return lengths + 2

    def take(self, numbers: np.ndarray) -> Any:
        return self.corpus.take(numbers)

    def __call__(self, seed: int, step: int) -> Iterator[tuple[np.ndarray, ...]]:
        """Yields a network's arguments, each as [ROWS, lines, length], for every step from this one on."""
        first_epoch, done = divmod(step, self.steps_per_epoch)
        for epoch in count(first_epoch):
            for rows, (lines, length, _) in self._epoch(seed, epoch)[done:]:
                padded = self.take(self._numbers[rows]).padded(lines, length)
                yield tuple(field.reshape(ROWS, -1, length) for field in padded)
            done = 0

    def _epoch(self, seed: int, epoch: int) -> list[tuple[np.ndarray, Shape]]:
        rng = np.random.default_rng([seed, epoch])
        longest_first = np.lexsort((rng.random(len(self._widths)), -self._widths))
        ends = np.cumsum([shape.lines * shape.steps for shape in self.shapes])
        batches = [
            (rows, shape)
            for group, shape in zip(np.split(longest_first, ends[:-1]), self.shapes, strict=True)
            for rows in np.array_split(rng.permutation(group), shape.steps)
        ]
        return [batches[i] for i in np.random.default_rng(epoch).permutation(len(batches))]


def _shapes(
    lengths: Int[np.ndarray, " lines"], tokens_per_batch: int, padded: Callable[[int], int]
) -> list[Shape]:
    """Chooses the batches' shapes. Each is compiled, so a few shorter lines join the next longer shape."""
    distinct, times = np.unique(lengths, return_counts=True)
    rungs = np.repeat([padded(int(length)) for length in distinct], times)[::-1]
    shapes: list[Shape] = []
    while len(rungs):
        length, taken = int(rungs[0]), 0
        for rung, number in reversed([*zip(*np.unique(rungs, return_counts=True), strict=True)]):
            if number * (length - rung) > _STEPS_WORTH_A_SHAPE * tokens_per_batch:
                break
            taken += int(number)
        lines = ROWS * max(tokens_per_batch // (ROWS * length), 1)
        shapes.append(Shape(lines, length, -(-taken // lines)))
        rungs = rungs[lines * shapes[-1].steps :]
    return shapes
