"""Training and applying a SentencePiece model, and opening a stored tokenizer of either kind."""

import io
import random
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path

import numpy as np
import sentencepiece
from jaxtyping import Bool

from ..errors import InputError
from .encoded import Encoded
from .lines import require_file
from .words import WordTokenizer, is_word_list

_SAMPLE_LINES = 200_000
_SAMPLE_CHARACTERS = 1_000  # At four bytes each, still under the 4,192 bytes at which training skips a line.
_STAND_IN = "\ue000"  # A private-use character, which no piece joins with what follows it.


def train_tokenizer(texts: Iterable[str], pieces: int) -> bytes:
    """A BPE model of at most `pieces` pieces, from a fixed sample of the texts."""
    draw = random.Random(0)
    sample: list[str] = []
    for seen, text in enumerate(whole[:_SAMPLE_CHARACTERS] for whole in texts):
        if seen < _SAMPLE_LINES:
            sample.append(text)
        elif (slot := draw.randrange(seen + 1)) < _SAMPLE_LINES:
            sample[slot] = text
    model = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(sample),
            model_writer=model,
            model_type="bpe",
            vocab_size=pieces,
            hard_vocab_limit=False,
            num_threads=1,  # The model's bytes depend on it.
            minloglevel=2,
        )
    except (RuntimeError, ValueError) as error:
        raise InputError(
            f"No tokenizer of {pieces} pieces fits this corpus ({str(error).rpartition('] ')[2].strip()}). "
            "Raise `pieces`, or give a model with `tokenizer`."
        ) from None
    return model.getvalue()


class Tokenizer:
    """A SentencePiece model, and which of its ids count as tokens."""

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

    def encode(self, text: str) -> list[int]:
        """The ids of a text, without control and unknown ids."""
        return [i for i in self.processor.encode(text) if self.ordinary[i]]

    def encode_lines(self, texts: Sequence[str]) -> Encoded:
        encoded = self.processor.encode(list(texts))
        ids = np.fromiter(chain.from_iterable(encoded), np.int32)
        ordinary = self.ordinary[ids]
        line = np.repeat(np.arange(len(texts)), [len(row) for row in encoded])[ordinary]
        lengths = np.bincount(line, minlength=len(texts))
        return Encoded(ids[ordinary], lengths, np.zeros(len(line), bool), dropped=int((~ordinary).sum()))

    def encode_around_gap(self, before: str, after: str) -> tuple[list[int], list[int]]:
        """The ids on either side of a hidden token."""
        left = self.encode(before)
        # Encoded alone, "." would start a word, which it does not do after a gap.
        right = self.encode(_STAND_IN + after)[len(self.encode(_STAND_IN)) :]
        # Unknown words leave only their spaces.
        return (left, right) if self.processor.decode(left + right).strip() else ([], [])


AnyTokenizer = Tokenizer | WordTokenizer


def load_tokenizer(model: bytes, name: object = "The tokenizer") -> AnyTokenizer:
    """From the contents of a run's tokenizer.model, or of any SentencePiece model."""
    return WordTokenizer(model, name) if is_word_list(model) else Tokenizer(model, name)


def read_tokenizer(path: Path) -> AnyTokenizer:
    if not path.exists():
        raise InputError(f"{path} does not exist. `tokenizer` is words, or a file.")
    require_file(path)
    return load_tokenizer(path.read_bytes(), path)
