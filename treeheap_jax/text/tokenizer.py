"""Applying a SentencePiece model, and opening a stored tokenizer of either kind."""

import copy
import re
import unicodedata
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import numpy as np
import sentencepiece
from jaxtyping import Bool

from ..data.events import HIDDEN
from ..errors import InputError
from .archives import require_file
from .encoded import Encoded, Lost
from .words import WordTokenizer, is_word_list

SPACE = "\u2581"  # In a piece.
UNKNOWN_TEXT = "\ufffd"  # What the unknown id decodes to, in a model that `train_tokenizer` made.

_STAND_IN = "\U0010fffd"  # The last private-use character, which no piece holds.
_STAND_IN_BYTES = "\n".join(f"<0x{byte:02X}>" for byte in _STAND_IN.encode())  # Under byte fallback.
UNKNOWN_MARK = re.compile("<unk>", re.IGNORECASE)


def normalise(text: str) -> str:
    """Composes accents (NFC), and makes each run of white space one space. No other character changes."""
    return unicodedata.normalize("NFC", " ".join(text.split()))


class Tokenizer:
    """A SentencePiece model, and which of its ids count as tokens.

    In a model that `train_tokenizer` made, unknown characters keep their place as the unknown id.
    Any other model leaves them out, as the publications do.
    """

    def __init__(self, model: bytes, name: object = "The tokenizer") -> None:
        self.model = model
        self.processor = sentencepiece.SentencePieceProcessor()
        try:
            self.processor.load_from_serialized_proto(model)
        except (RuntimeError, ValueError):
            raise InputError(f"{name} is not a SentencePiece model. Give its .model file.") from None
        ids = range(self.processor.get_piece_size())
        self.pieces: list[str] = [self.processor.id_to_piece(i) for i in ids]
        self.ordinary: Bool[np.ndarray, " pieces"] = np.array(
            [not (self.processor.is_control(i) or self.processor.is_unknown(i)) for i in ids]
        )
        self.unknown_id: int = self.processor.unk_id()
        self._is_lossless = self.processor.decode([self.unknown_id]) == UNKNOWN_TEXT
        # The id that has no place in a line, unless it is kept.
        self.left_out: int | None = None if self._is_lossless else self.unknown_id
        self._kept = self.ordinary.copy()
        self._kept[self.unknown_id] = self._is_lossless
        self.space_ends_words = sum(piece.endswith(SPACE) for piece in self.pieces) > sum(
            piece.startswith(SPACE) for piece in self.pieces
        )
        self.joins_spaces = any(SPACE in piece and piece.strip(SPACE) for piece in self.pieces)

    def keeping_unknown(self) -> "Tokenizer":
        """A copy in whose lines unknown characters keep their place, as the unknown id."""
        other = copy.copy(self)
        other._kept = self.ordinary | (np.arange(len(self.pieces)) == self.unknown_id)
        return other

    def encode(self, text: str) -> list[int]:
        """The ids of a text, without control ids and the id that is left out."""
        return [i for i in self.processor.encode(self._plain(text)[0]) if self._kept[i]]

    def encode_lines(self, texts: Sequence[str]) -> Encoded:
        plain, marks = zip(*map(self._plain, texts), strict=True)
        encoded = self.processor.encode(list(plain))
        ids = np.fromiter(chain.from_iterable(encoded), np.int32)
        kept, line = self._kept[ids], np.repeat(np.arange(len(texts)), [len(row) for row in encoded])
        lengths, dropped = (np.bincount(line[own], minlength=len(texts)) for own in (kept, ~kept))
        characters = np.zeros_like(dropped)
        for at in np.unique(line[~self.ordinary[ids]]):
            characters[at] = sum(self.unknown_lengths(texts[at]))
        lost = Lost(dropped, characters, np.array(marks))
        return Encoded(ids[kept], lengths, ~self.ordinary[ids[kept]], lost)

    def unknown_lengths(self, text: str) -> list[int]:
        """Counts the characters behind each unknown id of a text. SentencePiece gives one id to a run."""
        plain, _ = self._plain(text)
        pieces = zip(self.processor.encode(plain), self.processor.encode(plain, out_type=str), strict=True)
        return [len(piece.replace(SPACE, "")) for i, piece in pieces if not self.ordinary[i]]

    def encode_around_gaps(self, parts: Sequence[str]) -> list[int]:
        """The ids of a line that has a gap between each two parts, with `HIDDEN` for each gap.

        The line is encoded whole, with a stand-in for each gap, so its other tokens are those of training.
        """
        line = _STAND_IN.join(part.replace(_STAND_IN, " ") for part in parts)
        pieces = "\n".join(self.processor.encode(self._plain(line)[0], out_type=str))
        pieces = pieces.replace(_STAND_IN_BYTES, _STAND_IN).replace(_STAND_IN, f"\n{_STAND_IN}\n")
        found = list(filter(None, pieces.split("\n")))
        if self.joins_spaces:  # The space beside a gap is then a part of the hidden token.
            beside = ["", *found] if self.space_ends_words else [*found[1:], ""]
            found = [
                own for own, other in zip(found, beside, strict=False) if (own, other) != (SPACE, _STAND_IN)
            ]
        ids = [HIDDEN if piece == _STAND_IN else self.processor.piece_to_id(piece) for piece in found]
        return [i for i in ids if i == HIDDEN or self._kept[i]]

    def encode_word(self, word: str) -> list[int]:
        """A word's ids as it stands between two others, without a space that is a piece of its own."""
        ids = self.encode_around_gaps(["", f" {word} ", ""])
        return [i for i in ids if i != HIDDEN and self.pieces[i] != SPACE]

    def decode(self, ids: Sequence[int]) -> str:
        return self.processor.decode(list(ids))

    def _plain(self, text: str) -> tuple[str, int]:
        """Returns the text that SentencePiece gets, and how many literal `<unk>` it has lost."""
        text, marks = without_marks(text)
        return normalise(text) if self._is_lossless else text, marks


def without_marks(text: str) -> tuple[str, int]:
    """The text without any literal `<unk>`, and how many it had."""
    if "<" not in text or len(parts := UNKNOWN_MARK.split(text)) == 1:
        return text, 0
    return " ".join(filter(None, map(str.strip, parts))), len(parts) - 1


AnyTokenizer = Tokenizer | WordTokenizer


def load_tokenizer(model: bytes, name: object = "The tokenizer") -> AnyTokenizer:
    """From the contents of a run's tokenizer.model, or of any SentencePiece model."""
    return WordTokenizer(model, name) if is_word_list(model) else Tokenizer(model, name)


def read_tokenizer(path: Path) -> AnyTokenizer:
    if not path.exists():
        raise InputError(f"{path} does not exist. `tokenizer` is words, or a file.")
    require_file(path)
    return load_tokenizer(path.read_bytes(), path)
