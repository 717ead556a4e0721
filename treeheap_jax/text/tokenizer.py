"""Opens any tokenizer, and defines the two that normalise white space: SentencePiece, and words."""

import codecs
import copy
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import accumulate, chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import sentencepiece
from jaxtyping import Bool, Int

from ..data.events import HIDDEN
from ..errors import InputError, require_format
from .encoded import SPACE, UNKNOWN, UNKNOWN_TEXT, Encoded
from .lines import require_file
from .verbatim import BYTES, CHARS, ByteTokenizer, CharacterTokenizer, HuggingFaceTokenizer, VerbatimTokenizer

WORDS = "words"
NAMED_TOKENIZERS = WORDS, CHARS, BYTES  # Any other value of the setting is a file.

_FORMAT = 1
_STAND_IN = "\U0010fffd"  # The last private-use character, which no piece holds.
_STAND_IN_BYTES = "\n".join(f"<0x{byte:02X}>" for byte in _STAND_IN.encode())  # Under byte fallback.
_UNKNOWN_MARK = re.compile("<unk>", re.IGNORECASE)


def normalise(text: str) -> str:
    """Composes accents (NFC), and makes each run of white space one space. No other character changes."""
    return unicodedata.normalize("NFC", " ".join(text.split()))


class Tokenizer:
    """Applies a SentencePiece model, and knows which of its ids count as tokens.

    In a model that `train_tokenizer` made, unknown characters keep their place as the unknown id.
    Any other model leaves them out, as the publications do.
    """

    def __init__(self, model: bytes, name: object = "The tokenizer") -> None:
        self.model = model
        self.processor = sentencepiece.SentencePieceProcessor()
        try:
            self.processor.load_from_serialized_proto(model)
        except (RuntimeError, ValueError):
            raise InputError(
                f"{name} is not a SentencePiece model. Give its .model file, or a tokenizer.json."
            ) from None
        ids = range(self.processor.get_piece_size())
        self.pieces: list[str] = [self.processor.id_to_piece(i) for i in ids]
        self.ordinary: Bool[np.ndarray, " pieces"] = np.array(
            [not (self.processor.is_control(i) or self.processor.is_unknown(i)) for i in ids]
        )
        self.unknown_id: int = self.processor.unk_id()
        self._is_lossless = self.processor.decode([self.unknown_id]) == UNKNOWN_TEXT
        # The id that has no place in a line, unless it is kept.
        self.left_out: int | None = None if self._is_lossless else self.unknown_id
        self.keeps_unknown = self._is_lossless
        self.space_ends_words = sum(piece.endswith(SPACE) for piece in self.pieces) > sum(
            piece.startswith(SPACE) for piece in self.pieces
        )
        self.joins_spaces = any(SPACE in piece and piece.strip(SPACE) for piece in self.pieces)

    def keeping_unknown(self) -> "Tokenizer":
        """Returns a copy in whose lines unknown characters keep their place, as the unknown id."""
        other = copy.copy(self)
        other.keeps_unknown = True
        return other

    def encode(self, text: str) -> list[int]:
        return self._kept(self.processor.encode(self._plain(text)))

    def encode_lines(self, texts: Sequence[str]) -> Encoded:
        encoded = self.processor.encode([self._plain(text) for text in texts])
        ids = np.fromiter(chain.from_iterable(encoded), np.int32)
        lines, unknown = np.repeat(np.arange(len(texts)), [len(row) for row in encoded]), ~self.ordinary[ids]
        kept = ~unknown | self.keeps_unknown
        lost = Counter(
            unknown_tokens=int((~kept).sum()),
            unknown_characters=sum(sum(self.unknown_lengths(texts[at])) for at in np.unique(lines[unknown])),
            unk_marks=len(_UNKNOWN_MARK.findall("\n".join(texts))),
        )
        return Encoded(ids[kept], np.bincount(lines[kept], minlength=len(texts)), unknown[kept], lost)

    def unknown_lengths(self, text: str) -> list[int]:
        """Counts the characters behind each unknown id of a text. SentencePiece gives one id to a run."""
        plain = self._plain(text)
        pieces = zip(self.processor.encode(plain), self.processor.encode(plain, out_type=str), strict=True)
        return [len(piece.replace(SPACE, "")) for i, piece in pieces if not self.ordinary[i]]

    def encode_around_gaps(self, parts: Sequence[str]) -> list[int]:
        """Returns the ids of a line that has a gap between each two parts, with `HIDDEN` for each gap.

        The line is encoded whole, with a stand-in for each gap, so its other tokens are those of training.
        """
        line = _STAND_IN.join(part.replace(_STAND_IN, " ") for part in parts)
        pieces = "\n".join(self.processor.encode(self._plain(line), out_type=str))
        pieces = pieces.replace(_STAND_IN_BYTES, _STAND_IN).replace(_STAND_IN, f"\n{_STAND_IN}\n")
        found = list(filter(None, pieces.split("\n")))
        if self.joins_spaces:  # The space beside a gap is then a part of the hidden token.
            beside = ["", *found] if self.space_ends_words else [*found[1:], ""]
            found = [
                piece
                for piece, other in zip(found, beside, strict=False)
                if (piece, other) != (SPACE, _STAND_IN)
            ]
        return self._kept(
            HIDDEN if piece == _STAND_IN else self.processor.piece_to_id(piece) for piece in found
        )

    def encode_word(self, word: str) -> list[int]:
        """Returns a word's ids as it stands between two others, without any piece that is only a space."""
        ids = self.encode_around_gaps(["", f" {word} ", ""])
        return [i for i in ids if i != HIDDEN and self.pieces[i] != SPACE]

    def decode(self, ids: Sequence[int]) -> str:
        return self.processor.decode(list(ids))

    def _kept(self, ids: Iterable[int]) -> list[int]:
        return [i for i in ids if self.keeps_unknown or i != self.unknown_id]

    def _plain(self, text: str) -> str:
        """Returns the text that SentencePiece gets."""
        return normalise(without_marks(text)) if self._is_lossless else without_marks(text)


def without_marks(text: str) -> str:
    """Returns the text without any literal `<unk>`, which is no text that could be cut into pieces."""
    if "<" not in text or len(parts := _UNKNOWN_MARK.split(text)) == 1:
        return text
    return " ".join(filter(None, map(str.strip, parts)))


def list_words(texts: Iterable[str]) -> bytes:
    """Returns the model of a `WordTokenizer`: every word of the texts, most frequent first."""
    times = Counter(chain.from_iterable(map(str.split, texts)))
    words = sorted(times, key=lambda word: (-times[word], word))
    return json.dumps({"tokenizer": WORDS, "format": _FORMAT, "words": words}, ensure_ascii=False).encode()


class WordTokenizer:
    """Splits at white space. A word that it lacks becomes `<unk>`, which is a word like any other."""

    def __init__(self, model: bytes, name: object = "The tokenizer") -> None:
        self.model = model
        try:
            stored = json.loads(model)
            version, words = stored["format"], stored["words"]
        except (ValueError, KeyError):
            raise InputError(f"{name} is a damaged list of words. Give a run's tokenizer.model.") from None
        require_format(version, _FORMAT, name)
        self._ids = {word: i for i, word in enumerate(words)}
        self.pieces: list[str] = words if UNKNOWN in self._ids else [*words, UNKNOWN]
        self.unknown_id = self._ids.get(UNKNOWN, len(words))
        self.left_out: int | None = None

    def keeping_unknown(self) -> "WordTokenizer":
        return self

    def encode(self, text: str) -> list[int]:
        return [self._id(word, self.unknown_id) for word in text.split()]

    def encode_lines(self, texts: Sequence[str]) -> Encoded:
        lines = [text.split() for text in texts]
        ids = np.fromiter((self._id(word, -1) for line in lines for word in line), np.int32)
        lengths = np.array([len(line) for line in lines])
        return Encoded(np.where(ids < 0, self.unknown_id, ids), lengths, ids < 0, Counter())

    def encode_around_gaps(self, parts: Sequence[str]) -> list[int]:
        return [i for part in parts for i in (HIDDEN, *self.encode(part))][1:]

    def decode(self, ids: Sequence[int]) -> str:
        return " ".join(self.pieces[i] for i in ids)

    def _id(self, word: str, missing: int) -> int:
        """Looks a word up as it is written, and then with its accents composed."""
        found = self._ids.get(word)
        return self._ids.get(unicodedata.normalize("NFC", word), missing) if found is None else found


AnyTokenizer = Tokenizer | WordTokenizer | VerbatimTokenizer


def load_tokenizer(model: bytes, name: object = "The tokenizer") -> AnyTokenizer:
    """Opens the contents of a run's tokenizer.model, a SentencePiece model or a tokenizer.json."""
    named: dict[str, Any] = {WORDS: WordTokenizer, CHARS: CharacterTokenizer, BYTES: ByteTokenizer}
    for kind, tokenizer in named.items():
        if model.startswith(f'{{"tokenizer": "{kind}"'.encode()):
            return tokenizer(model, name)
    is_json = model.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{")
    return HuggingFaceTokenizer(model, name) if is_json else Tokenizer(model, name)


def read_tokenizer(path: Path) -> AnyTokenizer:
    if not path.exists():
        raise InputError(f"{path} does not exist. `tokenizer` is words, chars, bytes or a file.")
    require_file(path)
    return load_tokenizer(path.read_bytes(), path)


class AllTokens(NamedTuple):
    """Holds a batch of lines end to end, with a token for each character or `<unk>` that is left out."""

    ids: Int[np.ndarray, " tokens"]
    lines: Int[np.ndarray, " tokens"]
    unknown: Bool[np.ndarray, " tokens"]
    left_out: Bool[np.ndarray, " tokens"]
    weights: Int[np.ndarray, " tokens"]  # 1, or the number of unknown characters that the token stands for.


def all_tokens(tokenizer: AnyTokenizer, texts: Sequence[str]) -> AllTokens:
    """Returns the tokens of `encode_lines`, with those that it leaves out put back in their places."""
    keeping = tokenizer.keeping_unknown()
    ids, lengths, unknown, _ = keeping.encode_lines(texts)
    lines = np.repeat(np.arange(len(texts)), lengths)
    tokens = AllTokens(ids, lines, unknown, np.zeros_like(unknown), np.ones(len(ids), int))
    if not isinstance(tokenizer, Tokenizer):
        return tokens
    sizes = (tokenizer.unknown_lengths(texts[line]) for line in np.unique(lines[unknown]))
    tokens.weights[unknown] = list(chain.from_iterable(sizes))
    starts, before_marks = np.cumsum(lengths) - lengths, [_UNKNOWN_MARK.split(text)[:-1] for text in texts]
    marks = [
        starts[line] + min(place, lengths[line])
        for line, parts in enumerate(before_marks)
        for place in accumulate(len(keeping.encode(part.strip())) for part in parts)
    ]
    marked_lines = np.repeat(np.arange(len(texts)), [len(parts) for parts in before_marks])
    added: tuple[Any, ...] = tokenizer.unknown_id, marked_lines, True, True, 1
    tokens = AllTokens(*(np.insert(old, marks, new) for old, new in zip(tokens, added, strict=True)))
    if not tokenizer.keeps_unknown:
        one_each = tokens._replace(left_out=tokens.unknown, weights=np.ones_like(tokens.weights))
        return AllTokens(*(np.repeat(field, tokens.weights) for field in one_each))
    return tokens


def count_unknown(tokenizer: AnyTokenizer, text: str) -> int:
    """Counts the tokens of a text that stand for words or characters that the tokenizer lacks."""
    return int(all_tokens(tokenizer, [text]).unknown.sum())
