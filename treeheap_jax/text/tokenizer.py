"""Training and applying a SentencePiece model."""

import io
import random
from collections.abc import Iterable

import numpy as np
import sentencepiece
from jaxtyping import Bool

from ..data.corpus import UNSEALED
from ..errors import InputError

_SAMPLE_LINES = 200_000
_SAMPLE_CHARACTERS = 1_000  # At four bytes each, still under the 4,192 bytes at which training skips a line.


def train_tokenizer(texts: Iterable[str], pieces: int) -> bytes:
    """A BPE model of at most `pieces` pieces, from a fixed sample that holds no dev or sealed line."""
    draw = random.Random(0)
    sample: list[str] = []
    allowed = (text[:_SAMPLE_CHARACTERS] for number, text in enumerate(texts) if number % 10 in UNSEALED)
    for seen, text in enumerate(allowed):
        if seen < _SAMPLE_LINES:
            sample.append(text)
        elif (slot := draw.randrange(seen + 1)) < _SAMPLE_LINES:
            sample[slot] = text
    if not sample:
        raise InputError("The corpus has no training lines. It needs many lines: try `split_sentences`.")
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
