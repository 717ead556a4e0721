"""Training batches of whole lines. Lines of like length go together, in a few shapes."""

from collections.abc import Iterator
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from ..data.corpus import Corpus
from ..data.events import HIDDEN
from .lines import Lines, spans

ROWS = 4  # A batch has this many groups of lines, each with its own random draws on any device.

_WIDTH_STEPS = (32, 4), (64, 8), (256, 16), (1_024, 64)  # Lines up to so wide are padded to such multiples.
_WIDEST_STEP = 256
_FEW_WIDTHS = 3  # So few are not rounded.


class Shape(NamedTuple):
    lines: int
    length: int
    steps: int  # In an epoch.


class CorpusLines:
    """Finds lines in a corpus, whose tokens stay on disk."""

    def __init__(self, corpus: Corpus, ranks: Int[np.ndarray, " pieces"]) -> None:
        self._corpus, self._ranks = corpus, ranks
        self.lengths = corpus.lengths.astype(np.int64)
        self.starts = np.cumsum(self.lengths) - self.lengths

    def symbols(self, start: int, end: int) -> Int[np.ndarray, " symbols"]:
        """Returns a stretch of a corpus of documents, with HIDDEN for each unknown token."""
        ids, unknown = np.asarray(self._corpus.tokens[start:end]), self._corpus.unknown
        ranks = np.where(ids < len(self._ranks), self._ranks.take(ids, mode="clip"), ids)
        ranks[unknown[slice(*np.searchsorted(unknown, [start, end]))] - start] = HIDDEN
        return ranks

    def take(self, numbers: Int[np.ndarray, " lines"]) -> Lines:
        """Returns these lines, with every position scored but those of unknown tokens."""
        positions = spans(self.starts[numbers], self.lengths[numbers])
        ranks = self._ranks[np.asarray(self._corpus.tokens[positions])]
        lines = Lines.of(ranks, self.lengths[numbers], len(self._ranks))
        lines.scored[lines.is_token] = ~np.isin(positions, self._corpus.unknown)
        return lines


class LineBatches:
    """Deals lines into batches by length, each line once an epoch, in the same shapes for all seeds.

    A batch has at least `ROWS` lines. Each shape is compiled, so one more is used only if it saves
    `worth_a_shape` places of padding in an epoch.
    """

    def __init__(
        self, corpus: CorpusLines, numbers: np.ndarray, tokens_per_batch: int, worth_a_shape: int = 1 << 15
    ) -> None:
        self.corpus, self._numbers = corpus, numbers
        self.example_widths = self.widths(corpus.lengths)[numbers]
        self.shapes = choose_shapes(self.example_widths, tokens_per_batch, worth_a_shape)

    @property
    def steps_per_epoch(self) -> int:
        return sum(shape.steps for shape in self.shapes)

    def widths(self, lengths: np.ndarray) -> np.ndarray:
        """Returns the places that each example takes, with its marks."""
        return lengths + 2

    def examples(self, seed: int, epoch: int) -> np.ndarray:
        """Returns what `take` gets for each example in this epoch."""
        return self._numbers

    def take(self, numbers: np.ndarray) -> Any:
        return self.corpus.take(numbers)

    def __call__(self, seed: int, step: int) -> Iterator[tuple[np.ndarray, ...]]:
        """Yields a network's arguments, each as [ROWS, lines, length], for every step from this one on."""
        first_epoch, done = divmod(step, self.steps_per_epoch)
        for epoch in count(first_epoch):
            examples = self.examples(seed, epoch)
            for rows, (lines, length, _) in self._epoch(seed, epoch)[done:]:
                padded = self.take(examples[rows]).padded(lines, length)
                yield tuple(field.reshape(ROWS, -1, length) for field in padded)
            done = 0

    def _epoch(self, seed: int, epoch: int) -> list[tuple[np.ndarray, Shape]]:
        rng = np.random.default_rng([seed, epoch])
        longest_first = np.lexsort((rng.random(len(self.example_widths)), -self.example_widths))
        ends = np.cumsum([shape.lines * shape.steps for shape in self.shapes])
        batches = [
            (rows, shape)
            for group, shape in zip(np.split(longest_first, ends[:-1]), self.shapes, strict=True)
            for rows in np.array_split(rng.permutation(group), shape.steps)
        ]
        return [batches[i] for i in np.random.default_rng(epoch).permutation(len(batches))]


def lines_per_batch(length: Any, tokens_per_batch: int) -> Any:
    return ROWS * np.maximum(tokens_per_batch // (ROWS * length), 1)


def choose_shapes(
    widths: Int[np.ndarray, " lines"], tokens_per_batch: int, worth_a_shape: int, widest: int | None = None
) -> list[Shape]:
    """Chooses the batches' shapes, longest first. Shorter lines fill up a shape's last batch."""
    step = np.select(
        [widths <= most for most, _ in _WIDTH_STEPS], [*dict(_WIDTH_STEPS).values()], _WIDEST_STEP
    )
    # Rounding up never takes a line past its share of the batch.
    rounded = np.minimum(widths + -widths % step, np.maximum(widths, tokens_per_batch // ROWS))
    rounded = rounded.clip(max=widest) if widest else rounded
    if len(np.unique(widths)) <= _FEW_WIDTHS:
        rounded = widths
    lengths = _cheapest_lengths(rounded, tokens_per_batch, worth_a_shape)
    shapes, dealt = [], 0
    for length, next_length in zip(lengths, [*lengths[1:], 0], strict=True):
        lines = int(lines_per_batch(length, tokens_per_batch))
        if (waiting := int((rounded > next_length).sum()) - dealt) > 0:
            shapes.append(Shape(lines, length, -(-waiting // lines)))
            dealt += lines * shapes[-1].steps
    return shapes


def _cheapest_lengths(widths: Int[np.ndarray, " lines"], tokens_per_batch: int, per_shape: int) -> list[int]:
    """Returns the lengths, longest first, that minimise the batches' places plus `per_shape` for each."""
    distinct, times = np.unique(widths, return_counts=True)
    places = np.maximum(tokens_per_batch / lines_per_batch(distinct, tokens_per_batch), distinct)
    lines_before = np.append(0, np.cumsum(times))
    costs, plans = [0.0], [list[int]()]  # The best for the lines of the first 0, 1, 2, … distinct widths.
    for end, length in enumerate(distinct.tolist(), 1):
        totals = costs + (lines_before[end] - lines_before[:end]) * places[end - 1] + per_shape
        costs.append(totals.min())
        plans.append([length, *plans[totals.argmin()]])
    return plans[-1]
