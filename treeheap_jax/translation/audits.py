"""A translator's audits: how its NLL changes with another source, or with one level of the right one."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from ..sentence.lines import Lines
from .networks import TreeTranslator
from .pairs import Pairs
from .trained import TrainedTranslator


class WordEdges(NamedTuple):
    starts: Bool[np.ndarray, " symbols"]  # The symbol starts a word.
    ends: Bool[np.ndarray, " symbols"]


def reversed_words(lines: Lines, edges: WordEdges) -> Lines:
    """Reverses the order of each line's words. The pieces of a word keep their order."""
    starts = edges.starts[lines.symbols] | np.roll(edges.ends[lines.symbols], 1)
    order = np.lexsort((-np.cumsum(starts), ~lines.is_token, lines.line))
    return lines._replace(symbols=lines.symbols[order], scored=lines.scored[order])


def audit(translator: TrainedTranslator, pairs: Pairs, edges: WordEdges) -> Iterator[tuple[str, float]]:
    """Yields each audit's name and its NLL on the targets, `intact` first."""
    rows, module = np.arange(len(pairs.widths)), translator.module
    sources = {
        "intact": pairs.source,
        "shuffled_sources": pairs.source.take(np.roll(rows, len(rows) // 2)),
        "empty_sources": Lines.of(np.zeros(0, int), np.zeros_like(rows), module.symbols - 1),
        "reversed_order": reversed_words(pairs.source, edges),
    }
    for name, source in sources.items():
        yield name, translator.mean_nll(pairs._replace(source=source))
    if not isinstance(module, TreeTranslator) or module.upper_levels == "none":
        return
    root = np.ceil(np.log2(pairs.source.lengths)).astype(int)  # Its level.
    depths = {f"depth_{depth}_only": np.maximum(root - depth, 0) for depth in range(1, root.max())}
    for name, level in ({"root_only": root} | depths | {"leaves_only": np.zeros_like(root)}).items():
        yield name, translator.mean_nll(pairs, translator.states(pairs, level))
