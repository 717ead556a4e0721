"""Plain names for a tokenizer's pieces, so that the vector of a word is found under that word."""

from collections.abc import Sequence

from .gaps import UNSPACED
from .tokenizer import SPACE, AnyTokenizer, Tokenizer


def token_names(pieces: Sequence[str], tokenizer: AnyTokenizer) -> list[str]:
    """A distinct name for each piece: `▁the` is `the`, and the part `ing` of a word is `##ing`.

    Where two want one name, as `▁.` and `.` do, the earlier gets it and the other is marked.
    """
    if not (isinstance(tokenizer, Tokenizer) and tokenizer.joins_spaces):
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
