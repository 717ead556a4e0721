"""The weights that a run's networks start from: those of `init_from`, or random ones and counts."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

from ...sentence.catalogue import weight_shapes
from .task import Task

_OF_COUNTS, _OF_RANDOM = 0.6, 0.3  # The weights of a token's vector from counts, and of its random one.


def initial_variables(task: Task[Any], name: str) -> Callable[[int, Any], Any] | None:
    """Returns the job's function from a seed and its random variables to those that it starts from."""
    if task.config.init_from:
        return partial(_of_earlier_run, task, name)
    return partial(_from_counts, task) if task.config.embedding == "counts" else None


def _from_counts(task: Task[Any], seed: int, random: Any) -> Any:
    """Starts the embedding from the tokens' neighbours, and the output's bias from their frequencies."""
    params, frequencies = random["params"], task.target_counts + 1.0
    embedding = np.array(params["embedding"])  # The end mark keeps its random vector.
    embedding[:-1] = _OF_COUNTS * task.count_vectors(embedding.shape[1]) + _OF_RANDOM * embedding[:-1]
    return {
        **random,
        "params": {**params, "embedding": embedding, "bias": np.log(frequencies / frequencies.max())},
    }


def _of_earlier_run(task: Task[Any], name: str, seed: int, random: Any) -> Any:
    """Returns the stored variables. Every axis over the symbols is put in the order of this text's ranks.

    A layer that only this run has, such as a classifier, keeps its random weights.
    """
    stored = task.earlier_model(name, seed)
    ranks = task.ranks_in(stored)

    def reordered(array: np.ndarray, with_one_more_symbol: Any) -> np.ndarray:
        for axis in np.flatnonzero(np.subtract(with_one_more_symbol.shape, array.shape) == 1):
            array = array.take(ranks, axis)
        return array

    larger = weight_shapes(stored.model.module.clone(symbols=len(ranks) + 1))
    earlier = jax.tree.map(reordered, stored.model.variables, larger)
    params = {layer: earlier["params"].get(layer, fresh) for layer, fresh in random["params"].items()}
    return {**earlier, "params": params}
