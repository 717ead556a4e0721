"""The control that shows whether `chain` needs a hierarchy: the same reader on flat classes."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np
from jaxtyping import Int
from scipy import sparse

from ..data.events import Events
from ..storage.checkpoints import under
from .base import Arrays
from .chain import Chain, Inputs, Tables, chain_parts
from .lookup import Lookup, join, narrow, unpack
from .ngrams import Trie
from .positional import BETA


class FlatChain(Chain):
    """Each scale is a clustering of its own, and no class lies within another.

    In `far`, a band is one step: from all tokens to a class, and from the class to the token. A step to
    k children is smoothed by β·k/2, so that a child gets as much on average as in a tree's split.
    """

    def prepare_one(self, event: Events) -> tuple[Tables, Inputs]:
        return self.prepare(event)  # It has no paths for `SinglePaths` to follow.

    def classes(self, depth: int) -> Int[np.ndarray, " tokens"]:
        return self.arrays[f"classes{depth}"]

    def far_evidence(
        self, slots: Int[np.ndarray, "events offsets"], tokens: Int[np.ndarray, "events offsets"]
    ) -> Lookup:
        counts, levels = unpack(under("counts", self.arrays)), self.arrays["levels"]
        size = levels.shape[1]
        tables, start = [sparse.csr_array((1, counts.shape[1]), dtype=np.float32)], 1
        index = np.zeros((len(tokens), len(levels) - 1, tokens.shape[1], 2), np.int32)
        for slot, token in enumerate(tokens.T):
            own = narrow(counts[slot * size : (slot + 1) * size])
            for band, (parents, children) in enumerate(pairwise(levels)):
                for part, (table, rows) in enumerate(
                    _step(own, parents, children, float(self.arrays["beta"]))
                ):
                    index[:, band, slot, part] = np.where(token >= 0, start + rows[np.maximum(token, 0)], 0)
                    tables.append(table)
                    start += table.shape[0]
        return Lookup(join(tables), index.reshape(len(tokens), -1, 2))


def _step(
    counts: sparse.csr_array, parents: np.ndarray, children: np.ndarray, beta: float
) -> list[tuple[sparse.csr_array, np.ndarray]]:
    """log p(child | parent, t) / p(child | parent), as two tables to add, each with every token's row."""

    def pooled(nodes: np.ndarray) -> tuple[sparse.csr_array, np.ndarray]:
        members = sparse.csr_array((np.ones(len(nodes), np.float32), (nodes, np.arange(len(nodes)))))
        return members @ counts, members @ (counts.sum(1) + 0.5)

    (above, above_mass), (below, below_mass) = pooled(parents), pooled(children)
    parent_of = parents[np.unique(children, return_index=True)[1]]
    strength = beta * np.bincount(parent_of) / 2
    odds = above_mass[parent_of] / below_mass / strength[parent_of]
    return [
        (narrow(-(sparse.diags_array(1 / strength) @ above).log1p()), parents),
        (narrow((sparse.diags_array(odds) @ below).log1p()), children),
    ]


def flat_chain(
    words: Trie,
    counts: Arrays,
    classes: Mapping[int, Int[np.ndarray, " tokens"]],
    bands: Sequence[Int[np.ndarray, " tokens"]],
    beta: float = BETA,
) -> FlatChain:
    """`classes` are the scales by depth. `bands` are the clusterings at which the bands of `far` end."""
    tokens = words.symbols - 1
    levels = [np.zeros(tokens, np.int64)]
    for clustering in (*bands, np.arange(tokens)):
        levels.append(np.unique(levels[-1] * tokens + clustering, return_inverse=True)[1])
    arrays, params = chain_parts(words, counts, dict(classes), bands=len(levels) - 1)
    arrays |= {f"classes{depth}": bins for depth, bins in classes.items()}
    return FlatChain("chain", arrays | {"levels": np.stack(levels), "beta": np.array(beta)}, params)
