"""Defines `positional` and `backoff`, which count each offset apart and see a context as a tree path."""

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
    """Computes `path_evidence` for a single event in milliseconds, as dense rows.

    It sorts the contexts by leaf, so that each node of the tree is a range of an offset's counts.
    """

    def __init__(self, arrays: Arrays, beta: float) -> None:
        self._leaves, self._cuts, self._beta = arrays["leaves"].astype(np.int64), arrays["cuts"], beta
        counts, order = unpack(under("counts", arrays)), np.argsort(self._leaves, kind="stable")
        self._sorted, self._depth = self._leaves[order], int(self._cuts[-1])
        self._top = min(self._depth, _DENSE_DEPTH)
        members = self._sorted >> (self._depth - self._top), np.arange(len(order))
        pooling = sparse.csr_array((np.ones(len(order)), members), (2**self._top, len(order)))
        self._counts = [counts[start + order] for start in range(0, counts.shape[0], len(order))]
        self._masses = [np.append(0, np.cumsum(table.sum(1) + 0.5)) for table in self._counts]
        self._pyramids = [_pyramid((pooling @ table).toarray().astype(np.float32)) for table in self._counts]

    def evidence(
        self, slots: Int[np.ndarray, "1 seen"], contexts: Int[np.ndarray, "1 seen"]
    ) -> Float[np.ndarray, "1 rows targets"]:
        """Returns one event's evidence, with a row for each band and, within a band, for each context."""
        rows = np.zeros((len(self._cuts), slots.size, self._counts[0].shape[1]), np.float32)
        for seen in np.flatnonzero(contexts[0] >= 0):
            splits = self._splits(int(slots[0, seen]), int(self._leaves[contexts[0, seen]]))
            rows[:, seen] = [band.sum(0) for band in np.split(splits, self._cuts[:-1])]
        return rows.reshape(1, -1, rows.shape[-1])

    def _splits(self, slot: int, leaf: int) -> Float[np.ndarray, "depth targets"]:
        """Returns log p(child | node, t) / p(child | node) for each split on the path to a leaf."""
        table, below = self._counts[slot], np.arange(self._depth, -1, -1)
        nodes = leaf >> below
        first, end = (np.searchsorted(self._sorted, edge << below) for edge in (nodes, nodes + 1))
        counts = np.empty((self._depth + 1, table.shape[1]), np.float32)
        for depth, node in enumerate(nodes):
            if depth <= self._top:
                counts[depth] = self._pyramids[slot][depth][node]
            else:
                entries = slice(table.indptr[first[depth]], table.indptr[end[depth]])
                counts[depth] = np.bincount(table.indices[entries], table.data[entries], table.shape[1])
        mass = self._masses[slot][end] - self._masses[slot][first]
        odds = (mass[:-1] / mass[1:] / self._beta).astype(np.float32)
        return np.log((1 + counts[1:] * odds[:, None]) / (1 + counts[:-1] / np.float32(self._beta)))


def _pyramid(bins: Float[np.ndarray, "bins targets"]) -> list[np.ndarray]:
    """Returns the counts of the nodes at each depth from 0, given those of the deepest nodes."""
    return [bins] if len(bins) == 1 else [*_pyramid(bins[::2] + bins[1::2]), bins]


class Inputs(NamedTuple):
    slots: Int[Array | np.ndarray, "*events seen"]
    evidence: Any  # [bands · seen, targets] for each event: a `Lookup` on the host, and dense on the device.


class Positional(Reader):
    """Adds up the evidence of each split on a context's path, with a weight for each offset and band.

    A *band* is a run of depths. The array `cuts` holds the depth at which each band ends.
    """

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
    """Counts the training pairs at each offset into [offsets · contexts, targets], and adds the log prior."""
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
    """Builds an unfitted reader from `offset_counts` and a tree. A band ends at each depth in `cuts`."""
    paths = path_arrays(tree, cuts, beta)
    weight = np.full((len(paths["cuts"]), count_of_offsets(counts, len(tree.leaves))), 0.5, np.float32)
    return Positional(name, counts | paths, {"prior": np.ones((), np.float32), "weight": weight})


def path_arrays(tree: Tree, cuts: Sequence[int], beta: float) -> Arrays:
    """Returns the arrays that `path_evidence` needs beside the counts."""
    ends = np.array([cut for cut in sorted(cuts) if cut < tree.depth] + [tree.depth])
    return {"leaves": tree.leaves, "cuts": ends, "beta": np.array(beta)}


def count_of_offsets(counts: Arrays, contexts: int) -> int:
    """Returns how many offsets the result of `offset_counts` holds."""
    return int(counts["counts.shape"][0]) // contexts


def single_paths(reader: Reader) -> SinglePaths:
    """Returns the reader's `SinglePaths`, which a loaded reader builds only once."""
    return reader.derived("paths", lambda: SinglePaths(reader.arrays, _beta(reader.arrays)))


def _beta(arrays: Arrays) -> float:
    return float(arrays.get("beta", BETA))  # Release 0.1.0 did not store it.


def path_evidence(
    arrays: Arrays,
    cuts: Int[np.ndarray, " bands"],
    slots: Int[np.ndarray, "events seen"],
    contexts: Int[np.ndarray, "events seen"],
) -> Lookup:
    """Looks up what each context says about the targets, as [events, bands · seen, targets].

    A band's evidence is the sum over its splits of log p(child | node, t, offset) / p(child | node, offset).
    Each split is (n_child + β·p(child | node, offset)) / (n_node + β). A target that never met the node
    therefore gets 0, which keeps the rows sparse. A missing context gets 0 too.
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
    """Sums the evidence of the splits between two depths, on the path to each of the nodes `ends`.

    A split's evidence is log(1 + n_child·odds/β) − log(1 + n_node/β). Each node takes the two terms that hold
    its counts, so its row is as sparse as they are. The terms of an only child cancel.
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
        parts.append(
            np.where(kept, sum(earlier.shape[0] for earlier in terms) + np.cumsum(kept) - 1, -1)[node]
        )
        terms.append(term)
    return Rows.of_sums(sparse.vstack(terms, format="csr"), np.stack(parts, 1))
