"""`positional` and `backoff`: a context is a path down the tree, and each offset has its own counts."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from scipy import sparse

from ..allocator import give_back_freed_memory
from ..data.corpus import UNSEALED, Corpus, Vocabulary
from ..data.counts import WINDOW, count_offsets
from ..data.events import Events, offsets
from ..storage.checkpoints import nest, under
from ..threads import in_parallel
from ..trees import Tree
from .base import Arrays, Reader, add_weighted
from .lookup import Lookup, Rows, membership, narrow, pack, unpack

BETA = 1.0
BAND_CUTS = (6,)


_DENSE_DEPTH = 6  # Above it a node has too many counts to add up for each query.


class SinglePaths:
    """With the contexts sorted by leaf, each node of the tree is a range of an offset's rows."""

    def __init__(self, arrays: Arrays, beta: float) -> None:
        self._leaves, self._cuts, self._beta = arrays["leaves"].astype(np.int64), arrays["cuts"], beta
        counts, order = unpack(under("counts", arrays)), np.argsort(self._leaves, kind="stable")
        self._sorted, self._depth = self._leaves[order], int(self._cuts[-1])
        self._top = min(self._depth, _DENSE_DEPTH)
        members = self._sorted >> (self._depth - self._top), np.arange(len(order))
        pooling = sparse.csr_array((np.ones(len(order)), members), (2**self._top, len(order)))
        self._counts = [counts[start + order] for start in range(0, counts.shape[0], len(order))]
        self._masses = [np.append(0, np.cumsum(own.sum(1) + 0.5)) for own in self._counts]
        self._pyramids = [_pyramid((pooling @ own).toarray().astype(np.float32)) for own in self._counts]

    def evidence(
        self, slots: Int[np.ndarray, "1 seen"], contexts: Int[np.ndarray, "1 seen"]
    ) -> Float[np.ndarray, "1 rows targets"]:
        """Its rows are by band, and then by context."""
        rows = np.zeros((len(self._cuts), slots.size, self._counts[0].shape[1]), np.float32)
        for seen in np.flatnonzero(contexts[0] >= 0):
            splits = self._splits(int(slots[0, seen]), int(self._leaves[contexts[0, seen]]))
            rows[:, seen] = [band.sum(0) for band in np.split(splits, self._cuts[:-1])]
        return rows.reshape(1, -1, rows.shape[-1])

    def _splits(self, slot: int, leaf: int) -> Float[np.ndarray, "depth targets"]:
        """log p(child | node, t) / p(child | node) for each split on the way to a leaf."""
        own, below = self._counts[slot], np.arange(self._depth, -1, -1)
        nodes = leaf >> below
        first, end = (np.searchsorted(self._sorted, edge << below) for edge in (nodes, nodes + 1))
        counts = np.empty((self._depth + 1, own.shape[1]), np.float32)
        for depth, node in enumerate(nodes):
            if depth <= self._top:
                counts[depth] = self._pyramids[slot][depth][node]
            else:
                entries = slice(own.indptr[first[depth]], own.indptr[end[depth]])
                counts[depth] = np.bincount(own.indices[entries], own.data[entries], own.shape[1])
        mass = self._masses[slot][end] - self._masses[slot][first]
        odds = (mass[:-1] / mass[1:] / self._beta).astype(np.float32)
        return np.log((1 + counts[1:] * odds[:, None]) / (1 + counts[:-1] / np.float32(self._beta)))


def _pyramid(bins: Float[np.ndarray, "bins targets"]) -> list[np.ndarray]:
    """The counts of every node by depth, from those of the deepest."""
    return [bins] if len(bins) == 1 else [*_pyramid(bins[::2] + bins[1::2]), bins]


class Inputs(NamedTuple):
    slots: Int[Array | np.ndarray, "*events seen"]
    evidence: Any  # [bands · seen, targets] for each event: a `Lookup` on the host, and dense on the device.


class Positional(Reader):
    """The depths fall into bands that end at `cuts`. Each band has a weight at each offset."""

    elementwise = True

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
        # The gradient of an index would be a scatter of floats.
        at_offset = inputs.slots[None, :, None] == np.arange(params["weight"].shape[1])[None, None]
        weights = jnp.where(at_offset, params["weight"][:, None], 0).sum(2)
        return add_weighted(params["prior"] * log_prior, weights, inputs.evidence)

    def scales(self, events: Events) -> dict[str, np.ndarray]:
        depths = np.arange(1, self.arrays["cuts"][-1] + 1)
        one_band_a_depth = replace(self, arrays=self.arrays | {"cuts": depths})
        weights = self.params["weight"][np.searchsorted(self.arrays["cuts"], depths)]
        coarse = {
            f"{2**d} bins": self.params | {"weight": weights * (depths <= d)[:, None]} for d in depths[:-1]
        }
        if not coarse:
            return {}
        return dict(
            zip(coarse, one_band_a_depth.log_posteriors_under([*coarse.values()], events), strict=True)
        )


def offset_counts(corpus: Corpus, vocabulary: Vocabulary, window: int = WINDOW) -> Arrays:
    """The [offsets · contexts, targets] counts outside dev and sealed, and the targets' prior."""
    shape = vocabulary.contexts, vocabulary.targets
    counts = sparse.vstack(
        count_offsets(corpus.chunks(UNSEALED), vocabulary.ranks, shape, offsets(window)), format="csr"
    )
    totals = np.maximum(counts.sum(0), 1)
    counts = narrow(counts, np.int32) if counts.data.max(initial=0) < 2**31 else counts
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
    index = np.full((len(slots), len(cuts), slots.shape[1]), -1, np.int32)
    bands, rows_so_far = [], 0
    for slot in np.unique(slots[contexts >= 0]):
        here = (slots == slot) & (contexts >= 0)
        for band, (top, bottom) in enumerate(pairwise([0, *cuts.tolist()])):
            nodes, rows = np.unique(tree.bins(bottom)[contexts[here]], return_inverse=True)
            index[:, band][here] = rows_so_far + rows
            bands.append((slot, nodes, top, bottom))
            rows_so_far += len(nodes)

    def evidence(band: tuple[Any, ...]) -> Rows:
        slot, nodes, top, bottom = band
        return _band(narrow(counts[slot * size : (slot + 1) * size]), tree, nodes, top, bottom, beta)

    tables = in_parallel(evidence, bands)
    give_back_freed_memory()
    return Lookup(tables, index.reshape(len(slots), -1), counts.shape[1])


def _band(counts: sparse.csr_array, tree: Tree, ends: np.ndarray, top: int, bottom: int, beta: float) -> Rows:
    """The summed evidence of the splits between two depths, on the way to each of the nodes `ends`.

    A split's evidence is log(1 + n_child·odds/β) − log(1 + n_node/β). Each node takes the two terms that
    hold its own counts, so its row is as sparse as they are. Those of an only child cancel.
    """
    masses, above, parts = counts.sum(1) + 0.5, np.ones(len(ends)), []
    terms: list[sparse.csr_array] = []
    for depth in range(top, bottom + 1):
        nodes, node = np.unique(ends >> (bottom - depth), return_inverse=True)
        bins = tree.bins(depth)
        members = np.flatnonzero(np.isin(bins, nodes))
        pooling = membership(np.searchsorted(nodes, bins[members]), members, (len(nodes), len(bins)))
        mass, odds = pooling @ masses, np.zeros(len(nodes), np.float32)
        if depth > top:
            odds[node] = above / mass[node]
        as_parent, above = np.float32(depth < bottom), mass[node]
        kept = odds != as_parent
        term = pooling[kept] @ counts
        term.data /= np.float32(beta)
        as_child = term.data * np.repeat(odds[kept], np.diff(term.indptr))
        term.data = np.log((1 + as_child) / (1 + as_parent * term.data))
        parts.append(np.where(kept, sum(own.shape[0] for own in terms) + np.cumsum(kept) - 1, -1)[node])
        terms.append(term)
    return Rows.of_sums(sparse.vstack(terms, format="csr"), np.stack(parts, 1))
