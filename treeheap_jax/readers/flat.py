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
from .lookup import Lookup, Rows, membership, narrow, unpack
from .ngrams import Ngrams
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
        size, beta, features = levels.shape[1], float(self.arrays["beta"]), []
        for parents, children in pairwise(levels):
            for slot, token in enumerate(tokens.T):
                own = narrow(counts[slot * size : (slot + 1) * size])
                ends, rows = np.unique(children[np.maximum(token, 0)], return_inverse=True)
                features.append((_step(own, parents, children, ends, beta), np.where(token >= 0, rows, -1)))
        return Lookup.stack(features)


def _step(
    counts: sparse.csr_array, parents: np.ndarray, children: np.ndarray, ends: np.ndarray, beta: float
) -> Rows:
    """log p(child | parent, t) / p(child | parent), for each of the children `ends`."""

    def pooled(nodes: np.ndarray) -> tuple[sparse.csr_array, np.ndarray]:
        members = membership(nodes, np.arange(len(nodes)), (int(nodes.max()) + 1, len(nodes)))
        return members @ counts, members @ (counts.sum(1) + 0.5)

    (above, above_mass), (below, below_mass) = pooled(parents), pooled(children)
    parent_of = parents[np.unique(children, return_index=True)[1]]
    strength = beta * np.bincount(parent_of) / 2
    odds = above_mass[parent_of] / below_mass / strength[parent_of]
    terms = [-(sparse.diags_array(1 / strength) @ above).log1p(), (sparse.diags_array(odds) @ below).log1p()]
    parts = np.stack([parent_of[ends], len(strength) + ends], 1)
    return Rows.of_sums(narrow(sparse.vstack(terms, format="csr")), parts)


def flat_chain(
    words: Ngrams,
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
