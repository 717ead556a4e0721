"""The two layers that turn a state into a posterior: a softmax over all symbols, and a path down a tree."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ..arithmetic import nan_if_outside
from ..devices.lookups import take
from ..probability.pyramid import step_losses
from .layers import einsum

PATHS = "paths"  # The collection of a network's variables that holds the tree of its output layer.


class FlatOutput(NamedTuple):
    """Gives each target a logit, at a cost that grows with their number."""

    embedding: Float[Array | np.ndarray, "targets dim"]
    bias: Float[Array | np.ndarray, " targets"]

    def logits(self, state: Float[Array, " dim"]) -> Float[Array, " targets"]:
        return einsum("d,td->t", state, self.embedding) + self.bias

    def nll(self, state: Float[Array, " dim"], gold: Int[Array, ""]) -> Float[Array, ""]:
        logits = self.logits(state)
        top = logits.max()
        return jnp.log(jnp.exp(logits - top).sum()) - (logits[gold] - top) + nan_if_outside(gold, len(logits))

    def among(self, targets: int) -> "FlatOutput":
        """Returns the layer that chooses among the first `targets` symbols."""
        return FlatOutput(self.embedding[:targets], self.bias[:targets])


class Paths(NamedTuple):
    """Holds each symbol's path from the root of a binary tree, whose splits are numbered from the top."""

    splits: Int[Array | np.ndarray, "symbols steps"]
    sides: Int[Array | np.ndarray, "symbols steps"]  # 1 is left and −1 is right. 0 pads a shorter path.

    @classmethod
    def of(cls, bits: Bool[np.ndarray, "symbols bits"]) -> "Paths":
        """Builds the tree of these distinct rows, in which true is right. A node with one child is left out.

        So n symbols have n − 1 splits, and their probabilities add up to 1 whatever the splits are.
        """
        splits, sides = np.zeros((2, *bits.shape), np.int32)
        (node, steps), numbered = np.zeros((2, len(bits)), np.int64), 0
        for is_right in bits.T:
            forks = (np.bincount(node, is_right) > 0) & (np.bincount(node, ~is_right) > 0)
            rows = np.flatnonzero(forks[node])
            splits[rows, steps[rows]] = numbered + (np.cumsum(forks) - 1)[node[rows]]
            sides[rows, steps[rows]] = np.where(is_right[rows], -1, 1)
            steps[rows] += 1
            node, numbered = np.unique(2 * node + is_right, return_inverse=True)[1], numbered + forks.sum()
        return cls(splits[:, : steps.max()], sides[:, : steps.max()])

    def among(self, targets: int) -> "Paths":
        """Returns the paths of the first `targets` symbols, without the splits that part none of them."""
        splits, sides = (np.asarray(field)[:targets] for field in self)
        forks = np.isin(splits, np.intersect1d(splits[sides > 0], splits[sides < 0]))
        return Paths(splits, sides * forks)

    def nodes_above(self, symbol: int) -> Bool[np.ndarray, "nodes symbols"]:
        """Returns the members of each node on a symbol's path, from the root to its leaf."""
        splits, sides = np.asarray(self.splits), np.asarray(self.sides)
        agrees = (splits == splits[symbol]) & (sides == sides[symbol])
        return np.vstack(
            [np.ones(len(sides), bool), np.logical_and.accumulate(agrees, 1).T[sides[symbol] != 0]]
        )


class PathOutput(NamedTuple):
    """Takes a logistic step at each split on a target's path, so one NLL costs the log of the vocabulary."""

    weights: Float[Array | np.ndarray, "splits dim"]
    bias: Float[Array | np.ndarray, " splits"]
    paths: Paths

    def logits(self, state: Float[Array, " dim"]) -> Float[Array, " targets"]:
        """Returns every target's log probability, which takes all the splits."""
        logits = einsum("d,sd->s", state, self.weights) + self.bias
        splits, sides = (jnp.asarray(field) for field in self.paths)
        by_side = jnp.stack([step_losses(logits, jnp.full(logits.shape, side)) for side in (-1, 0, 1)])

        def descend(log_p: Array, step: Array) -> tuple[Array, None]:
            return log_p - take(by_side.ravel(), step), None

        steps = ((sides + 1) * len(logits) + splits).T
        return jax.lax.scan(descend, jnp.zeros(len(splits), logits.dtype), steps)[0]

    def nll(self, state: Float[Array, " dim"], gold: Int[Array, ""]) -> Float[Array, ""]:
        return self.nlls(state[None], gold[None])[0] + nan_if_outside(gold, len(self.paths.sides))

    def nlls(
        self, states: Float[Array, "positions dim"], gold: Int[Array, " positions"]
    ) -> Float[Array, " positions"]:
        splits, sides = (jnp.asarray(field)[gold] for field in self.paths)
        logits = einsum("psd,pd->ps", take(self.weights, splits), states) + take(self.bias, splits)
        return step_losses(logits, sides).sum(-1)

    def among(self, targets: int) -> "PathOutput":
        """Returns the layer that chooses among the first `targets` symbols."""
        return self if targets == len(self.paths.sides) else self._replace(paths=self.paths.among(targets))


Output = FlatOutput | PathOutput


def output_of(variables: Any) -> Output:
    """Returns the output layer among a network's variables."""
    params = variables["params"]
    if PATHS in variables:
        return PathOutput(params["split_weights"], params["split_bias"], Paths(**variables[PATHS]))
    return FlatOutput(params["embedding"], params["bias"])
