"""Finds where a tokenizer meets text that it lacks, also if it leaves that text out of its lines."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from .tokenizer import UNKNOWN_MARK, AnyTokenizer, Tokenizer


class AllTokens(NamedTuple):
    """A batch of lines, end to end. Each character or literal `<unk>` that is left out is a token here."""

    ids: Int[np.ndarray, " tokens"]
    lines: Int[np.ndarray, " tokens"]
    unknown: Bool[np.ndarray, " tokens"]
    left_out: Bool[np.ndarray, " tokens"]
    weights: Int[np.ndarray, " tokens"]  # 1, or the number of unknown characters that the token stands for.


def all_tokens(tokenizer: AnyTokenizer, texts: Sequence[str]) -> AllTokens:
    """Returns the tokens of `encode_lines`, with those that it leaves out put back in their places."""
    keeping = tokenizer.keeping_unknown()
    ids, lengths, unknown, lost = keeping.encode_lines(texts)
    lines = np.repeat(np.arange(len(texts)), lengths)
    tokens = AllTokens(ids, lines, unknown, np.zeros_like(unknown), np.ones(len(ids), int))
    if not isinstance(keeping, Tokenizer):
        return tokens
    with_unknown = [texts[line] for line in np.unique(lines[unknown])]
    tokens.weights[unknown] = [size for text in with_unknown for size in keeping.unknown_lengths(text)]
    starts = np.cumsum(lengths) - lengths
    marks = [
        starts[line] + min(place, lengths[line])
        for line in np.flatnonzero(lost.marks).tolist()
        for place in np.cumsum(
            [len(keeping.encode(part.strip())) for part in UNKNOWN_MARK.split(texts[line])[:-1]]
        )
    ]
    added: tuple[Any, ...] = keeping.unknown_id, np.repeat(np.arange(len(texts)), lost.marks), True, True, 1
    tokens = AllTokens(*(np.insert(old, marks, new) for old, new in zip(tokens, added, strict=True)))
    if with_unknown and tokenizer.encode_lines(with_unknown).lost.tokens.any():
        one_each = tokens._replace(left_out=tokens.unknown, weights=np.ones_like(tokens.weights))
        return AllTokens(*(np.repeat(field, tokens.weights) for field in one_each))
    return tokens


def count_unknown(tokenizer: AnyTokenizer, text: str) -> int:
    """Counts the tokens of a text that stand for words or characters that the tokenizer lacks."""
    return int(all_tokens(tokenizer, [text]).unknown.sum())
