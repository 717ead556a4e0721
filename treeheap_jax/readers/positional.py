"""Defines `positional` and `backoff`, which count each offset apart and see a context as a tree path."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise, zip_longest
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

_DENSE_NODES = 64  # At a depth with no more nodes, each has too many counts to add up for every query.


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
        evidence = path_evidence(self, events.slots, events.contexts)
        return self.arrays["log_prior"], Inputs(events.slots, evidence)

    @staticmethod
    def logits(params: Any, log_prior: Float[Array, " targets"], inputs: Inputs) -> Float[Array, " targets"]:
        # The gradient of an index would be a scatter of floats.
        at_offset = inputs.slots[None, :, None] == np.arange(params["weight"].shape[1])[None, None]
        weights = jnp.where(at_offset, params["weight"][:, None], 0).sum(2)
        return add_weighted(params["prior"] * log_prior, weights, inputs.evidence)

    def scales(self, events: Events) -> dict[str, np.ndarray]:
        depths = np.arange(1, self.arrays["cuts"][-1] + 1)
        by_depth = replace(self, arrays=self.arrays | {"cuts": depths}).keeping_derived(self._derived)
        weights = self.params["weight"][np.searchsorted(self.arrays["cuts"], depths)]
        coarse = {d: self.params | {"weight": weights * (depths <= d)[:, None]} for d in depths[:-1]}
        return {f"{2**d} bins": by_depth.log_posteriors_one_by_one(events, coarse[d]) for d in coarse}


def offset_counts(corpus: Corpus, vocabulary: Vocabulary, window: int = WINDOW) -> Arrays:
    """Counts the training pairs at each offset into [offsets · contexts, targets], and adds the log prior."""
    shape = vocabulary.contexts, vocabulary.targets
    tables = count_offsets(corpus.chunks(UNSEALED), vocabulary.ranks, shape, offsets(window))
    return _count_arrays(tables, sum(table.sum(0) for table in tables))


def counts_from_the_left(corpus: Corpus, vocabulary: Vocabulary, window: int = WINDOW) -> Arrays:
    """Returns the `offset_counts` of all tokens at offsets −1, −2, …, with the end mark as one more target.

    The end mark has a prior and no pairs, so no context is evidence for it or against it.
    """
    shape, lines = (
        (corpus.pieces, corpus.pieces + 1),
        np.count_nonzero(corpus.lengths[corpus.lines_of(UNSEALED)]),
    )
    tables = count_offsets(corpus.chunks(UNSEALED), vocabulary.ranks, shape, offsets(window)[::2])
    return _count_arrays(tables, np.append(vocabulary.frequencies, lines))


def _count_arrays(tables: Sequence[sparse.csr_array], frequencies: Any) -> Arrays:
    counts, totals = sparse.vstack(tables, format="csr"), np.maximum(frequencies, 1)
    counts = narrow(counts, np.int32) if counts.data.max(initial=0) < 2**31 else counts
    return nest("counts", pack(counts)) | {"log_prior": np.log(totals / totals.sum()).astype(np.float32)}


def positional(
    name: str, counts: Arrays, tree: Tree, cuts: Sequence[int] = (), beta: float = BETA
) -> Positional:
    """Builds an unfitted reader from `offset_counts` and a tree. A band ends at each depth in `cuts`."""
    paths = path_arrays(tree, cuts, beta)
    weight = np.full((len(paths["cuts"]), counts["counts.shape"][0] // len(tree.leaves)), 0.5, np.float32)
    return Positional(name, counts | paths, {"prior": np.ones((), np.float32), "weight": weight})


def path_arrays(tree: Tree, cuts: Sequence[int], beta: float) -> Arrays:
    """Returns the arrays that `path_evidence` needs beside the counts."""
    ends = np.array([cut for cut in sorted(cuts) if cut < tree.depth] + [tree.depth])
    return {"leaves": tree.leaves, "cuts": ends, "beta": np.array(beta)}


def path_evidence(
    reader: Reader, slots: Int[np.ndarray, "events seen"], contexts: Int[np.ndarray, "events seen"]
) -> Lookup | np.ndarray:
    """Looks up what each context says about the targets, as [events, bands · seen, targets].

    A band's evidence is the sum over its steps of log p(child | node, t, offset) / p(child | node, offset).
    Each step is (n_child + β·p(child | node, offset)) / (n_node + β), where β grows by k/2 at a node with
    k > 2 children. A target that never met the node gets 0, which keeps the rows sparse. So does every
    target for a missing context. A single event gets dense rows, which take only milliseconds.
    """
    arrays, cuts = reader.arrays, reader.arrays["cuts"]
    beta = float(arrays.get("beta", BETA))  # Release 0.1.0 did not store it.
    if len(slots) == 1:
        return reader.derived("paths", lambda: _SortedCounts(arrays)).evidence(slots, contexts, cuts, beta)
    counts, levels = unpack(under("counts", arrays)), _levels(arrays)
    index, size = np.full((len(slots), len(cuts), slots.shape[1]), -1, np.int32), levels.shape[1]
    bands, rows_so_far = [], 0
    for slot in np.unique(slots[contexts >= 0]):
        here = (slots == slot) & (contexts >= 0)
        for band, (top, bottom) in enumerate(pairwise([0, *cuts])):
            _, first, rows = np.unique(levels[bottom, contexts[here]], return_index=True, return_inverse=True)
            index[:, band][here] = rows_so_far + rows
            bands.append((slot, levels[top : bottom + 1], contexts[here][first]))
            rows_so_far += len(first)

    def evidence(band: tuple[Any, ...]) -> Rows:
        slot, levels, ends = band
        return _band(narrow(counts[slot * size : (slot + 1) * size]), levels, ends, beta)

    tables = in_parallel(evidence, bands)
    give_back_freed_memory()
    return Lookup(tables, index.reshape(len(slots), -1), counts.shape[1])


def _levels(arrays: Arrays) -> Int[np.ndarray, "depths contexts"]:
    """Returns each context's node at each depth from 0. A node's children have consecutive numbers."""
    if "levels" in arrays:  # The flat control of `chain` has classes in place of a tree.
        return arrays["levels"]
    return arrays["leaves"] >> np.arange(arrays["cuts"][-1], -1, -1)[:, None]


def _band(counts: sparse.csr_array, levels: np.ndarray, ends: np.ndarray, beta: float) -> Rows:
    """Sums the evidence of the steps between `levels`, on the path to each of the contexts `ends`.

    A step's evidence is log(1 + n_child·odds/β) − log(1 + n_node/β). Each node takes the two terms that hold
    its counts, so its row is as sparse as they are. The terms of an only child cancel.
    """
    masses, above = counts.sum(1) + 0.5, np.zeros(len(ends))
    terms, parts, rows_so_far = [], [], 0
    for bins, below in zip_longest(levels, levels[1:]):
        nodes, node = np.unique(bins[ends], return_inverse=True)
        members = np.flatnonzero(np.isin(bins, nodes))
        groups = np.searchsorted(nodes, bins[members])
        pooling = membership(groups, members, (len(nodes), len(bins)))
        mass, (as_child, as_parent) = pooling @ masses, np.zeros((2, len(nodes)), np.float32)
        if below is not None:
            children = np.bincount(groups[np.unique(below[members], return_index=True)[1]])
            as_parent[:] = 2 / np.maximum(children, 2)
        as_child[node], above = above / mass[node], (as_parent * mass)[node]
        kept = as_child != as_parent
        term = pooling[kept] @ counts
        n, sizes = term.data / np.float32(beta), np.diff(term.indptr)
        term.data = np.log((1 + n * as_child[kept].repeat(sizes)) / (1 + n * as_parent[kept].repeat(sizes)))
        terms.append(term)
        parts.append(np.where(kept, rows_so_far + np.cumsum(kept) - 1, -1)[node])
        rows_so_far += term.shape[0]
    return Rows.of_sums(sparse.vstack(terms, format="csr"), np.stack(parts, 1))


class _SortedCounts:
    """Sorts each offset's counts by leaf, so that a node is a range of rows that is quick to add up."""

    def __init__(self, arrays: Arrays) -> None:
        counts, self.paths = unpack(under("counts", arrays)), _levels(arrays)
        order = np.argsort(self.paths[-1], kind="stable")
        self.levels = self.paths[:, order]
        self.top = np.flatnonzero(self.levels[:, -1] < _DENSE_NODES)[-1]
        pooling = membership(self.levels[self.top] + 1, np.arange(len(order)), (_DENSE_NODES + 1, len(order)))
        self.counts = [counts[start + order] for start in range(0, counts.shape[0], len(order))]
        # Running totals: of the contexts' masses, and of the counts of the nodes at the depth `top`.
        self.masses = [np.append(0, np.cumsum(table.sum(1) + 0.5)) for table in self.counts]
        self.totals = [(pooling @ table).toarray().cumsum(0) for table in self.counts]

    def evidence(self, slots: np.ndarray, contexts: np.ndarray, cuts: np.ndarray, beta: float) -> np.ndarray:
        """Returns `path_evidence` for a single event."""
        rows = np.zeros((len(cuts), slots.size, self.counts[0].shape[1]), np.float32)
        for seen in np.flatnonzero(contexts[0] >= 0):
            steps = self._steps(int(slots[0, seen]), self.paths[:, contexts[0, seen]], beta)
            rows[:, seen] = [band.sum(0) for band in np.split(steps, cuts[:-1])]
        return rows.reshape(1, -1, rows.shape[-1])

    def _steps(self, slot: int, path: np.ndarray, beta: float) -> Float[np.ndarray, "steps targets"]:
        """Returns log p(child | node, t) / p(child | node) for each step on a path."""
        table, totals, top = self.counts[slot], self.totals[slot], self.levels[self.top]
        first, end = np.transpose([*map(np.searchsorted, self.levels, path[:, None] + [0, 1])])
        counts = np.empty((len(path), table.shape[1]), np.float32)
        for depth, (low, high) in enumerate(zip(first, end, strict=True)):
            if depth <= self.top:
                counts[depth] = totals[top[high - 1] + 1] - totals[top[low]]
            else:
                entries = slice(table.indptr[low], table.indptr[high])
                counts[depth] = np.bincount(table.indices[entries], table.data[entries], table.shape[1])
        below, mass = np.arange(1, len(path)), self.masses[slot][end] - self.masses[slot][first]
        children = self.levels[below, end[:-1] - 1] - self.levels[below, first[:-1]] + 1
        strength = (beta * np.maximum(children, 2) / 2).astype(np.float32)[:, None]
        odds = ((mass[:-1] / mass[1:])[:, None] / strength).astype(np.float32)
        return np.log((1 + counts[1:] * odds) / (1 + counts[:-1] / strength))
