"""Labelled rows as a classifier takes them, and their training batches."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int, Integer

from ..sentence.batches import CorpusLines, LineBatches
from ..sentence.lines import Lines, spans
from ..text.labelled import UNLABELLED, LabelledLine, word_ends, word_labels
from ..text.tokenizer import AnyTokenizer
from .tasks import NO_LABEL

UNSEEN = ""  # The last class. It stands for every label that training lacks, and is never a right guess.


class Labelled(NamedTuple):
    """A word's label stands at its last token, and a row's at its end mark. Those positions are scored."""

    lines: Lines
    labels: Int[np.ndarray, " symbols"]

    @classmethod
    def of(cls, lines: Lines, labels: Int[np.ndarray, " symbols"]) -> "Labelled":
        return cls(lines._replace(scored=labels != NO_LABEL), labels)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Labelled":
        return cls(Lines.from_arrays(arrays), arrays["labels"])

    def to_arrays(self) -> dict[str, np.ndarray]:
        return self.lines.to_arrays() | {"labels": self.labels}

    @property
    def target(self) -> Lines:
        """Returns what is predicted, which is the labels in place of the tokens."""
        return self.lines._replace(symbols=self.labels)

    def take(self, rows: Int[np.ndarray, " rows"]) -> "Labelled":
        return Labelled(self.lines.take(rows), self.target.take(rows).symbols)

    def in_parts(self, symbols: int) -> Iterator["Labelled"]:
        parts = zip(self.lines.in_parts(symbols), self.target.in_parts(symbols), strict=True)
        return (Labelled(lines, target.symbols) for lines, target in parts)

    def second_halves(self) -> "Labelled":
        """Drops the labels in the first half of each row, which little context would give away."""
        lines = self.lines
        places = np.arange(len(self.labels)) - lines.starts[lines.line]
        is_early = places < (lines.lengths[lines.line] - 1) // 2
        return Labelled.of(lines, np.where(is_early, NO_LABEL, self.labels))

    def padded(self, lines: int, length: int) -> tuple[np.ndarray, ...]:
        """Returns `tokens`, `present` and the labels, each of the shape [lines, length]."""
        tokens, present = self.lines.padded(lines, length)
        labels = np.full_like(tokens, NO_LABEL)
        labels[:, 1:][present[:, 1:]] = self.labels
        return tokens, present, labels


def placed_labels(
    rows: Sequence[LabelledLine],
    lengths: Integer[np.ndarray, " rows"],
    tokenizer: AnyTokenizer,
    classes: Sequence[str],
    per_row: bool,
) -> Int[np.ndarray, " symbols"]:
    """Returns `Labelled.labels` for rows of so many tokens. A word that has been cut off loses its label."""
    numbers = {label: number for number, label in enumerate(classes)}
    end_marks = np.cumsum(lengths + 1, dtype=np.int64) - 1
    labels = np.full(end_marks[-1] + 1, NO_LABEL, np.int32)
    if per_row:
        labels[end_marks] = [numbers.get(row.label, numbers[UNSEEN]) for row in rows]
        return labels
    numbers[UNLABELLED], of_rows = NO_LABEL, [word_labels(row) for row in rows]
    of_words = np.array([numbers.get(label, numbers[UNSEEN]) for row in of_rows for label in row])
    row = np.repeat(np.arange(len(rows)), [*map(len, of_rows)])
    before_the_end = lengths[row] - word_ends(tokenizer, [row.text for row in rows])
    labels[(end_marks[row] - 1 - before_the_end)[before_the_end >= 0]] = of_words[before_the_end >= 0]
    return labels


class LabelledCorpus:
    """Finds rows in a corpus, with their labels."""

    def __init__(self, lines: CorpusLines, labels: Int[np.ndarray, " symbols"]) -> None:
        self.lines, self._labels = lines, labels
        self._starts = np.cumsum(lines.lengths + 1) - lines.lengths - 1

    def take(self, numbers: Int[np.ndarray, " rows"]) -> Labelled:
        lines = self.lines.take(numbers)
        return Labelled.of(lines, self._labels[spans(self._starts[numbers], lines.lengths)])


class LabelledBatches(LineBatches):
    """Deals rows into batches as `LineBatches` deals lines. A batch has their labels as a third array."""

    def __init__(
        self, rows: LabelledCorpus, numbers: np.ndarray, tokens_per_batch: int, worth_a_shape: int
    ) -> None:
        super().__init__(rows.lines, numbers, tokens_per_batch, worth_a_shape)
        self._rows = rows

    def take(self, numbers: np.ndarray) -> Labelled:
        return self._rows.take(numbers)
