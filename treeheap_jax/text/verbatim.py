"""The tokenizers that get text as it is, with its line breaks: characters, bytes and Hugging Face's."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

import numpy as np

from ..data.events import HIDDEN
from ..errors import InputError, require_format
from .encoded import SPACE, UNKNOWN, UNKNOWN_TEXT, Encoded

CHARS, BYTES = "chars", "bytes"

_FORMAT = 1
_UNSEEN = re.compile(f"[\\s\0-\x1f\x7f-\x9f\xad\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufeff{SPACE}]")
_WORD = "a"  # After it, a token is encoded and decoded as it would be in the middle of a text.

BYTES_MODEL = json.dumps({"tokenizer": BYTES, "format": _FORMAT}).encode()


class VerbatimTokenizer:
    """A subclass gives `encode` and `decode`. Its pieces are distinct, and hold no white space."""

    model: bytes
    pieces: list[str]
    unknown_id: int
    left_out: int | None = None
    joins_spaces = False  # A token may hold the space before its word.

    def encode(self, text: str) -> list[int]:
        raise NotImplementedError

    def decode(self, ids: Sequence[int]) -> str:
        raise NotImplementedError

    def keeping_unknown(self) -> "VerbatimTokenizer":
        return self

    def encode_lines(self, texts: Sequence[str]) -> Encoded:
        lines = [self.encode(text) for text in texts]
        ids, lengths = np.fromiter(chain.from_iterable(lines), np.int32), np.array([*map(len, lines)], int)
        unknown = ids == self.unknown_id
        return Encoded(ids, lengths, unknown, Counter(unknown_characters=int(unknown.sum())))

    def encode_after(self, before: str, text: str) -> list[int]:
        """Returns the ids that a text has after another. If a token would span both, it is encoded alone."""
        earlier, both = self.encode(before), self.encode(before + text)
        return both[len(earlier) :] if both[: len(earlier)] == earlier else self.encode(text)

    def encode_around_gaps(self, parts: Sequence[str]) -> list[int]:
        """Returns the ids of a line that has a gap between each two parts, with `HIDDEN` for each gap."""
        first, *others = [part.rstrip(" ") if self.joins_spaces else part for part in parts[:-1]] + [
            parts[-1]
        ]
        return self.encode(first) + [i for part in others for i in (HIDDEN, *self.encode_after(_WORD, part))]

    def encode_word(self, word: str) -> list[int]:
        """Returns a word's ids as it stands after another, without any piece that is only a space."""
        return [i for i in self.encode_after(_WORD, f" {word}") if self.pieces[i] != SPACE]


def list_characters(texts: Iterable[str]) -> bytes:
    """Returns the model of a `CharacterTokenizer`: every character of the texts."""
    characters = "".join(sorted(set(chain.from_iterable(texts))))
    return json.dumps({"tokenizer": CHARS, "format": _FORMAT, "characters": characters}).encode()


class CharacterTokenizer(VerbatimTokenizer):
    """Gives each Unicode code point a token. One that training lacks becomes `<unk>`."""

    def __init__(self, model: bytes, name: object = "The tokenizer") -> None:
        characters = _stored(model, name, "characters")
        self.model, self.pieces, self.unknown_id = (
            model,
            [*map(_visible, characters), UNKNOWN],
            len(characters),
        )
        self._texts, self._ids = characters + UNKNOWN_TEXT, {text: i for i, text in enumerate(characters)}

    def encode(self, text: str) -> list[int]:
        return [self._ids.get(character, self.unknown_id) for character in text]

    def decode(self, ids: Sequence[int]) -> str:
        return "".join(self._texts[i] for i in ids)


class ByteTokenizer(VerbatimTokenizer):
    """Gives each byte of UTF-8 a token. No text is unknown, so `<unk>` stands only for a gap."""

    def __init__(self, model: bytes, name: object = "The tokenizer") -> None:
        _stored(model, name, "tokenizer")
        names = [_visible(chr(byte)) if byte < 128 else f"<0x{byte:02X}>" for byte in range(256)]
        self.model, self.pieces, self.unknown_id = model, [*names, UNKNOWN], len(names)

    def encode(self, text: str) -> list[int]:
        return list(text.encode())

    def decode(self, ids: Sequence[int]) -> str:
        return bytes(min(i, 0xFF) for i in ids).decode(errors="replace")  # UTF-8 never holds 0xFF.


class HuggingFaceTokenizer(VerbatimTokenizer):
    """Applies a tokenizer.json, without the special tokens, the padding and the cut that it would add."""

    joins_spaces = True

    def __init__(self, model: bytes, name: object = "The tokenizer") -> None:
        import tokenizers

        try:
            text = model.decode("utf-8-sig")
            self._library = tokenizers.Tokenizer.from_str(text).compile()
        except ValueError as error:
            raise InputError(
                f"{name} is not a Hugging Face tokenizer.json ({error}). Give that file."
            ) from None
        ids, definition = self._library.get_vocab(), json.loads(text)["model"]
        self.model, self._name, self._size = model, name, max(ids.values(), default=-1) + 1
        unknown = ids.get(definition.get("unk_token"), definition.get("unk_id"))
        self.unknown_id = self._size if unknown is None else unknown  # One is added if it has none.
        self.pieces = self._names()

    def encode(self, text: str) -> list[int]:
        try:
            return self._library.encode(text, add_special_tokens=False, padding=None, truncation=None).ids
        except ValueError as error:
            raise InputError(
                f"{self._name} cannot encode {text[:40]!r}: {error}. Give it an unk_token."
            ) from None

    def decode(self, ids: Sequence[int]) -> str:
        return self._library.decode([i for i in ids if i < self._size], skip_special_tokens=False)

    def _names(self) -> list[str]:
        """Names each token by the text that it adds, as in `▁the`. A part of a character keeps its entry."""
        word, names = (
            [i for i in [self._library.token_to_id(_WORD)] if i is not None] or [0],
            dict[str, None](),
        )
        start = len(self.decode(word))
        for i in range(max(self._size, self.unknown_id + 1)):
            entry, text = self._library.id_to_token(i) or UNKNOWN, self.decode([*word, i])[start:]
            is_whole = text and UNKNOWN_TEXT not in text and i != self.unknown_id
            name = _visible(text if is_whole else entry)
            names[f"{name}#{i}" if name in names else name] = None
        return list(names)


def _visible(text: str) -> str:
    """Returns a piece's name: `▁` stands for a space, and a code for a character that cannot be seen."""

    def shown(character: str) -> str:
        if character == " " or not _UNSEEN.match(character):
            return character.replace(" ", SPACE)
        return f"<0x{ord(character):02X}>" if character.isascii() else f"<U+{ord(character):04X}>"

    return "".join(map(shown, text))


def _stored(model: bytes, name: object, key: str) -> Any:
    try:
        stored = json.loads(model)
        version, value = stored["format"], stored[key]
    except (ValueError, KeyError):
        raise InputError(f"{name} is damaged. Give a run's tokenizer.model.") from None
    require_format(version, _FORMAT, name)
    return value
