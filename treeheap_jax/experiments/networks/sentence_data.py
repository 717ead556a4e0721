"""The text of a `sentence` run: its vocabulary, its training lines, and what is scored of the others."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from ...data.corpus import HELDOUT, UNSEALED, Corpus, Vocabulary, count_tokens, rank_tokens
from ...data.events import locate_events
from ...errors import InputError
from ...sentence.batches import CorpusLines
from ...sentence.lines import Lines, require_short_enough
from ...text import Tokenized
from ...trees import Tree
from ..results import RunContext
from .config import SentenceConfig


class HeldOut(NamedTuple):
    """A split. The arrays have an item for each position that is scored."""

    lines: Lines
    line: Int[np.ndarray, " scored"]  # Its number in the corpus.
    is_new: Bool[np.ndarray, " scored"]  # Its line does not occur in training or, if sealed, in dev.
    unknown: int  # The split's tokens that were read as the unknown one, and not scored.


@dataclasses.dataclass(frozen=True, eq=False)
class SentenceData:
    config: SentenceConfig
    text: Tokenized
    vocabulary: Vocabulary
    for_events: Corpus  # As `calibration` reads it, so that both have the same targets and events.

    @classmethod
    def prepare(cls, config: SentenceConfig, text: Tokenized) -> "SentenceData":
        corpus = text.corpus
        require_short_enough(corpus.lengths)
        if config.task == "gap":
            corpus = corpus.narrowed(text.tokenizer.left_out, config.event_tokens)
        seen = int(np.count_nonzero(count_tokens(corpus)))
        if seen < 2:
            raise InputError(
                "Too little text: the training lines hold fewer than two distinct tokens. Add text."
            )
        vocabulary = rank_tokens(corpus, min(config.target_vocab, seen), min(config.context_vocab, seen))
        if config.task == "next":
            vocabulary = vocabulary._replace(targets=corpus.pieces)
        return cls(config, text, vocabulary, corpus)

    @property
    def symbols(self) -> int:
        return self.text.corpus.pieces + 1

    @property
    def targets(self) -> int:
        return self.vocabulary.targets if self.config.task == "gap" else self.symbols

    @property
    def unknown(self) -> int:
        return int(self.vocabulary.ranks[self.text.tokenizer.unknown_id])

    @property
    def left_out(self) -> int | None:
        """The rank that the gap's n-gram readers do not see."""
        return None if self.text.tokenizer.left_out is None else self.unknown

    @property
    def corpus_lines(self) -> CorpusLines:
        return CorpusLines(self.text.corpus, self.vocabulary.ranks)

    @property
    def training(self) -> Int[np.ndarray, " lines"]:
        return self._lines_of(UNSEALED)

    @property
    def training_tokens(self) -> int:
        return int(self.text.corpus.lengths[self.training].sum())

    def basis(self, **facts: int) -> RunContext:
        no_tree = Tree(np.zeros(self.vocabulary.contexts, np.int32), 0)
        facts["training_tokens"] = self.training_tokens
        return RunContext(self.config, self.text.tokenizer, self.vocabulary, no_tree, self.text.facts | facts)

    def held_out(self, name: str) -> HeldOut:
        split = HELDOUT if name == "dev" else self.text.corpus.sealed
        numbers = self._lines_of(split)
        if not len(numbers):
            raise InputError(f"Too little text: there are no {name} lines. Add text.")
        ends = np.cumsum(self.text.corpus.lengths, dtype=np.int64)
        unknown = int(np.isin(np.searchsorted(ends, self.text.corpus.unknown, "right"), numbers).sum())
        if self.config.task == "gap":
            numbers, lines = self._lines_with_events(split)
        else:
            lines = self.corpus_lines.take(numbers)
        row = lines.line[lines.scored]
        return HeldOut(lines, numbers[row], ~self.text.corpus.is_repeated(numbers[row]), unknown)

    def _lines_of(self, split: Sequence[int]) -> Int[np.ndarray, " lines"]:
        numbers = self.text.corpus.lines_of(split)
        return numbers[self.text.corpus.lengths[numbers] > 0]

    def _lines_with_events(self, split: Sequence[int]) -> tuple[Int[np.ndarray, " lines"], Lines]:
        """Their numbers, and the lines with only the events scored."""
        config = self.config
        line, column = locate_events(
            self.for_events, self.vocabulary, config.events, split, *config.event_rule.values()
        )
        numbers = np.unique(line).astype(np.int64)
        lines = self.corpus_lines.take(numbers)
        seen = np.flatnonzero(lines.symbols != self.left_out)
        is_event = np.zeros_like(lines.scored)
        is_event[seen[np.searchsorted(seen, lines.starts[np.searchsorted(numbers, line)]) + column]] = True
        return numbers, lines._replace(scored=is_event)


def sample_rows(lines: Lines, scored: int) -> Int[np.ndarray, " rows"]:
    """Evenly spaced lines, with about this many positions that are scored."""
    rows = np.unique(lines.line[lines.scored])
    wanted = min(-(-len(rows) * scored // int(lines.scored.sum())), len(rows))
    return rows[np.arange(wanted) * len(rows) // wanted]
