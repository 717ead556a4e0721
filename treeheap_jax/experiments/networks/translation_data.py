"""The text of a `translation` run: its vocabulary, its training pairs, and its held-out ones."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from ...data.corpus import HELDOUT, UNSEALED, Vocabulary, rank_tokens
from ...errors import InputError
from ...sentence.batches import CorpusLines
from ...sentence.lines import END_MARK
from ...text import Tokenized
from ...text.gaps import UNSPACED
from ...text.pairs import PairSource
from ...text.tokenizer import SPACE, Tokenizer
from ...translation.audits import WordEdges
from ...translation.pairs import Pairs, require_short_enough
from ...trees import Tree
from ..results import RunContext
from .translation_config import TranslationConfig


class TextPair(NamedTuple):
    line: int  # In its file.
    source: str
    references: tuple[str, ...]

    @property
    def reference(self) -> str:
        """The first reference, which is the target whose NLL is scored."""
        return self.references[0]


class HeldOutPairs(NamedTuple):
    pairs: Pairs
    numbers: Int[np.ndarray, " pairs"]  # In the corpus.
    texts: list[TextPair]

    @property
    def pair_of_tokens(self) -> Int[np.ndarray, " scored"]:
        return self.numbers[self.pairs.target.line[self.pairs.target.scored]]

    def sample(self, pairs: int) -> "HeldOutPairs":
        """At most this many, evenly spaced."""
        wanted = min(pairs, len(self.numbers))
        rows = np.arange(wanted) * len(self.numbers) // wanted
        return HeldOutPairs(self.pairs.take(rows), self.numbers[rows], [self.texts[row] for row in rows])


@dataclasses.dataclass(frozen=True, eq=False)
class TranslationData:
    """In the corpus, pair n is the lines 2n and 2n + 1."""

    config: TranslationConfig
    text: Tokenized
    vocabulary: Vocabulary

    @classmethod
    def prepare(cls, config: TranslationConfig, text: Tokenized) -> "TranslationData":
        require_short_enough(text.corpus.lengths)
        pieces = text.corpus.pieces
        return cls(config, text, rank_tokens(text.corpus, 1, 1)._replace(targets=pieces, contexts=pieces))

    @property
    def symbols(self) -> int:
        return self.text.corpus.pieces + 1

    @property
    def unknown(self) -> int:
        return int(self.vocabulary.ranks[self.text.tokenizer.unknown_id])

    @property
    def corpus_lines(self) -> CorpusLines:
        return CorpusLines(self.text.corpus, self.vocabulary.ranks)

    @property
    def training(self) -> Int[np.ndarray, " pairs"]:
        return self._pairs_of(UNSEALED)

    @property
    def training_tokens(self) -> int:
        """Of the targets."""
        return int(self.text.corpus.lengths[2 * self.training + 1].sum())

    def target_counts(self) -> Int[np.ndarray, " symbols"]:
        """How often each symbol stands in training's targets."""
        counts = np.zeros(self.text.corpus.pieces, np.int64)
        for chunk in self.text.corpus.chunks(UNSEALED):
            counts += np.bincount(chunk.tokens[chunk.lines % 2 == 1], minlength=len(counts))
        return np.append(counts[self.vocabulary.ids], len(self.training))

    def writable(self, counts: Int[np.ndarray, " symbols"]) -> Bool[np.ndarray, " symbols"]:
        """SentencePiece's unknown token has no text, whereas a literal `<unk>` is a word."""
        has_text = np.append(self.vocabulary.ids != self.text.tokenizer.left_out, True)
        return (counts > 0) & has_text

    @property
    def word_edges(self) -> WordEdges:
        """A piece of a script without spaces counts as a word, and a word that ends in `@@` as a piece."""
        tokenizer = self.text.tokenizer
        pieces = [*(tokenizer.pieces[i] for i in self.vocabulary.ids), END_MARK]
        if not isinstance(tokenizer, Tokenizer):
            ends = np.array([not piece.endswith("@@") for piece in pieces])
            return WordEdges(np.zeros_like(ends), ends)
        is_word = np.array([bool(UNSPACED.search(piece)) for piece in pieces])
        starts, ends = (np.array([one[at] == SPACE for one in pieces]) for at in (0, -1))
        return WordEdges(is_word | starts, is_word | ends)

    def basis(self, **facts: int | str) -> RunContext:
        no_tree = Tree(np.zeros(self.vocabulary.contexts, np.int32), 0)
        facts |= {"training_pairs": len(self.training), "training_tokens": self.training_tokens}
        return RunContext(self.config, self.text.tokenizer, self.vocabulary, no_tree, self.text.facts | facts)

    def held_out(self, name: str) -> HeldOutPairs:
        """Its texts are read again, since tokens have lost what was unknown or cut."""
        split = HELDOUT if name == "dev" else self.text.corpus.sealed
        numbers = self._pairs_of(split)
        if not len(numbers):
            raise InputError(f"Too little text: there are no {name} pairs. Add text.")
        sources = self.config.splits.sources(self.config.source)
        setting = f"{name}_corpus" if f"{name}_corpus" in sources else "corpus"
        source, corpus = sources[setting], self.text.corpus
        assert isinstance(source, PairSource)
        first, end = (
            np.array([*corpus.file_starts, len(corpus.lengths)])[list(sources).index(setting) :][:2] // 2
        )
        wanted, texts, number = set(numbers.tolist()), [], -1
        for number, pair in enumerate(source.pairs(Counter()), int(first)):
            if number in wanted:
                texts.append(TextPair(pair.source.number, pair.source.text, pair.references))
        if number + 1 != end:
            raise InputError(f"`{setting}` has changed since it was tokenised. Run again.")
        return HeldOutPairs(Pairs.of(self.corpus_lines, numbers), numbers, texts)

    def _pairs_of(self, split: Sequence[int]) -> Int[np.ndarray, " pairs"]:
        return self.text.corpus.lines_of(split)[::2] // 2
