"""Trains a SentencePiece BPE model on a corpus's training lines."""

import io
import random
from collections.abc import Iterable, Iterator
from typing import Any

import sentencepiece

from ..errors import InputError
from .tokenizer import SPACE, UNKNOWN_TEXT, normalise, without_marks

_SAMPLE_LINES = 200_000
_SAMPLE_CHARACTERS = 1_000  # At four bytes each, still under the 4,192 bytes at which training skips a line.
_RESERVED = "\u2585"  # SentencePiece skips a training line that holds this character.
_SPECIAL_PIECES = 4  # The space, and the three ids that are no text.
_VERBATIM: dict[str, Any] = {"character_coverage": 1.0, "normalization_rule_name": "identity"}


def train_tokenizer(texts: Iterable[str], pieces: int) -> bytes:
    """Returns a model of at most `pieces` pieces, among which is every character of the texts.

    The merges are learned from a fixed sample of the texts.
    """
    characters: set[str] = set()

    def noting_characters() -> Iterator[str]:
        for text in texts:
            characters.update(plain := normalise(without_marks(text)))
            yield plain.replace(_RESERVED, " ")

    sample = _sample(noting_characters())
    characters -= {" ", SPACE}
    if pieces < (least := len(characters) + _SPECIAL_PIECES):
        raise InputError(
            f"No tokenizer of {pieces} pieces fits this corpus, which has {len(characters):,} distinct "
            f"characters. Raise `pieces` to at least {least:,}, or give a model with `tokenizer`."
        )
    ordinary = characters - {_RESERVED}
    return _train(
        sample + sorted(ordinary.difference(*sample)),
        pieces,
        # SentencePiece adds up coverage in float32, so in a large sample even 1.0 drops rare characters.
        required_chars="".join(sorted(ordinary)),
        user_defined_symbols=sorted(characters - ordinary),
        unk_surface=UNKNOWN_TEXT,
        **_VERBATIM,
    )


def train_lossy_tokenizer(texts: Iterable[str], pieces: int, for_pairs: bool) -> bytes:
    """Returns the model that releases up to 0.2.0 trained, which their saved training needs to resume.

    It lacks the characters outside its sample. Unless it is for pairs, it also lacks the rarest 0.05%.
    """
    sample = _sample(map(without_marks, texts))
    return _train(sample, pieces, **(_VERBATIM if for_pairs else {}))


def _sample(texts: Iterable[str]) -> list[str]:
    draw = random.Random(0)
    sample: list[str] = []
    for seen, text in enumerate(whole[:_SAMPLE_CHARACTERS] for whole in texts):
        if seen < _SAMPLE_LINES:
            sample.append(text)
        elif (slot := draw.randrange(seen + 1)) < _SAMPLE_LINES:
            sample[slot] = text
    return sample


def _train(sample: list[str], pieces: int, **options: Any) -> bytes:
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
            **options,
        )
    except (RuntimeError, ValueError) as error:
        raise InputError(
            f"No tokenizer of {pieces} pieces fits this corpus ({str(error).rpartition('] ')[2].strip()}). "
            "Raise `pieces`, or give a model with `tokenizer`."
        ) from None
    return model.getvalue()
