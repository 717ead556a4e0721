"""Adds up the NLL of documents by stretches of positions, so that little is kept of a long text."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from ..storage.digests import arrays_sha256, json_sha256
from . import paired
from .event_scores import SplitScores

BLOCK = 1_024  # Tokens. Intervals resample such blocks where there are few documents.
FEW_DOCUMENTS = 10  # Fewer than so many.
TASK = "next tokens of documents"

_FIRST_RANGE = 16


def cost_in_bits(nats: Any, unknown_bytes: Any) -> Any:
    """Returns what a text costs: the NLL of its scored tokens, and each other byte as it stands."""
    return nats / math.log(2) + 8 * unknown_bytes


def range_of(positions: Int[np.ndarray, " tokens"]) -> Int[np.ndarray, " tokens"]:
    """Returns the first position of each one's range, among 1 to 16, 17 to 32, 33 to 64, and so on."""
    return np.where(positions > _FIRST_RANGE, 2 ** np.frexp(positions - 1)[1].astype(np.int64) // 2, 0) + 1


def unit_of(
    documents: Int[np.ndarray, " events"], positions: Int[np.ndarray, " events"]
) -> tuple[Int[np.ndarray, " events"], str]:
    """Returns the number of what an interval resamples for each of these ordered events, and its name."""
    if len(np.unique(documents)) >= FEW_DOCUMENTS or positions.max() <= BLOCK:
        return documents, "document"
    is_new = (np.diff(documents) != 0) | (np.diff((positions - 1) // BLOCK) != 0)
    return np.append(0, np.cumsum(is_new)), "block"


class Stretches(NamedTuple):
    """One model's scores of a text, in its order. A stretch lies within one block and one range."""

    document: Int[np.ndarray, " stretches"]
    position: Int[np.ndarray, " stretches"]  # Where it starts, from 1.
    tokens: Int[np.ndarray, " stretches"]  # Those that are scored.
    nll: Float[np.ndarray, " stretches"]  # Their mean.

    @property
    def units(self) -> tuple[Int[np.ndarray, " stretches"], str]:
        return unit_of(self.document, self.position)

    def interval(
        self, values: Float[np.ndarray, " stretches"], seed: int, resamples: int, kept: Any = slice(None)
    ) -> paired.Bounds:
        """Returns the mean of a value over the tokens of all or the `kept` stretches, with a 95% interval."""
        weights = self.tokens[kept].astype(float)
        return paired.by_line(jax.random.key(seed), values[kept], weights, self.units[0][kept], resamples)

    def bits(self, sizes: Int[np.ndarray, "documents 2"]) -> Float[np.ndarray, " documents"]:
        """Returns what each document costs. `sizes` has its bytes, and those that no scored token spells."""
        nats = np.bincount(self.document, self.tokens * self.nll, len(sizes))
        return cost_in_bits(nats, sizes[:, 1])

    def events(self, defined_by: Mapping[str, Any], repeated: Bool[np.ndarray, " documents"]) -> SplitScores:
        """Packs the stretches as events, which pair up between runs whatever their contexts."""
        (units, unit), about = self.units, {"task": TASK, **defined_by}
        places = arrays_sha256({"document": self.document, "position": self.position, "tokens": self.tokens})
        sha256 = json_sha256([TASK, about["scored_text_sha256"], about["tokenizer_sha256"], places])
        weight, nll = self.tokens.astype(np.float32), self.nll[None].astype(np.float32)
        return SplitScores(
            units.astype(np.int32), weight, nll, sha256, about, unit=unit, repeated=repeated[self.document]
        )


def note_on_blocks(stretches: Stretches, text: str) -> list[str]:
    """Returns the note that a text's intervals go by blocks, if they do."""
    return [
        f"{text} has fewer than {FEW_DOCUMENTS} documents, so its intervals resample blocks of {BLOCK:,} "
        "tokens. They say nothing of how another document would differ."
    ] * (stretches.units[1] == "block")


def by_byte(
    bits: Float[np.ndarray, "models documents"],
    sizes: Int[np.ndarray, "documents 2"],
    numbers: Int[np.ndarray, " scored"],
    repeated: Bool[np.ndarray, " documents"],
    text_sha256: str,
) -> SplitScores:
    """Packs the bits per byte of the documents with these numbers. They pair up whatever the tokenizer."""
    about, weight = {"task": "bytes of documents", "scored_text_sha256": text_sha256}, sizes[numbers, 0]
    values, sha256 = (
        (bits[:, numbers] / weight).astype(np.float32),
        json_sha256([about, numbers.tolist(), weight.tolist()]),
    )
    lines, weights = numbers.astype(np.int32), weight.astype(np.float32)
    return SplitScores(lines, weights, values, sha256, about, unit="document", repeated=repeated[numbers])


class StretchSums:
    """Collects `Stretches` from a stream of scored tokens."""

    def __init__(self) -> None:
        self._sums: dict[tuple[int, int], list[float]] = defaultdict(lambda: [0, 0])

    def add(
        self, document: int, positions: Int[np.ndarray, " tokens"], nll: Float[np.ndarray, " tokens"]
    ) -> None:
        starts = np.maximum(range_of(positions), (positions - 1) // BLOCK * BLOCK + 1)
        for start in np.unique(starts).tolist():
            sums, inside = self._sums[document, start], starts == start
            sums[0] += int(inside.sum())
            sums[1] += float(nll[inside].sum(dtype=np.float64))

    def stretches(self) -> Stretches:
        places = np.array([*self._sums], np.int64).reshape(-1, 2)
        tokens, nll = np.array([*self._sums.values()], float).reshape(-1, 2).T
        return Stretches(places[:, 0], places[:, 1], tokens.astype(np.int64), nll / tokens)
