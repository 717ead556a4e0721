"""`positional` and `backoff`: a context is a path down the tree, and each offset has its own counts."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Float, Int
from scipy import sparse

from ..data.corpus import UNSEALED, Corpus, Vocabulary
from ..data.counts import WINDOW, count_offsets
from ..data.events import Events, offsets
from ..storage.checkpoints import nest, under
from ..trees import Tree
from .base import Arrays, Reader, add_weighted
from .lookup import Lookup, join, narrow, pack, unpack
from .single_paths import SinglePaths

BETA = 1.0
BAND_CUTS = (6,)

# The evidence above these depths is dense and shared by many contexts, so it is stored apart and once.
_SHARED_DEPTHS = (9, 12)


class Inputs(NamedTuple):
    slots: Int[Array | np.ndarray, "*events seen"]
    evidence: Any  # [bands · seen, targets] for each event: a `Lookup` on the host, and dense on the device.


class Positional(Reader):
    """The depths fall into bands that end at `cuts`. Each band has a weight at each offset."""

    def prepare(self, events: Events) -> tuple[np.ndarray, Inputs]:
        events = events.within(self.params["weight"].shape[1] // 2)
        evidence = path_evidence(self.arrays, self.arrays["cuts"], events.slots, events.contexts)
        return self.arrays["log_prior"], Inputs(events.slots, evidence)

    def prepare_one(self, event: Events) -> tuple[np.ndarray, Inputs]:
        event = event.within(self.params["weight"].shape[1] // 2)
        evidence = single_paths(self).evidence(event.slots, event.contexts)
        return self.arrays["log_prior"], Inputs(event.slots, evidence)

    @staticmethod
    def logits(params: Any, log_prior: Float[Array, " targets"], inputs: Inputs) -> Float[Array, " targets"]:
        return add_weighted(params["prior"] * log_prior, params["weight"][:, inputs.slots], inputs.evidence)

    def scales(self, events: Events) -> dict[str, np.ndarray]:
        depths = np.arange(1, self.arrays["cuts"][-1] + 1)
        one_band_a_depth = replace(self, arrays=self.arrays | {"cuts": depths})
        prepared = one_band_a_depth.inputs(events)
        weights = self.params["weight"][np.searchsorted(self.arrays["cuts"], depths)]
        coarse = {d: self.params | {"weight": weights * (depths <= d)[:, None]} for d in depths[:-1]}
        return {
            f"{2**d} bins": replace(self, params=params).log_posteriors(events, prepared)
            for d, params in coarse.items()
        }


def offset_counts(corpus: Corpus, vocabulary: Vocabulary, window: int = WINDOW) -> Arrays:
    """The [offsets · contexts, targets] counts outside dev and sealed, and the targets' prior."""
    shape = vocabulary.contexts, vocabulary.targets
    counts = sparse.vstack(
        count_offsets(corpus.chunks(UNSEALED), vocabulary.ranks, shape, offsets(window)), format="csr"
    )
    totals = np.maximum(counts.sum(0), 1)
    return nest("counts", pack(counts)) | {"log_prior": np.log(totals / totals.sum()).astype(np.float32)}


def positional(
    name: str, counts: Arrays, tree: Tree, cuts: Sequence[int] = (), beta: float = BETA
) -> Positional:
    """A reader of `offset_counts` down to the tree's leaves. A new band starts at each of `cuts`."""
    paths = path_arrays(tree, cuts, beta)
    weight = np.full((len(paths["cuts"]), count_of_offsets(counts, len(tree.leaves))), 0.5, np.float32)
    return Positional(name, counts | paths, {"prior": np.ones((), np.float32), "weight": weight})


def path_arrays(tree: Tree, cuts: Sequence[int], beta: float) -> Arrays:
    """What `path_evidence` needs beside the counts."""
    ends = np.array([cut for cut in sorted(cuts) if cut < tree.depth] + [tree.depth])
    return {"leaves": tree.leaves, "cuts": ends, "beta": np.array(beta)}


def count_of_offsets(counts: Arrays, contexts: int) -> int:
    return int(counts["counts.shape"][0]) // contexts


def single_paths(reader: Reader) -> SinglePaths:
    return reader.derived("paths", lambda: SinglePaths(reader.arrays, _beta(reader.arrays)))


def _beta(arrays: Arrays) -> float:
    return float(arrays.get("beta", BETA))  # The first release stored none.


def path_evidence(
    arrays: Arrays,
    cuts: Int[np.ndarray, " bands"],
    slots: Int[np.ndarray, "events seen"],
    contexts: Int[np.ndarray, "events seen"],
) -> Lookup:
    """[events, bands · seen, targets]: a band's Σ log p(child | node, t, offset) / p(child | node, offset).

    Each split is (n_child + β·p(child | node, offset)) / (n_node + β). A target that never met the node
    therefore gets 0, which keeps the rows sparse. So does a negative context.
    """
    counts, tree = unpack(under("counts", arrays)), Tree(arrays["leaves"], int(cuts[-1]))
    size, beta = len(tree.leaves), _beta(arrays)
    tables = [sparse.csr_array((1, counts.shape[1]), dtype=np.float32)]
    index, start = np.zeros((len(slots), len(cuts), slots.shape[1], 1 + len(_SHARED_DEPTHS)), np.int32), 1
    for slot in np.unique(slots[contexts >= 0]):
        here = (slots == slot) & (contexts >= 0)
        own = narrow(counts[slot * size : (slot + 1) * size])
        for band, (first, last) in enumerate(pairwise([0, *cuts.tolist()])):
            edges = [first, *(depth for depth in _SHARED_DEPTHS if first < depth < last), last]
            for part, (top, bottom) in enumerate(pairwise(edges)):
                nodes, rows = np.unique(tree.bins(bottom)[contexts[here]], return_inverse=True)
                tables.append(narrow(_band(own, tree, nodes, top, bottom, beta)))
                index[:, band, :, part][here], start = start + rows, start + len(nodes)
    return Lookup(join(tables), index.reshape(len(slots), -1, index.shape[-1]))


def _band(
    counts: sparse.csr_array, tree: Tree, ends: np.ndarray, top: int, bottom: int, beta: float
) -> sparse.csr_array:
    """The summed evidence of the splits between two depths, on the way to each of the nodes `ends`."""
    masses = counts.sum(1) + 0.5

    def pooled(depth: int) -> tuple[np.ndarray, sparse.csr_array, np.ndarray]:
        nodes, bins = np.unique(ends >> (bottom - depth)), tree.bins(depth)
        members = np.flatnonzero(np.isin(bins, nodes))
        entries = np.ones(len(members), np.float32), (np.searchsorted(nodes, bins[members]), members)
        membership = narrow(sparse.csr_array(entries, (len(nodes), len(bins))))
        return nodes, (membership @ counts).sorted_indices(), membership @ masses

    above, above_counts, above_mass = pooled(top)
    total = sparse.csr_array(above_counts.shape, dtype=np.float32)
    for depth in range(top + 1, bottom + 1):
        nodes, own, mass = pooled(depth)
        parent = np.searchsorted(above, nodes >> 1)
        odds = own.copy()
        odds.data *= np.repeat(above_mass[parent] / mass, np.diff(own.indptr))
        total = (total - (above_counts / beta).log1p())[parent] + (odds / beta).log1p()
        above, above_counts, above_mass = nodes, own, mass
    return total
