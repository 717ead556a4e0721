"""The tokenizer for text that is already split into words by white space."""

import json
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain

import numpy as np

from ..data.events import HIDDEN
from ..errors import InputError, require_format
from .encoded import Encoded, Lost

NAME = "words"
UNKNOWN = "<unk>"

_FORMAT = 1
_START = b'{"tokenizer": "words"'


def is_word_list(model: bytes) -> bool:
    return model.startswith(_START)


def list_words(texts: Iterable[str]) -> bytes:
    """The model of a `WordTokenizer`: every word of the texts, most frequent first."""
    times = Counter(chain.from_iterable(map(str.split, texts)))
    words = sorted(times, key=lambda word: (-times[word], word))
    return json.dumps({"tokenizer": NAME, "format": _FORMAT, "words": words}, ensure_ascii=False).encode()


class WordTokenizer:
    """A word that it lacks keeps its place as `<unk>`. A literal `<unk>` is a word like any other."""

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
        nothing = Lost(*np.zeros((3, len(lines)), int))
        return Encoded(np.where(ids < 0, self.unknown_id, ids), lengths, ids < 0, nothing)

    def encode_around_gaps(self, parts: Sequence[str]) -> list[int]:
        return [i for part in parts for i in (HIDDEN, *self.encode(part))][1:]

    def decode(self, ids: Sequence[int]) -> str:
        return " ".join(self.pieces[i] for i in ids)

    def _id(self, word: str, missing: int) -> int:
        """A word that is not listed as it is written may be listed with its accents composed."""
        found = self._ids.get(word)
        return self._ids.get(unicodedata.normalize("NFC", word), missing) if found is None else found
