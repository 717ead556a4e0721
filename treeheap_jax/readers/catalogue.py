"""The definitions of this project's own readers."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from .. import trees
from ..data.events import CONTEXT_COUNTS
from .chain import DEPTHS, Chain, chain
from .definitions import ReaderDefinition, Setup, Variant, register_reader
from .kneser_ney import ORDERS, KneserNey, kneser_ney
from .positional import Positional, positional
from .remedies import REMEDIES, Remedy, remedy
from .training_data import TrainingData

_SPARE_DEPTH = 2  # Beyond the least that gives each token a leaf, so that splits need not be even.
_BACKOFF_CUTS = (6,)
_SEES_WINDOW = "window, line ends"


def _remedy_variants(name: str, data: TrainingData) -> Iterator[Variant]:
    on_tree = remedy(name, data.leaf_counts, data.tree, data.smoothing, data.alpha)
    for m in CONTEXT_COUNTS:
        yield Variant(on_tree, m, "bins", data.tree_name, 2**data.tree.depth)
    if not on_tree.layered:
        uncompressed = remedy(name, data.counts, None, data.smoothing, data.alpha)
        for m in CONTEXT_COUNTS:
            yield Variant(uncompressed, m, "tokens", "uncompressed", data.vocabulary.contexts)


def _positional_variants(data: TrainingData) -> Iterator[Variant]:
    reader = positional("positional", data.offset_counts, data.tree)
    for m in CONTEXT_COUNTS:
        yield Variant(reader, m, "bins, offsets", data.tree_name, 2**data.tree.depth)


def _backoff_variants(data: TrainingData) -> Iterator[Variant]:
    depth = min(data.tree.depth + _depth_to_single_tokens(np.bincount(data.tree.leaves).max()), 30)
    deep = trees.deepen(data.neighbour_features(data.vocabulary), data.tree, depth)
    reader = positional("backoff", data.offset_counts, deep, _BACKOFF_CUTS)
    for m in CONTEXT_COUNTS:
        yield Variant(reader, m, "tokens, offsets", data.tree_name, len(np.unique(deep.leaves)))


def _kneser_ney_variants(data: TrainingData) -> Iterator[Variant]:
    for order in ORDERS:
        reader = kneser_ney(data.ngrams.cut(order), data.offset_counts_of_all_tokens["log_prior"])
        yield Variant(reader, 2 * (order - 1), _SEES_WINDOW)


def _chain_variants(data: TrainingData) -> Iterator[Variant]:
    pieces = len(data.vocabulary.ids)
    features = data.neighbour_features(data.vocabulary._replace(contexts=pieces, targets=pieces))
    learned = trees.information_tree(features, _depth_to_single_tokens(pieces), refine_at=(4, 6, 8))
    control = trees.random_tree(np.random.default_rng(data.seed), learned)
    for name, tree in (("information", learned), ("random", control)):
        reader = chain(data.ngrams, data.offset_counts_of_all_tokens, tree)
        yield Variant(reader, 2 * (max(ORDERS) - 1), _SEES_WINDOW, name, 2 ** min(max(DEPTHS), tree.depth))


def _depth_to_single_tokens(members: int | np.integer) -> int:
    return int(members - 1).bit_length() + _SPARE_DEPTH


def _with_two_contexts(setup: Setup) -> list[Setup]:
    return [setup._replace(contexts=2)] if setup.contexts > 2 else []


def _on_a_random_tree(setup: Setup) -> list[Setup]:
    return [setup._replace(tree="random")]


for _name, _traits in REMEDIES.items():
    _make = partial(Remedy, fitted=_traits.fitted, layered=_traits.layered)
    register_reader(ReaderDefinition(_name, _make, partial(_remedy_variants, _name), remedy=True))
register_reader(ReaderDefinition("positional", Positional, _positional_variants))
register_reader(ReaderDefinition("backoff", Positional, _backoff_variants, ablations=_with_two_contexts))
register_reader(ReaderDefinition("kneser_ney", KneserNey, _kneser_ney_variants))
register_reader(
    ReaderDefinition("chain", Chain, _chain_variants, rivals=("kneser_ney",), ablations=_on_a_random_tree)
)
