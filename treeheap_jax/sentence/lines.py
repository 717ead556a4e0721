"""Lines as the sentence models take them, with a mark on each position that is scored."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Int, Integer

from ..data.events import Events, events_among
from ..errors import InputError
from ..evaluation.measures import Scores

MAX_LINE_TOKENS = 8_192
END_MARK = "</s>"  # Its name, where tokens are listed.


class Lines(NamedTuple):
    """Each line is its tokens' ranks and then the end mark, which is one past the last rank."""

    symbols: Int[np.ndarray, " symbols"]  # A gap is HIDDEN.
    scored: Bool[np.ndarray, " symbols"]
    lengths: Int[np.ndarray, " lines"]  # With the end mark.

    @classmethod
    def of(
        cls, ranks: Integer[np.ndarray, " tokens"], lengths: Integer[np.ndarray, " lines"], end_mark: int
    ) -> "Lines":
        """From lines without marks. Every position is scored."""
        symbols = np.insert(ranks.astype(np.int32), np.cumsum(lengths), end_mark)
        return cls(symbols, np.ones(len(symbols), bool), lengths.astype(np.int64) + 1)

    @property
    def starts(self) -> Int[np.ndarray, " lines"]:
        return np.cumsum(self.lengths) - self.lengths

    @property
    def line(self) -> Int[np.ndarray, " symbols"]:
        """The line that each symbol stands in."""
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    @property
    def is_token(self) -> Bool[np.ndarray, " symbols"]:
        return self.symbols != self.symbols[-1]

    @property
    def gold(self) -> Int[np.ndarray, " scored"]:
        return self.symbols[self.scored]

    def take(self, rows: Int[np.ndarray, " rows"]) -> "Lines":
        positions = spans(self.starts[rows], self.lengths[rows])
        return Lines(self.symbols[positions], self.scored[positions], self.lengths[rows])

    def in_parts(self, symbols: int) -> Iterator["Lines"]:
        """The lines that are scored, in order, about this many symbols at a time."""
        rows = np.unique(self.line[self.scored])
        part = np.cumsum(self.lengths[rows]) // symbols
        return (self.take(rows[part == number]) for number in np.unique(part))

    def padded(
        self, lines: int, length: int
    ) -> tuple[Int[np.ndarray, "lines length"], Bool[np.ndarray, "lines length"]]:
        """What a network takes: each line between two marks, and where that stands. Spare rows are empty."""
        tokens, lengths = np.zeros((lines, length), np.int32), np.zeros(lines, int)
        lengths[: len(self.lengths)] = self.lengths + 1
        present = np.arange(length) < lengths[:, None]
        tokens[present] = np.insert(self.symbols, self.starts, self.symbols[-1])
        return tokens, present

    def events(self, context_vocab: int, window: int, left_out: int | None = None) -> Events:
        """What a reader takes, for each position that is scored. It does not see the rank `left_out`."""
        seen = (self.is_token & (self.symbols != left_out)) | self.scored
        positions = np.flatnonzero(self.scored[seen])
        return events_among(self.symbols[seen], self.line[seen], positions, context_vocab, window, 2 * window)


def spans(starts: Integer[np.ndarray, " spans"], lengths: Integer[np.ndarray, " spans"]) -> np.ndarray:
    """The positions of these spans, one after another."""
    return np.repeat(starts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())


def require_short_enough(lengths: Any) -> None:
    if (longest := np.max(lengths, initial=0)) > MAX_LINE_TOKENS:
        raise InputError(
            f"A line has {longest:,} tokens, and a sentence model takes at most {MAX_LINE_TOKENS:,}. "
            "Break the lines with `split_sentences` or `wrap`."
        )


def padded_rows(rows: int, chunk: int) -> Int[np.ndarray, " padded"]:
    """Row numbers for at least one whole chunk, so that any number of rows runs the same compiled program."""
    return np.arange(max(rows, chunk)).clip(max=rows - 1)


def join_scores(parts: Sequence[Scores]) -> Scores:
    return jax.tree.map(lambda *fields: np.concatenate(fields), *parts)
