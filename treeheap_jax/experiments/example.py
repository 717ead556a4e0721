"""Picks a gap of a dev line that went well, and follows it from the root of a tree to its leaves."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from ..evaluation.measures import Scores
from ..text.gaps import UNSPACED
from ..text.tokenizer import SPACE
from .results import RunContext

SHORT_LINES = range(6, 15)  # In tokens. With its two end marks, such a line has at most 16 leaves.

_CANDIDATES = 4
_SHOWN_TOKENS = 16


@dataclass(frozen=True)
class ExampleCandidate:
    """One of the likeliest tokens for the gap, or the hidden one, when the tree is read down to a depth."""

    line: int  # In its file, from 0.
    chosen_from: int  # The number of gaps of which this one went best.
    depth: int  # At 0, the root, only the tokens' frequencies are known.
    rank: int  # The likeliest has 1.
    token: str
    probability: float
    is_hidden: bool


@dataclass(frozen=True)
class ExampleToken:
    place: int  # In the line, from 0.
    token: str
    is_hidden: bool
    path: str | None  # From the root to its leaf, with 0 for left.
    read_to: int | None  # The deepest depth at which the model reads the node that holds it.
    alike: str | None = None  # In a context tree, the commonest other tokens of its leaf.
    sizes: str | None = None  # In a context tree, how many tokens each node on its path holds, from the root.


class Example(NamedTuple):
    candidates: Sequence[ExampleCandidate] = ()
    tokens: Sequence[ExampleToken] = ()  # The whole line, or of a long one the part around the gap.


def token_names(basis: RunContext) -> list[str]:
    """Returns the text of each token, by rank."""
    return [basis.tokenizer.pieces[i] for i in basis.vocabulary.ids]


def preferred(*wishes: Bool[np.ndarray, " items"]) -> Int[np.ndarray, " some"]:
    """Returns the items that meet every wish. A wish that would leave none is passed over."""
    kept = np.ones(len(wishes[0]), bool)
    for wish in wishes:
        if (kept & wish).any():
            kept &= wish
    return np.flatnonzero(kept)


def best_gap(
    names: Sequence[str],
    gold: Int[np.ndarray, " gaps"],
    line_tokens: Int[np.ndarray, " gaps"],
    log_prior: Float[np.ndarray, " targets"],
    scores: Scores,
    *more_wishes: Bool[np.ndarray, " gaps"],
) -> tuple[int, int]:
    """Returns the gap to show, and how many gaps it was chosen from: those of a word in a short line.

    Among the gaps that the model gets right, it has the highest ratio of probability to frequency.
    """
    is_letters = np.array([name.strip(SPACE).isalpha() for name in names])
    starts_word = np.array([name.startswith(SPACE) or bool(UNSPACED.match(name)) for name in names])
    wishes = np.isin(line_tokens, SHORT_LINES), is_letters[gold], starts_word[gold], *more_wishes
    right = preferred(*wishes, np.asarray(scores.rank) == 1)
    gains = (-np.asarray(scores.nll) - log_prior[gold]).round(3)  # Rounding errors shall break no tie.
    return int(right[gains[right].argmax()]), len(preferred(*wishes))


def candidates_by_depth(
    names: Sequence[str],
    log_posteriors: Mapping[int, Float[np.ndarray, " targets"]],
    gold: int,
    line: int,
    chosen_from: int,
) -> list[ExampleCandidate]:
    """Lists the likeliest tokens and the hidden one at each depth. Ties go to the more frequent token."""
    return [
        ExampleCandidate(
            line, chosen_from, depth, rank, names[token], float(np.exp(log_q[token])), token == gold
        )
        for depth, log_q in log_posteriors.items()
        for rank, token in enumerate(np.argsort(-log_q, kind="stable").tolist(), 1)
        if rank <= _CANDIDATES or token == gold
    ]


def places_around(gap: int, length: int) -> range:
    """Returns the places of a line that are shown: all, or in a long line those around the gap."""
    first = max(min(gap - _SHOWN_TOKENS // 2, length - _SHOWN_TOKENS), 0)
    return range(first, min(first + _SHOWN_TOKENS, length))
