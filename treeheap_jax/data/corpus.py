"""Holds a tokenised corpus and its splits, ranks its tokens, and finds its repeated lines."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int, Integer, UInt8

from ..errors import InputError

# A split is a set of parts. A line's part is its number mod 10, unless the corpus says otherwise.
HELDOUT = (0,)  # Also called dev.
_DEV_LEFT_OUT, _SEALED_LEFT_OUT = 11, 12  # The repeated lines of parts 0 and 5, where they are not scored.
SEALED = (5, _SEALED_LEFT_OUT)  # To train on. `Corpus.sealed` is what may be scored.
UNSEALED = (1, 2, 3, 4, 6, 7, 8, 9)  # All that tokenizers, vocabularies and context trees may see.
TRAINING = UNSEALED + SEALED
OWN_SEALED = (10,)  # Sealed lines from files of their own, which no experiment trains on.

# A held-out line is new, or repeats a training line, or is a dev line that only the sealed tenth repeats.
NEW, REPEATED, IN_SEALED = range(3)

_CHUNK_LINES, _CHUNK_TOKENS = 16_384, 1 << 21


class Chunk(NamedTuple):
    """Holds whole lines, laid end to end."""

    tokens: Int[np.ndarray, " tokens"]
    lines: Int[np.ndarray, " tokens"]  # The number of the line that each token stands in.
    unknown: Bool[np.ndarray, " tokens"]  # Whether it stands for text that the tokenizer lacks.

    def take(self, kept: Bool[np.ndarray, " tokens"]) -> "Chunk":
        return Chunk(*(field[kept] for field in self))

    def known_ranks(self, vocabulary: "Vocabulary") -> Int[np.ndarray, " tokens"]:
        """Returns the tokens' ranks. An unknown token's is past the last, so it is not counted or scored."""
        return np.where(self.unknown, len(vocabulary.ids), vocabulary.ranks[self.tokens])


def columns(lines: Int[np.ndarray, " tokens"]) -> Int[np.ndarray, " tokens"]:
    """Returns each token's place in its line, given the lines' numbers in rising order."""
    return np.arange(len(lines)) - np.searchsorted(lines, lines)


@dataclass(frozen=True)
class Corpus:
    """Holds all lines' token ids end to end, each line's length, and the number of possible ids.

    In a corpus of documents each "line" is a whole document, in which the id `pieces` is the end mark.
    """

    tokens: Integer[np.ndarray, " tokens"]
    lengths: Integer[np.ndarray, " lines"]
    pieces: int
    parts: Integer[np.ndarray, " lines"] | None = None
    # Where the words stand that training lacks, in rising order.
    unknown: Int[np.ndarray, " unknown"] = field(default_factory=lambda: np.zeros(0, np.int64))
    file_starts: tuple[int, ...] = (0,)  # The first line of the corpus, and of its own dev and sealed files.
    repeats: Integer[np.ndarray, " lines"] | None = None  # `NEW`, `REPEATED` or `IN_SEALED`.
    scores_repeats: bool = True  # Otherwise repeated lines belong to no held-out split, but for users' files.
    trains_on_sealed: bool = False  # The sealed tenth is then training text, which dev lines can repeat.
    sizes: Int[np.ndarray, "documents 2"] | None = None  # Each one's bytes, and those that are unknown.
    without: int | None = None  # These two are set by `narrowed`.
    max_tokens: int | None = None

    @property
    def has_own_splits(self) -> bool:
        return len(self.file_starts) > 1

    @property
    def sealed(self) -> tuple[int, ...]:
        """Returns the split that holds the sealed lines to score."""
        return OWN_SEALED if self.has_own_splits else SEALED[:1]

    def is_repeated(self, lines: Integer[np.ndarray, " some"]) -> Bool[np.ndarray, " some"]:
        """Returns whether each held-out line also occurs in training or, if it is sealed, in dev."""
        if self.repeats is None:
            return np.zeros(len(lines), bool)
        return self.repeats[lines] != NEW if self.trains_on_sealed else self.repeats[lines] == REPEATED

    def lines_of(self, split: Sequence[int]) -> Int[np.ndarray, " some"]:
        return np.flatnonzero(np.isin(self._parts(np.arange(len(self.lengths))), split))

    def _parts(self, lines: np.ndarray) -> np.ndarray:
        parts = lines % 10 if self.parts is None else self.parts[lines]
        if self.scores_repeats:
            return parts
        first_added_line = self.file_starts[1] if self.has_own_splits else len(self.lengths)
        left_out = self.is_repeated(lines) & (lines < first_added_line)
        return np.where(left_out, np.where(np.isin(parts, SEALED), _SEALED_LEFT_OUT, _DEV_LEFT_OUT), parts)

    def line_in_source(self, lines: Integer[np.ndarray, " some"]) -> Int[np.ndarray, " some"]:
        """Returns line numbers that start again from 0 in the dev files and in the sealed files."""
        starts = np.array(self.file_starts)
        return (lines - starts[np.searchsorted(starts, lines, "right") - 1]).astype(np.int32)

    @classmethod
    def from_lines(cls, lines: Sequence[Sequence[int]], pieces: int) -> "Corpus":
        tokens = np.array([token for line in lines for token in line], np.int32)
        if tokens.size and not 0 <= tokens.min() <= tokens.max() < pieces:
            raise InputError(f"Token ids must lie in 0..{pieces - 1}.")
        return cls(tokens, np.array([len(line) for line in lines], np.int32), pieces)

    def narrowed(self, without: int | None, max_tokens: int | None = None) -> "Corpus":
        """Returns a view whose `chunks` hold the same lines without one token id, and then cut.

        Nothing is copied, so its `tokens` and `lengths` are still those of the whole lines.
        """
        return replace(self, without=without, max_tokens=max_tokens)

    def in_passages(self) -> "Corpus":
        """Returns a view of documents for counting: its lines are of bounded length, and lack end marks."""
        cuts = -(-self.lengths // _CHUNK_TOKENS)
        document = np.repeat(np.arange(len(cuts)), cuts)
        lengths = np.minimum(self.lengths[document] - columns(document) * _CHUNK_TOKENS, _CHUNK_TOKENS)
        return Corpus(
            self.tokens, lengths, self.pieces, self._parts(document), self.unknown, without=self.pieces
        )

    def chunks(self, split: Sequence[int], share: tuple[int, int] = (0, 1)) -> Iterator[Chunk]:
        """Yields the lines of a split in corpus order, a bounded number of lines and tokens at a time.

        `share` = (i, n) keeps the i-th of n disjoint parts, for work spread over hosts.
        """
        first = start = 0
        while first < len(self.lengths):
            lengths = self.lengths[first : first + _CHUNK_LINES].astype(np.int64)
            lengths = lengths[: max(int(np.searchsorted(np.cumsum(lengths), _CHUNK_TOKENS, "right")), 1)]
            numbers = np.arange(first, first + len(lengths), dtype=np.int32)
            chosen = np.isin(self._parts(numbers), split) & (numbers // 10 % share[1] == share[0])
            end, kept = start + int(lengths.sum()), np.repeat(chosen, lengths)
            unknown = np.zeros(end - start, bool)
            unknown[self.unknown[slice(*np.searchsorted(self.unknown, [start, end]))] - start] = True
            tokens = np.asarray(self.tokens[start:end])[kept]
            chunk = Chunk(tokens, np.repeat(numbers[chosen], lengths[chosen]), unknown[kept])
            if self.without is not None:
                chunk = chunk.take(chunk.tokens != self.without)
            yield chunk if self.max_tokens is None else chunk.take(columns(chunk.lines) < self.max_tokens)
            first, start = first + len(lengths), end


class Vocabulary(NamedTuple):
    """Ranks the tokens by frequency. A target or a context is named by its rank."""

    ids: Int[np.ndarray, " pieces"]  # The token id at each rank.
    frequencies: Int[np.ndarray, " pieces"]  # By rank.
    targets: int
    contexts: int

    @property
    def ranks(self) -> Int[np.ndarray, " pieces"]:
        """Returns the rank of each token id."""
        return np.argsort(self.ids).astype(np.int32)

    @property
    def whole(self) -> "Vocabulary":
        """Returns the same ranks, with every token as a target and as a context."""
        return self._replace(targets=len(self.ids), contexts=len(self.ids))


def count_tokens(corpus: Corpus) -> Int[np.ndarray, " pieces"]:
    """Counts how often each id occurs outside the dev and sealed lines."""
    frequencies = np.zeros(corpus.pieces, np.int64)
    for chunk in corpus.chunks(UNSEALED):
        frequencies += np.bincount(chunk.tokens, minlength=corpus.pieces)
    return frequencies


def rank_tokens(corpus: Corpus, targets: int, contexts: int) -> Vocabulary:
    """Ranks tokens by frequency outside the dev and sealed lines, with ties by id."""
    frequencies = count_tokens(corpus)
    seen = np.count_nonzero(frequencies)
    if seen < max(targets, contexts):
        raise InputError(
            f"Too little text: the training lines hold {seen:,} distinct tokens, and the vocabulary needs "
            f"{max(targets, contexts):,}. Add text, or lower `target_vocab` and `context_vocab`."
        )
    ids = np.argsort(-frequencies, kind="stable")
    return Vocabulary(ids, frequencies[ids], targets, contexts)


def find_repeats(
    tokens: Integer[np.ndarray, " tokens"],
    lengths: Integer[np.ndarray, " lines"],
    parts: Integer[np.ndarray, " lines"],
    sides: int,
) -> UInt8[np.ndarray, " lines"]:
    """Returns `Corpus.repeats`. Where lines come in pairs, a pair is known by its source alone.

    A sealed line also counts as repeated if it is a dev line, because settings are chosen on those.
    """
    tokens, ends = np.asarray(tokens), np.cumsum(lengths, dtype=np.int64)
    digests = bytearray()
    for start, end in zip((ends - lengths)[::sides], ends[::sides], strict=True):
        digests += hashlib.blake2b(np.ascontiguousarray(tokens[start:end]).data, digest_size=8).digest()
    hashes = np.frombuffer(digests, np.uint64).repeat(sides)

    def occurs(split: tuple[int, ...], among: tuple[int, ...]) -> np.ndarray:
        return np.isin(parts, split) & np.isin(hashes, hashes[np.isin(parts, among)])

    repeated = occurs(HELDOUT, UNSEALED) | occurs(SEALED + OWN_SEALED, UNSEALED + HELDOUT)
    return np.select([repeated, occurs(HELDOUT, SEALED)], [REPEATED, IN_SEALED], NEW).astype(np.uint8)


def count_repeats(corpus: Corpus) -> dict[str, int | float]:
    """Returns how many dev and sealed lines there are, how many are repeated, and how many are left out."""
    facts: dict[str, int | float] = {}
    whole = replace(corpus, scores_repeats=True)
    for name, split in (("dev", HELDOUT), ("sealed", corpus.sealed)):
        lines = whole.lines_of(split)
        facts[f"{name}_lines"] = len(lines)
        facts[f"{name}_lines_in_training"] = int(corpus.is_repeated(lines).sum())
        facts[f"{name}_lines_left_out"] = len(lines) - len(corpus.lines_of(split))
    return facts | {"heldout_in_training": facts["dev_lines_in_training"] / facts["dev_lines"]}
