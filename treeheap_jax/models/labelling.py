"""A classifier on strings. This module imports Flax, so it is loaded only for one."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..errors import InputError
from ..sentence.lines import Lines, require_short_enough
from ..sentence.trained import SYMBOLS_AT_ONCE
from ..text.labelled import word_ends
from ..text.pairs import canonical
from ..text.source import batches
from ..text.tokenizer import AnyTokenizer
from .stored import StoredModel


def classify(stored: StoredModel, tokenizer: AnyTokenizer, texts: Sequence[str]) -> Iterator[Any]:
    """Yields each text's likeliest label with its probability, or a list of those for its words."""
    model, tokenizer, ranks = stored.model, tokenizer.keeping_unknown(), np.argsort(stored.token_ids)
    per_row, classes = model.module.per_row, model.module.classes
    for batch in batches(map(canonical, texts)):
        ids, lengths, *_ = tokenizer.encode_lines(batch).cut(
            stored.settings["max_tokens"] if per_row else None
        )
        if not lengths.all():
            raise InputError("A text without tokens has no label. Leave blank ones out.")
        require_short_enough(lengths, "Cut it.")
        lines, words = Lines.of(ranks[ids], lengths, len(ranks)), [text.split() for text in batch]
        if per_row:
            lines = lines.with_scored(lines.starts + lengths)
        else:
            lines = lines.with_scored(
                np.repeat(lines.starts, [*map(len, words)]) + word_ends(tokenizer, batch) - 1
            )
        log_q = np.concatenate([model.log_posteriors(part) for part in lines.in_parts(SYMBOLS_AT_ONCE)])
        guesses = ({"label": classes[row.argmax()], "probability": float(np.exp(row.max()))} for row in log_q)
        for text in words:
            yield next(guesses) if per_row else [{"word": word} | next(guesses) for word in text]
