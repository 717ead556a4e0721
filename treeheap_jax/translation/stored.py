"""Translators as checkpoints hold them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from flax import traverse_util

from ..sentence.lines import Lines
from ..storage.architecture import with_architecture
from ..storage.checkpoints import flatten, nest, under
from .networks import PairNetwork, TransformerTranslator, TreeTranslator
from .pairs import Pairs
from .trained import TrainedTranslator

Arrays = dict[str, np.ndarray]

NETWORKS: dict[str, type[PairNetwork]] = {
    "tree": TreeTranslator,
    "transformer": TransformerTranslator,
    "nearest_leaves": TreeTranslator,
}


def to_arrays(translator: TrainedTranslator) -> Arrays:
    return flatten(translator.variables, "weights") | {"writable": translator.writable}


def from_checkpoint(arrays: Arrays, about: Mapping[str, Any]) -> TrainedTranslator:
    fields = about["architecture"]
    module = with_architecture(NETWORKS[about["model"]](fields["symbols"]), fields)
    variables = traverse_util.unflatten_dict(under("weights", arrays), sep=".")
    return TrainedTranslator(module, variables, arrays["writable"])


def pairs_to_arrays(pairs: Pairs) -> Arrays:
    return nest("source", pairs.source._asdict()) | nest("target", pairs.target._asdict())


def pairs_from_arrays(arrays: Arrays) -> Pairs:
    return Pairs(Lines(**under("source", arrays)), Lines(**under("target", arrays)))
