"""A translator's audits: how its NLL changes with another source, or with one level of the right one."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Bool

from .networks import TreeTranslator
from .pairs import Pairs
from .trained import TrainedTranslator


def audit(
    translator: TrainedTranslator, pairs: Pairs, word_starts: Bool[np.ndarray, " source_symbols"]
) -> Iterator[tuple[str, float]]:
    """Yields each audit's name and its NLL on the targets, `intact` first."""
    (source, target), rows, module = pairs, np.arange(len(pairs.widths)), translator.module
    yield "intact", translator.mean_nll(pairs)
    yield "shuffled_sources", translator.mean_nll(Pairs(source.take(np.roll(rows, len(rows) // 2)), target))
    yield "empty_sources", translator.mean_nll(target)
    yield "reversed_order", translator.mean_nll(Pairs(source.reversed(word_starts), target))
    if not isinstance(module, TreeTranslator) or module.upper_levels == "none":
        return
    root = np.ceil(np.log2(source.lengths)).astype(int)  # Its level.
    depths = {f"depth_{depth}_only": np.maximum(root - depth, 0) for depth in range(1, root.max())}
    for name, level in ({"root_only": root} | depths | {"leaves_only": np.zeros_like(root)}).items():
        yield name, translator.mean_nll(pairs, translator.states(pairs, level))
