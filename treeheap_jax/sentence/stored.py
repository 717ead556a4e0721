"""Sentence models as checkpoints hold them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from flax import traverse_util

from ..readers import Reader
from ..storage.architecture import architecture, with_architecture
from ..storage.checkpoints import flatten, nest, under
from .catalogue import NETWORKS
from .counted import NextNgrams, TreeChain
from .trained import TrainedNetwork

Arrays = dict[str, np.ndarray]
# Each has a `task`, `targets` and `parameters`, and gives `scores` and `log_posteriors` of `Lines`.
SentenceModel = TrainedNetwork | NextNgrams | TreeChain


def network_of(model: SentenceModel) -> TrainedNetwork | None:
    if isinstance(model, NextNgrams):
        return None
    return model.network if isinstance(model, TreeChain) else model


def describe(model: SentenceModel) -> dict[str, Any]:
    network = network_of(model)
    return {"architecture": architecture(network.module) if network else {}}


def to_arrays(model: SentenceModel) -> Arrays:
    if isinstance(model, NextNgrams):
        return nest("ngrams", model.arrays)
    if isinstance(model, TrainedNetwork):
        return flatten(model.variables, "weights") | {
            "targets": np.array(model.targets),
            "unknown": np.array(model.unknown),
        }
    own = nest("powers", model.powers) | {"sees_unknown": np.array(model.sees_unknown)}
    return to_arrays(model.network) | nest("chain", model.chain.to_arrays()) | own


def from_checkpoint(arrays: Arrays, about: Mapping[str, Any]) -> SentenceModel:
    name, fields = about["model"], about["architecture"]
    if name == "kneser_ney":
        return NextNgrams(under("ngrams", arrays))
    module = with_architecture(NETWORKS["tree" if name == "tree_chain" else name](fields["symbols"]), fields)
    variables = traverse_util.unflatten_dict(under("weights", arrays), sep=".")
    network = TrainedNetwork(module, variables, int(arrays["targets"]), int(arrays["unknown"]))
    if name != "tree_chain":
        return network
    chain = Reader.from_checkpoint(under("chain", arrays), {"reader": "chain"})
    return TreeChain(network, chain, bool(arrays["sees_unknown"]), under("powers", arrays))
