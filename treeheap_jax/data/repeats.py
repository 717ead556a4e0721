"""Finds the held-out lines whose tokens also occur in text that a model has seen, and counts them."""

import hashlib

import numpy as np
from jaxtyping import Integer, UInt8

from .corpus import HELDOUT, IN_SEALED, NEW, OWN_SEALED, REPEATED, SEALED, UNSEALED, Corpus


def find_repeats(
    tokens: Integer[np.ndarray, " tokens"],
    lengths: Integer[np.ndarray, " lines"],
    parts: Integer[np.ndarray, " lines"],
    sides: int,
) -> UInt8[np.ndarray, " lines"]:
    """Returns `Corpus.repeats`. Where lines come in pairs, a pair is known by its source alone.

    A sealed line also counts as repeated if it is a dev line, because settings are chosen on those.
    """
    tokens, ends = np.asarray(tokens), np.cumsum(lengths, dtype=np.int64)
    digests = bytearray()
    for start, end in zip((ends - lengths)[::sides], ends[::sides], strict=True):
        digests += hashlib.blake2b(tokens[start:end].tobytes(), digest_size=8).digest()
    hashes = np.frombuffer(digests, np.uint64).repeat(sides)

    def occurs(split: tuple[int, ...], among: tuple[int, ...]) -> np.ndarray:
        return np.isin(parts, split) & np.isin(hashes, hashes[np.isin(parts, among)])

    repeated = occurs(HELDOUT, UNSEALED) | occurs(SEALED + OWN_SEALED, UNSEALED + HELDOUT)
    return np.select([repeated, occurs(HELDOUT, SEALED)], [REPEATED, IN_SEALED], NEW).astype(np.uint8)


def count_repeats(corpus: Corpus) -> dict[str, int | float]:
    """Returns how many dev and sealed lines there are, how many are repeated, and how many are left out."""
    facts: dict[str, int | float] = {}
    whole = corpus.with_repeats()
    for name, split in (("dev", HELDOUT), ("sealed", corpus.sealed)):
        lines = whole.lines_of(split)
        facts[f"{name}_lines"] = len(lines)
        facts[f"{name}_lines_in_training"] = int(corpus.is_repeated(lines).sum())
        facts[f"{name}_lines_left_out"] = len(lines) - len(corpus.lines_of(split))
    return facts | {"heldout_in_training": facts["dev_lines_in_training"] / facts["dev_lines"]}
