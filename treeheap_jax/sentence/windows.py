"""Cuts documents into the windows that a network sees: overlapping ones to score, and batches to train on.

A document's symbols are an end mark, which opens it, and its tokens. So a token's position counts from 1.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from ..data.corpus import columns
from ..data.events import HIDDEN
from .batches import CorpusLines, LineBatches, choose_shapes

_MANY_WINDOWS = 16  # A document with so many gets one more, so that its cuts can move freely.


class Window(NamedTuple):
    document: int
    position: int  # Of its first symbol, in the document.
    symbols: Int[np.ndarray, " symbols"]  # An unknown token is HIDDEN.
    first: int  # The index of the first symbol that it scores. It scores all later ones too.

    @property
    def scored(self) -> Int[np.ndarray, " scored"]:
        return self.symbols[self.first :]

    @property
    def known_positions(self) -> Int[np.ndarray, " known"]:
        """Returns where the scored symbols stand in the document, without the unknown ones."""
        return self.position + self.first + np.flatnonzero(self.scored != HIDDEN)

    def within(self, context: int) -> Iterator["Window"]:
        """Yields the windows of a shorter context that score the same symbols."""
        stride = context // 2
        first = min(self.first, context - stride)
        skipped = self.first - first
        start = Window(self.document, self.position + skipped, self.symbols[skipped:], first)
        return _continued(start._replace(symbols=start.symbols[:0]), [start.symbols], context, stride)


def cut(
    document: int, passages: Iterable[np.ndarray], end_mark: int, context: int, stride: int
) -> Iterator[Window]:
    """Yields windows that score each token once, after at least `context - stride` symbols if there are any.

    A window's place does not depend on where the document ends, or on how it comes in passages.
    """
    return _continued(Window(document, 0, np.array([end_mark], np.int32), 1), passages, context, stride)


def _continued(start: Window, passages: Iterable[np.ndarray], context: int, stride: int) -> Iterator[Window]:
    document, position, held, first = start
    for passage in passages:
        held = np.concatenate([held, passage], dtype=np.int32)
        while len(held) >= context:
            yield Window(document, position, held[:context].copy(), first)
            position, held, first = position + stride, held[stride:], context - stride
    if len(held) > first:
        yield Window(document, position, held, first)


class WindowSample:
    """Keeps evenly spaced windows of a stream, which score at most about so many tokens, and over half."""

    def __init__(self, tokens: int) -> None:
        self.windows: list[Window] = []
        self._most, self._held, self._seen, self._spacing = tokens, 0, 0, 1

    def passing(self, windows: Iterable[Window]) -> Iterator[Window]:
        for window in windows:
            if self._seen % self._spacing == 0:
                self.windows.append(window)
                self._held += len(window.scored)
            if self._held > self._most and len(self.windows) > 1:
                self.windows, self._spacing = self.windows[::2], 2 * self._spacing
                self._held = sum(len(kept.scored) for kept in self.windows)
            self._seen += 1
            yield window


class TrainingWindows(NamedTuple):
    symbols: list[np.ndarray]

    def padded(
        self, lines: int, length: int
    ) -> tuple[Int[np.ndarray, "lines length"], Bool[np.ndarray, "lines length"]]:
        tokens, present = np.zeros((lines, length), np.int32), np.zeros((lines, length), bool)
        for row, symbols in enumerate(self.symbols):
            tokens[row, : len(symbols)], present[row, : len(symbols)] = symbols, True
        return tokens, present


def count_windows(lengths: np.ndarray, context: int) -> Int[np.ndarray, " documents"]:
    """Counts the training windows of documents of these lengths. Each predicts `context - 1` tokens."""
    least = -(-lengths // (context - 1))
    return least + (least > _MANY_WINDOWS)


class WindowBatches(LineBatches):
    """Deals windows into batches. An epoch predicts every token, and cuts each document at new places.

    A window is short only if its document is, so those at a document's ends overlap the next.
    """

    def __init__(
        self,
        corpus: CorpusLines,
        numbers: np.ndarray,
        tokens_per_batch: int,
        worth_a_shape: int,
        context: int,
        end_mark: int,
        unknown: int,
    ) -> None:
        self.corpus, self._context, self._end_mark, self._unknown = corpus, context, end_mark, unknown
        self._numbers = np.repeat(numbers, count_windows(corpus.lengths[numbers], context))
        self.example_widths = np.minimum(corpus.lengths[self._numbers] + 1, context)
        self.shapes = choose_shapes(self.example_widths, tokens_per_batch, worth_a_shape, widest=context)

    def examples(self, seed: int, epoch: int) -> Int[np.ndarray, "windows 2"]:
        """Returns each window's document, and the position at which it starts."""
        lengths, predicted = self.corpus.lengths, self._context - 1
        spare = np.minimum(count_windows(lengths, self._context) * predicted - lengths, predicted)
        documents, of_windows = np.unique(self._numbers, return_inverse=True)
        shifts = np.random.default_rng([seed, epoch, 1]).integers(spare[documents] + 1)[of_windows]
        starts = np.minimum(columns(self._numbers) * predicted - shifts, lengths[self._numbers] - predicted)
        return np.column_stack([self._numbers, starts.clip(min=0)])

    def take(self, examples: np.ndarray) -> TrainingWindows:
        windows = []
        for document, position in examples.tolist():
            start, length = self.corpus.starts[document], self.corpus.lengths[document]
            end = min(position + self._context - 1, length)
            symbols = self.corpus.symbols(int(start + max(position - 1, 0)), int(start + end))
            symbols[symbols == HIDDEN] = self._unknown
            windows.append(symbols if position else np.append(self._end_mark, symbols))
        return TrainingWindows(windows)
