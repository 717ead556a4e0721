"""The weights that a run's networks start from: those of `init_from`, or random ones and counts."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from jaxtyping import Float
from scipy import sparse

from ...sentence.ancestors import ANCESTORS
from ...sentence.catalogue import weight_shapes
from ...sentence.output_layers import PATHS, Paths
from .task import Task

_OF_COUNTS, _OF_RANDOM = 0.6, 0.3  # The weights of a token's vector from counts, and of its random one.


def initial_variables(task: Task[Any], name: str) -> Callable[[int, Any], Any]:
    """Returns the job's function from a seed and its random variables to those that it starts from."""
    if task.config.init_from:
        return partial(_of_earlier_run, task, name)
    return partial(_from_training_text, task)


def _from_training_text(task: Task[Any], seed: int, random: Any) -> Any:
    """Gives the random variables their trees, and their start from counts.

    Unless the embedding is free, it starts from the tokens' neighbours, and the bias from their frequencies.
    """
    params, others = dict(random["params"]), dict(random)
    frequencies = task.target_counts + 1.0
    if task.config.embedding != "free":
        embedding = np.array(params["embedding"])  # The end mark keeps its random vector.
        embedding[:-1] = _OF_COUNTS * task.count_vectors(embedding.shape[1]) + _OF_RANDOM * embedding[:-1]
        params["embedding"] = embedding
        if "bias" in params:
            params["bias"] = np.log(frequencies / frequencies.max())
    if ANCESTORS in random:
        others[ANCESTORS] = task.trees.ancestors
    if PATHS in random:
        others[PATHS] = task.trees.paths._asdict()
        params["split_weights"], params["split_bias"] = splits_like_a_softmax(
            task.trees.paths, params["embedding"], frequencies
        )
    return others | {"params": params}


def splits_like_a_softmax(
    paths: Paths, embedding: Float[np.ndarray, "symbols dim"], frequencies: Float[np.ndarray, " symbols"]
) -> tuple[Float[np.ndarray, "splits dim"], Float[np.ndarray, " splits"]]:
    """Returns the splits that equal, to first order in the state, the flat layer with these weights.

    A split's vector is the difference of its sides' mean embeddings, and its bias their log odds.
    """
    means, masses = [], []
    for side in (1, -1):
        symbol, step = np.nonzero(paths.sides == side)
        shape = len(frequencies) - 1, len(frequencies)
        members = sparse.csr_array((frequencies[symbol], (paths.splits[symbol, step], symbol)), shape)
        masses.append(members.sum(1))
        means.append(members @ embedding / masses[-1][:, None])
    return means[0] - means[1], np.log(masses[0] / masses[1])


def _of_earlier_run(task: Task[Any], name: str, seed: int, random: Any) -> Any:
    """Returns the stored variables. Every axis over the symbols is put in the order of this text's ranks.

    A layer that only this run has, such as a classifier, keeps its random weights.
    """
    stored = task.earlier_model(name, seed)
    ranks = task.ranks_in(stored)

    def reordered(array: np.ndarray, with_one_more_symbol: Any) -> np.ndarray:
        grows = np.subtract(with_one_more_symbol.shape, array.shape) == 1
        for axis in np.flatnonzero(grows & np.equal(array.shape, len(ranks))):  # The splits are one fewer.
            array = array.take(ranks, axis)
        return array

    larger = weight_shapes(stored.model.module.clone(symbols=len(ranks) + 1))
    earlier = jax.tree.map(reordered, stored.model.variables, larger)
    params = {layer: earlier["params"].get(layer, fresh) for layer, fresh in random["params"].items()}
    return {**earlier, "params": params}
