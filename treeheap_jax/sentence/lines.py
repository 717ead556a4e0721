"""Lines as the sentence models take them, with a mark on each position that is to be predicted."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Int, Integer

from ..data.events import Events, events_among
from ..errors import InputError
from ..evaluation.measures import Scores

MAX_LINE_TOKENS = 8_192
END_MARK = "</s>"  # Its name, where tokens are listed.

_STORED_NAMES = "symbols", "asked", "lengths"


class Lines(NamedTuple):
    """Each line is its tokens' ranks and then the end mark, which is one past the last rank."""

    symbols: Int[np.ndarray, " symbols"]  # A gap is HIDDEN.
    scored: Bool[np.ndarray, " symbols"]
    lengths: Int[np.ndarray, " lines"]  # With the end mark.

    @classmethod
    def of(
        cls, ranks: Integer[np.ndarray, " tokens"], lengths: Integer[np.ndarray, " lines"], end_mark: int
    ) -> "Lines":
        """Adds an end mark to each of these lines. Every position is scored."""
        symbols = np.insert(ranks.astype(np.int32), np.cumsum(lengths), end_mark)
        return cls(symbols, np.ones(len(symbols), bool), lengths.astype(np.int64) + 1)

    @property
    def starts(self) -> Int[np.ndarray, " lines"]:
        return np.cumsum(self.lengths) - self.lengths

    @property
    def widths(self) -> Int[np.ndarray, " lines"]:
        """Returns the places that each line takes, with both its marks."""
        return self.lengths + 1

    @property
    def target(self) -> "Lines":
        """Returns the lines that are predicted, as `Pairs.target` does."""
        return self

    @property
    def line(self) -> Int[np.ndarray, " symbols"]:
        """Returns the number of each symbol's line."""
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    @property
    def is_token(self) -> Bool[np.ndarray, " symbols"]:
        return self.symbols != self.symbols[-1]

    @property
    def gold(self) -> Int[np.ndarray, " scored"]:
        return self.symbols[self.scored]

    @property
    def scored_rows(self) -> Int[np.ndarray, " scored"]:
        """Returns the number of each scored position's line."""
        return self.line[self.scored]

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Lines":
        return cls(*(arrays[name] for name in _STORED_NAMES))

    def to_arrays(self) -> dict[str, np.ndarray]:
        return dict(zip(_STORED_NAMES, self, strict=True))

    def take(self, rows: Int[np.ndarray, " rows"]) -> "Lines":
        positions = spans(self.starts[rows], self.lengths[rows])
        return Lines(self.symbols[positions], self.scored[positions], self.lengths[rows])

    def with_scored(self, positions: Integer[np.ndarray, " positions"]) -> "Lines":
        """Returns the same lines, with only these positions scored."""
        scored = np.zeros_like(self.scored)
        scored[positions] = True
        return self._replace(scored=scored)

    def only(self, gaps: Integer[np.ndarray, " gaps"] | slice) -> "Lines":
        """Returns the lines of some of the scored positions, with no other position scored."""
        positions = np.flatnonzero(self.scored)[gaps]
        return self.with_scored(positions).take(np.unique(self.line[positions]))

    def reversed(self, word_starts: Bool[np.ndarray, " symbols"]) -> "Lines":
        """Reverses the order of each line's words. The pieces of a word keep their order."""
        order = np.lexsort((-np.cumsum(word_starts), ~self.is_token, self.line))
        return self._replace(symbols=self.symbols[order], scored=self.scored[order])

    def in_parts(self, symbols: int) -> Iterator["Lines"]:
        """Yields the lines that have a scored position, in order, about this many symbols at a time."""
        rows = np.unique(self.scored_rows)
        part = np.cumsum(self.lengths[rows]) // symbols
        return (self.take(rows[part == number]) for number in np.unique(part))

    def padded(
        self, lines: int, length: int
    ) -> tuple[Int[np.ndarray, "lines length"], Bool[np.ndarray, "lines length"]]:
        """Returns a network's `tokens` and `present`: each line between two end marks, and then padding."""
        tokens, lengths = np.zeros((lines, length), np.int32), np.zeros(lines, int)
        lengths[: len(self.lengths)] = self.widths
        present = np.arange(length) < lengths[:, None]
        tokens[present] = np.insert(self.symbols, self.starts, self.symbols[-1])
        return tokens, present

    def events(self, context_vocab: int, window: int, left_out: int | None = None) -> Events:
        """Returns a reader's event for each scored position. The events do not show the rank `left_out`."""
        seen = (self.is_token & (self.symbols != left_out)) | self.scored
        positions = np.flatnonzero(self.scored[seen])
        return events_among(self.symbols[seen], self.line[seen], positions, context_vocab, window, 2 * window)


def spans(starts: Integer[np.ndarray, " spans"], lengths: Integer[np.ndarray, " spans"]) -> np.ndarray:
    """Returns the positions of these spans, one after another."""
    return np.repeat(starts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())


def require_short_enough(
    lengths: Any, remedy: str = "Break the lines with `split_sentences` or `wrap`."
) -> None:
    if (longest := np.max(lengths, initial=0)) > MAX_LINE_TOKENS:
        raise InputError(
            f"A line has {longest:,} tokens, and a sentence model takes at most {MAX_LINE_TOKENS:,}. {remedy}"
        )


def padded_rows(rows: int, chunk: int) -> Int[np.ndarray, " padded"]:
    """Returns row numbers that fill at least one chunk, so that few rows need no other compiled program."""
    return np.arange(max(rows, chunk)).clip(max=rows - 1)


def join_scores(parts: Sequence[Scores]) -> Scores:
    return jax.tree.map(lambda *fields: np.concatenate(fields), *parts)
