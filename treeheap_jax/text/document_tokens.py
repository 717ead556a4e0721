"""Tokenises a document as a stream, with its line breaks, and measures its text in bytes."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from .documents import PASSAGE_CHARACTERS, passages
from .source import batches, clean
from .tokenizer import AnyTokenizer
from .verbatim import VerbatimTokenizer

_LEAD = 64  # So many characters before a passage are encoded with it, so that its first token is right.


class Passage(NamedTuple):
    """Holds consecutive tokens of a document. The id after the tokenizer's last is the end mark."""

    ids: Int[np.ndarray, " tokens"]
    unknown: Bool[np.ndarray, " tokens"]
    bytes: int  # Of its text in UTF-8.
    unknown_bytes: int  # Those that unknown tokens stand for, or that the tokenizer leaves out.
    lost: Counter[str]  # As in `Encoded`.


def encode_document(
    tokenizer: AnyTokenizer, texts: Iterable[str], is_whole: bool = True
) -> Iterator[Passage]:
    """Yields the tokens of a document, whose `texts` are lines with their breaks, or passages of such.

    A tokenizer that has no token for a line break gets an end mark after each line, and after the last
    one too if the document `is_whole`.
    """
    if isinstance(tokenizer, VerbatimTokenizer):
        yield from _verbatim(tokenizer, texts)
        return
    end_mark, is_open = len(tokenizer.pieces), False
    for batch in batches(texts):
        cleaned = [clean(text) for text in batch]
        ids, lengths, unknown, lost = tokenizer.keeping_unknown().encode_lines(cleaned)
        ends = np.cumsum(lengths)[[text.endswith("\n") for text in batch]]
        missing = _unknown_bytes(tokenizer, cleaned, ids, unknown) if unknown.any() or lost.total() else 0
        size, is_open = sum(len(text.encode()) for text in batch), not batch[-1].endswith("\n")
        yield Passage(np.insert(ids, ends, end_mark), np.insert(unknown, ends, False), size, missing, lost)
    if is_open and is_whole:
        yield Passage(np.array([end_mark], np.int32), np.zeros(1, bool), 0, 0, Counter())


def decode_document(tokenizer: AnyTokenizer, ids: Sequence[int]) -> str:
    """Returns the text of these ids, with a line break for each end mark."""
    runs = ((is_mark, list(run)) for is_mark, run in groupby(ids, lambda i: i == len(tokenizer.pieces)))
    return "".join("\n" * len(run) if is_mark else tokenizer.decode(run) for is_mark, run in runs)


def _verbatim(tokenizer: VerbatimTokenizer, texts: Iterable[str]) -> Iterator[Passage]:
    before = ""
    for text in _joined(texts):
        ids = np.array(tokenizer.encode_after(before, text), np.int32)
        unknown, before = ids == tokenizer.unknown_id, text[-_LEAD:]
        missing = _unknown_bytes(tokenizer, [text], ids, unknown) if unknown.any() else 0
        yield Passage(
            ids, unknown, len(text.encode()), missing, Counter(unknown_characters=int(unknown.sum()))
        )


def _joined(texts: Iterable[str]) -> Iterator[str]:
    """Cuts the text anew at the ends of words, since a token may span a line break."""
    held = ""
    for text in texts:
        held += text
        if len(held) > PASSAGE_CHARACTERS:
            *finished, held = passages(held)
            yield from finished
    if held:
        yield held


def _unknown_bytes(tokenizer: AnyTokenizer, texts: list[str], ids: np.ndarray, unknown: np.ndarray) -> int:
    """Counts the bytes, white space aside, that the known tokens do not spell. Each unknown one has some."""
    given, known = "".join(texts), tokenizer.decode(ids[~unknown].tolist())
    all_bytes, known_bytes = (len("".join(text.split()).encode()) for text in (given, known))
    return max(all_bytes - known_bytes, int(unknown.sum()))
