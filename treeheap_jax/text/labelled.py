"""Reads rows of a text and its labels, and finds the token at which each word's label is due."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from ..errors import InputError
from .pairs import canonical
from .records import Column, Record
from .source import Line, Source
from .tokenizer import AnyTokenizer

UNLABELLED = "_"  # Among a row's labels, it stands for a word that has none.


class LabelledLine(NamedTuple):
    file: Path | None
    number: int
    text: str
    label: str  # One label, or one for each word with spaces between them.

    @property
    def has_a_label_for_each_word(self) -> bool:
        return self.text.count(" ") == self.label.count(" ")


@dataclass(frozen=True)
class LabelledSource(Source):
    """A corpus whose rows have the text in `column` and the labels in `label`. Its lines are the texts."""

    label: str | int | None = None

    def lines(self, dropped: Counter[str]) -> Iterator[Line]:
        return (Line(row.file, row.number, row.text) for row in self.rows(dropped))

    def rows(self, dropped: Counter[str]) -> Iterator[LabelledLine]:
        rows = (row for path in self.files() for row in self._rows_of(path, dropped))
        return self._kept(rows, lambda row: f"{row.text}\n{row.label}", dropped)

    def _rows_of(self, path: Path, dropped: Counter[str]) -> Iterator[LabelledLine]:
        is_empty = is_a_copy = True
        for number, fields in self._records(path, dropped):
            text, label = map(canonical, fields)
            if text and label:
                is_empty, is_a_copy = False, is_a_copy and text == label
                yield LabelledLine(path, number, text, label)
            elif (text or label) and self.skip_bad_rows:
                dropped["bad_rows"] += 1
            elif text or label:
                raise InputError(
                    f"{path}, line {number}: it has no {'label' if text else 'text'}. "
                    "Correct it, or pass `skip_bad_rows`."
                )
        if is_empty and path in self.named_paths:
            raise InputError(f"{path} holds no row with a text and a label. Check `column` and `label`.")
        if is_a_copy and not is_empty:
            raise InputError(
                f"In {path} each label is its row's text. Name two columns with `column` and `label`."
            )

    def _records(self, path: Path, dropped: Counter[str]) -> Iterator[Record]:
        try:
            yield from self._read(path, [Column.parse(self.column), Column.parse(self.label)], dropped)
        except InputError as error:
            raise InputError(str(error).replace("`column`", "`column` and `label`")) from None


def labels_each_word(rows: Sequence[LabelledLine]) -> bool:
    """Says whether the labels are by word: whether most rows of several words have as many labels."""
    fitting = [row.has_a_label_for_each_word for row in rows if " " in row.text]
    return 2 * sum(fitting) > len(fitting)


def word_labels(row: LabelledLine) -> list[str]:
    """Returns the label of each word, and refuses a row that has another number of them."""
    labels = row.label.split()
    if not row.has_a_label_for_each_word:
        raise InputError(
            f"{row.file}, line {row.number}: it has {len(row.text.split())} word(s) and {len(labels)} "
            f"label(s), where most rows have one for each word. Write {UNLABELLED} for a word without one."
        )
    return labels


def word_ends(tokenizer: AnyTokenizer, texts: Sequence[str]) -> Int[np.ndarray, " words"]:
    """Returns, for each word of the texts, how many tokens its text has up to the end of that word."""
    words, counts = " ".join(texts).split(), [len(text.split()) for text in texts]
    distinct = list(dict.fromkeys(words))
    sizes = dict(zip(distinct, tokenizer.encode_lines(distinct).lengths.tolist(), strict=True))
    ends = np.cumsum([0, *map(sizes.__getitem__, words)])
    before = ends[np.cumsum([0, *counts])]
    if not all(sizes.values()) or (np.diff(before) != tokenizer.encode_lines(texts).lengths).any():
        raise InputError(
            "The tokenizer joins or drops some words, so not each can have a label. Use `tokenizer=words`."
        )
    return ends[1:] - np.repeat(before[:-1], counts)
