"""Reads a file that gives tokens their labels, such as parts of speech, for comparing with a tree."""

import re
from collections import Counter, defaultdict
from pathlib import Path

from ..data.corpus import Vocabulary
from ..errors import InputError
from ..text.labelled import LabelledSource
from ..text.tokenizer import AnyTokenizer, WordTokenizer
from .files import holds_pieces

_FORM = "`labels` is a .tsv or .csv file, with a token and its label in each row."


def read_labels(path: Path, encoding: str = "utf-8") -> dict[str, str]:
    """Returns each token's commonest label, or the first of several such. A header is left out."""
    if not path.is_file():
        raise InputError(f"{path} is not a file. {_FORM}")
    try:
        rows = list(LabelledSource(path, column=1, label=2, encoding=encoding).rows(Counter()))
    except InputError as error:  # Its advice on other settings is for a corpus.
        sentences = re.split(r"(?<=\.) ", str(error))
        kept = [text for at, text in enumerate(sentences) if not at or "`" not in text or "`encoding" in text]
        raise InputError(" ".join([*kept, _FORM])) from None
    first, *others = rows
    if first.text.lower() in ("token", "word") and all(row.label != first.label for row in others):
        rows = others
    labels = defaultdict[str, Counter[str]](Counter)
    for row in rows:
        labels[row.text][row.label] += 1
    return {token: times.most_common(1)[0][0] for token, times in labels.items()}


def labels_by_rank(labels: dict[str, str], vocabulary: Vocabulary, tokenizer: AnyTokenizer) -> dict[int, str]:
    """Returns the labels of the contexts that have one. A word labels only the token that is all of it."""
    contexts = [tokenizer.pieces[i] for i in vocabulary.ids[: vocabulary.contexts]]
    frequencies = dict(zip(contexts, vocabulary.frequencies.tolist(), strict=False))
    if not (isinstance(tokenizer, WordTokenizer) or holds_pieces(labels.keys(), frequencies)):
        encoded = ((tokenizer.encode_word(word), label) for word, label in labels.items())
        whole = {tokenizer.pieces[ids[0]]: label for ids, label in encoded if len(ids) == 1}
        # Punctuation mostly follows a word without a space.
        labels = {word: label for word, label in labels.items() if not any(map(str.isalnum, word))} | whole
    if not (found := {rank: labels[piece] for rank, piece in enumerate(contexts) if piece in labels}):
        raise InputError(f"No row of `labels` names one of this corpus's {len(contexts):,} contexts. {_FORM}")
    return found
