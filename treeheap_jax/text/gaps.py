"""Converts between tokens and the text that users type and read: gaps, prompts and tokens' names."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from ..data.events import HIDDEN
from .source import clean
from .tokenizer import SPACE, UNKNOWN_TEXT, AnyTokenizer, Tokenizer, WordTokenizer
from .verbatim import VerbatimTokenizer

# Han, kana and their punctuation, and the scripts of South-East Asia and Tibet, put no spaces between words.
UNSPACED = re.compile(
    "[\u0e00-\u109f\u1780-\u17ff\u2e80-\u312f\u3190-\u9fff\uf900-\ufaff\uff00-\uff9f\U00020000-\U000323af]"
)

_GAP = re.compile(r"[_＿]{3,}|＿+|\[mask\]|<mask>", re.IGNORECASE)
_CLOSING_MARK = re.compile(r"[.,;:!?](?!\S)")


def count_gaps(text: str) -> int:
    return len(_GAP.findall(text))


def with_gap(tokenizer: AnyTokenizer, ids: list[int], hidden: int) -> str:
    """Returns a line's text with `____` in place of the token at index `hidden`."""
    pieces = [tokenizer.pieces[i] for i in ids]
    if isinstance(tokenizer, WordTokenizer):
        return " ".join([*pieces[:hidden], "____", *pieces[hidden + 1 :]])
    if isinstance(tokenizer, VerbatimTokenizer):
        before, after = tokenizer.decode(ids[:hidden]), len(tokenizer.decode(ids[: hidden + 1]))
        space = " " * (tokenizer.joins_spaces and pieces[hidden].startswith(SPACE))
        return f"{before}{space}____{tokenizer.decode(ids)[after:]}".strip()
    gap = SPACE * pieces[hidden].startswith(SPACE) + "____" + SPACE * pieces[hidden].endswith(SPACE)
    text = tokenizer.processor.decode_pieces([*pieces[:hidden], gap, *pieces[hidden + 1 :]])
    return text.replace(SPACE, " ").strip()


class Prompt(NamedTuple):
    text: str  # It keeps one space at its end, if it was typed with any.
    ids: list[int]
    banned_next: Int[np.ndarray, " banned"]  # The ids that would extend a word that the space has finished.


class GapEncoder:
    """Gives typed text the ids that training would have seen. `ranks` order the ids by frequency."""

    def __init__(self, tokenizer: AnyTokenizer, ranks: Int[np.ndarray, " pieces"]) -> None:
        self._tokenizer = tokenizer
        self._space_ends_words = isinstance(tokenizer, Tokenizer) and tokenizer.space_ends_words
        self._rank_of = dict(zip(tokenizer.pieces, ranks.tolist(), strict=True))
        self._within_words = np.flatnonzero([not piece.startswith(SPACE) for piece in tokenizer.pieces])
        words = [piece for piece in tokenizer.pieces if len(piece) > 1 and UNSPACED.search(piece)]
        # Its training text was cut into words, though their script has no spaces.
        self._segmented = 2 * sum(SPACE in word for word in words) > len(words)

    def encode(self, text: str, filled: tuple[int, str] | None = None) -> list[int]:
        """Returns the line's ids, with `HIDDEN` for each gap. `filled` is a gap's number and its text."""
        parts = _GAP.split(clean(text))
        if isinstance(self._tokenizer, Tokenizer) and len(parts) > 1:
            parts = self._without_padding(parts)
        if filled:
            gap, word = filled
            parts[gap : gap + 2] = [parts[gap] + word + parts[gap + 1]]
        ids = self._tokenizer.encode_around_gaps(parts)
        if not self._tokenizer.decode([i for i in ids if i != HIDDEN]).replace(UNKNOWN_TEXT, "").strip():
            return [i for i in ids if i == HIDDEN]  # Of unknown words, only the spaces are known.
        return ids

    def encode_prompt(self, text: str) -> Prompt:
        """Encodes the start of a line. A space at its end finishes its last word."""
        tokenizer, line, nothing = self._tokenizer, clean(text), np.zeros(0, int)
        if not (line and text[-1].isspace()):
            return Prompt(line, tokenizer.encode(line), nothing)
        if self._space_ends_words:  # The space is then a part of the prompt's last token.
            return Prompt(f"{line} ", tokenizer.encode_around_gaps([f"{line} ", ""])[:-1], nothing)
        if isinstance(tokenizer, VerbatimTokenizer) and not tokenizer.joins_spaces:  # The space is a token.
            return Prompt(f"{line} ", tokenizer.encode(f"{line} "), nothing)
        banned = nothing if isinstance(tokenizer, WordTokenizer) else self._within_words
        return Prompt(f"{line} ", tokenizer.encode(line), banned)

    def _without_padding(self, parts: list[str]) -> list[str]:
        """Keeps one space beside a gap where the text would have one, and none that only sets it off."""
        bare = [part.strip() for part in parts]
        joined = "".join(bare)
        has_no_spaces = not self._segmented and UNSPACED.search(joined) and " " not in joined
        tidy = []
        for part, text in zip(parts, bare, strict=True):
            unspaced = [not self._segmented and UNSPACED.match(end) for end in (text[:1], text[-1:])]
            before = part[:1].isspace() and not (has_no_spaces or unspaced[0] or self._clings(text))
            after = part[-1:].isspace() and not (has_no_spaces or unspaced[1])
            tidy.append(" " * before + text + " " * (after and bool(text)))
        return tidy

    def _clings(self, text: str) -> bool:
        """Returns whether it starts with a mark that training mostly has without a space before it."""
        if self._space_ends_words or not _CLOSING_MARK.match(text):
            return False
        never = len(self._rank_of)
        return self._rank_of.get(text[0], never) < self._rank_of.get(SPACE + text[0], never)


def token_names(pieces: Sequence[str], tokenizer: AnyTokenizer) -> list[str]:
    """Returns a distinct name for each piece: `▁the` is `the`, and the part `ing` of a word is `##ing`.

    Where two want one name, as `▁.` and `.` do, the earlier gets it and the other is marked.
    """
    if isinstance(tokenizer, WordTokenizer) or not tokenizer.joins_spaces:
        return list(pieces)
    names: dict[str, None] = {}
    for piece in pieces:
        if SPACE in piece:
            word = piece.strip(SPACE)
            name = word if word and word not in names else piece
        else:
            is_part = piece.isalnum() and not UNSPACED.search(piece)
            name = f"##{piece}" if is_part else piece
        while name in names:
            name = f"##{name}"
        names[name] = None
    return list(names)
