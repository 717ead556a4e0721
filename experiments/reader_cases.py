"""Builds the readers that `calibration` compares, from the lines that are neither dev nor sealed."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from treeheap_jax import readers, trees
from treeheap_jax.corpus import UNSEALED
from treeheap_jax.counts import pool_counts
from treeheap_jax.events import CONTEXT_COUNTS
from treeheap_jax.progress import track
from treeheap_jax.readers import Reader
from treeheap_jax.readers.chain import DEPTHS
from treeheap_jax.readers.kneser_ney import ORDERS
from treeheap_jax.readers.remedies import LAYERED, REMEDIES

from .flags import BUILT_TREES
from .prepare import Prepared
from .run import Run

_SPARE_DEPTH = 2  # Beyond the least that gives each token a leaf, so that splits need not be even.
_BACKOFF_CUTS = (6,)


class Case(NamedTuple):
    """The labels of a row. For an n-gram reader, `contexts` is the width of its window."""

    reader: str
    tree: str
    bins: int | None
    contexts: int
    sees: str


def build(run: Run, data: Prepared) -> Iterator[tuple[Case, Reader]]:
    """`temperature` is always among them, because every other reader is compared with it."""
    wanted = {"temperature", *run.config.readers}
    tree = run.config.tree if run.config.tree in BUILT_TREES else "file"
    yield from _remedies(run, data, wanted, tree)
    yield from _positional(data, wanted, tree)
    yield from _ngrams(run, data, wanted)


def _remedies(run: Run, data: Prepared, wanted: set[str], label: str) -> Iterator[tuple[Case, Reader]]:
    leaf_counts = pool_counts(data.counts, data.tree.leaves, 2**data.tree.depth)
    for name, counts, tree, sees in (
        (label, leaf_counts, data.tree, "bins"),
        ("uncompressed", data.counts, None, "tokens"),
    ):
        for kind in REMEDIES:
            if kind in wanted and (tree or kind not in LAYERED):
                reader = readers.remedy(kind, counts, tree, run.config.smoothing)
                yield from ((Case(kind, name, counts.shape[1], m, sees), reader) for m in CONTEXT_COUNTS)


def _positional(data: Prepared, wanted: set[str], label: str) -> Iterator[tuple[Case, Reader]]:
    if not wanted & {"positional", "backoff"}:
        return
    corpus, tree = data.text.corpus, data.tree
    counts = readers.offset_counts(corpus, data.vocabulary)
    if "positional" in wanted:
        reader = readers.positional("positional", counts, tree)
        yield from (
            (Case("positional", label, 2**tree.depth, m, "bins, offsets"), reader) for m in CONTEXT_COUNTS
        )
    if "backoff" in wanted:
        depth = min(tree.depth + _to_single_tokens(np.bincount(tree.leaves).max()), 30)
        deep = trees.deepen(trees.neighbour_features(corpus, data.vocabulary), tree, depth)
        reader, bins = readers.positional("backoff", counts, deep, _BACKOFF_CUTS), len(np.unique(deep.leaves))
        yield from ((Case("backoff", label, bins, m, "tokens, offsets"), reader) for m in CONTEXT_COUNTS)


def _ngrams(run: Run, data: Prepared, wanted: set[str]) -> Iterator[tuple[Case, Reader]]:
    if not wanted & {"kneser_ney", "chain"}:
        return
    corpus, sees = data.text.corpus, "window, line ends"
    words = readers.count_ngrams(
        track(corpus.chunks(UNSEALED), "n-grams"), data.vocabulary.ranks, max(ORDERS)
    )
    counts = readers.offset_counts(corpus, data.vocabulary._replace(contexts=corpus.pieces))
    for order in ORDERS if "kneser_ney" in wanted else ():
        yield (
            Case("kneser_ney", "none", None, 2 * (order - 1), sees),
            readers.kneser_ney(words.cut(order), counts["log_prior"]),
        )
    if "chain" in wanted:
        features = trees.neighbour_features(
            corpus, data.vocabulary._replace(contexts=corpus.pieces, targets=corpus.pieces)
        )
        learned = trees.information_tree(features, _to_single_tokens(corpus.pieces), refine_at=(4, 6, 8))
        control = trees.random_tree(np.random.default_rng(run.config.seed), learned)
        for name, tree in (("information", learned), ("random", control)):
            case = Case("chain", name, 2 ** min(max(DEPTHS), tree.depth), 2 * (max(ORDERS) - 1), sees)
            yield case, readers.chain(words, counts, tree)


def _to_single_tokens(members: int) -> int:
    return int(members - 1).bit_length() + _SPARE_DEPTH
