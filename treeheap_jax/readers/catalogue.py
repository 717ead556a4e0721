"""Registers the built-in readers. For each, it builds the variants and counts the weights that they fit."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from .. import trees
from ..trees.information import depth_to_single_rows
from .base import READERS
from .chain import Chain, chain, chain_params, flat_chain
from .definitions import CONTROL_TREES, ReaderDefinition, Setup, TrainingData, TrainingText, Variant
from .kneser_ney import KneserNey, kneser_ney, kneser_ney_params
from .positional import Positional, positional
from .remedies import REMEDIES, Remedy, Traits, remedy_of_arrays

_SEES_WINDOW = "window, line ends"


def _remedy_variants(name: str, data: TrainingData) -> Iterator[Variant]:
    on_tree, uncompressed = (remedy_of_arrays(name, arrays) for arrays in data.remedy_arrays)
    for m in data.contexts:
        yield Variant(on_tree, m, "bins", data.tree_name, 2**data.tree.depth)
    for m in () if on_tree.layered else data.contexts:
        yield Variant(uncompressed, m, "tokens", "uncompressed", data.vocabulary.contexts)


def _positional_variants(data: TrainingData) -> Iterator[Variant]:
    reader = positional("positional", data.offset_counts, data.tree, beta=data.beta)
    for m in data.contexts:
        yield Variant(reader, m, "bins, offsets", data.tree_name, 2**data.tree.depth)


def _backoff_depth(data: TrainingData) -> int:
    return min(data.tree.depth + depth_to_single_rows(np.bincount(data.tree.leaves).max()), 30)


def _backoff_variants(data: TrainingData) -> Iterator[Variant]:
    deep = data.once(
        "deepened tree",
        lambda: trees.deepen(data.neighbour_features(data.vocabulary), data.tree, _backoff_depth(data)),
        data.tree.depth,
        data.tree.leaves.tobytes(),
    )
    reader = positional("backoff", data.offset_counts, deep, data.band_cuts, data.beta)
    for m in data.contexts:
        yield Variant(reader, m, "tokens, offsets", data.tree_name, len(np.unique(deep.leaves)))


def kneser_ney_variants(data: TrainingText) -> Iterator[Variant]:
    """Yields an unfitted `kneser_ney` for each of the run's orders."""
    for order in data.orders:
        reader = kneser_ney(data.ngrams.cut(order), data.offset_counts_of_all_tokens["log_prior"])
        yield Variant(reader, 2 * (order - 1), _SEES_WINDOW)


def chain_variants(data: TrainingText) -> Iterator[Variant]:
    """Yields an unfitted `chain` on a learned tree, and then its controls."""
    learned = data.vocabulary_tree
    counted = data.ngrams, data.offset_counts_of_all_tokens
    on_tree = partial(chain, *counted, depths=data.class_depths, cuts=data.band_cuts, beta=data.beta)
    found = {"information": on_tree(learned)}
    if "random" in data.chain_controls:
        found["random"] = on_tree(trees.random_tree(np.random.default_rng(data.seed), learned))
    if "flat" in data.chain_controls:
        depths, cuts = (found["information"].arrays[name].tolist() for name in ("depths", "cuts"))
        classes = {
            n: data.once(f"flat classes at {n}", partial(trees.exchange_classes, data.bigrams, 2**n))
            for n in {*depths, *cuts[:-1]}
        }
        scales, bands = {depth: classes[depth] for depth in depths}, [classes[cut] for cut in cuts[:-1]]
        found["flat"] = flat_chain(*counted, scales, bands, data.beta)
    bins = 2 ** min(max(data.class_depths), learned.depth)
    for name, reader in found.items():
        yield Variant(reader, 2 * data.window, _SEES_WINDOW, name, bins)


def _remedy_weights(traits: Traits, data: TrainingData) -> int:
    return len(traits.fitted) * (data.tree.depth if traits.layered else 1)


def _backoff_weights(data: TrainingData) -> int:
    return 1 + _bands(data, _backoff_depth(data)) * 2 * data.window


def kneser_ney_weights(data: TrainingText) -> int:
    """Returns how many weights `kneser_ney` fits at the highest order, without building it."""
    order = max(data.orders)
    return sum(array.size for array in kneser_ney_params(order, order).values())


def chain_weights(data: TrainingText, predicts_next: bool = False) -> int:
    """Returns how many weights `chain` fits, without building it."""
    depth = depth_to_single_rows(len(data.vocabulary.ids))
    scales = len({min(scale, depth) for scale in data.class_depths})
    factors, offsets = (1, data.window) if predicts_next else (max(data.orders), 2 * data.window)
    params = chain_params(max(data.orders), factors, scales, _bands(data, depth), offsets)
    return sum(array.size for array in params.values())


def _bands(data: TrainingText, depth: int) -> int:
    return 1 + sum(cut < depth for cut in data.band_cuts)


def _with_two_contexts(setup: Setup) -> list[Setup]:
    return [setup._replace(contexts=2)] if setup.contexts > 2 else []


def _without_its_tree(setup: Setup) -> list[Setup]:
    return [] if setup.is_control else [setup._replace(tree=name) for name in CONTROL_TREES]


def _register(name: str, *parts: Any, **options: Any) -> None:
    READERS.add(name, ReaderDefinition(name, *parts, **options))


for _name, _traits in REMEDIES.items():
    _make, _weights = partial(Remedy, **_traits._asdict()), partial(_remedy_weights, _traits)
    _register(_name, _make, partial(_remedy_variants, _name), remedy=True, weights=_weights)
_register("positional", Positional, _positional_variants, weights=lambda data: 1 + 2 * data.window)
_register("backoff", Positional, _backoff_variants, ablations=_with_two_contexts, weights=_backoff_weights)
_register("kneser_ney", KneserNey, kneser_ney_variants, weights=kneser_ney_weights)
_register("chain", Chain, chain_variants, ("kneser_ney",), _without_its_tree, weights=chain_weights)
