"""`naive` and the five remedies: log π + Σ w·e, with weights w = λ·γ^k·(1 − ρ·R²)."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from scipy import sparse

from .. import posterior
from ..errors import InputError
from ..events import Events
from ..trees import Tree
from .base import Reader, nest, under
from .lookup import pack, unpack

# What each one fits. The other parameters stay neutral.
REMEDIES = {
    "naive": (),
    "temperature": ("lambda",),
    "repeat": ("lambda", "gamma"),
    "novelty": ("lambda", "rho"),
    "layered": ("lambda", "gamma"),
    "layered_novelty": ("lambda", "gamma", "rho"),
}
LAYERED = ("layered", "layered_novelty")

_NEUTRAL = {"lambda": 1.0, "gamma": 1.0, "rho": 0.0}
_BOUNDS = {"lambda": (0.0, np.inf), "gamma": (0.0, 1.0), "rho": (0.0, 1.0)}
_SPENT = 1e-5  # Evidence with less than this share of its variance left explains nothing further.


class Remedy(Reader):
    """A layered reader has one layer of evidence for each depth. The others have one in all."""

    def bounds(self, name: str) -> tuple[float, float]:
        return _BOUNDS[name] if name in REMEDIES[self.name] else (_NEUTRAL[name], _NEUTRAL[name])

    def prepare(self, events: Events) -> tuple[Any, Any]:
        leaves, depth = self.arrays["leaves"][events.contexts], int(self.arrays["depth"])
        if self.name in LAYERED:
            depths = range(1, depth + 1)
            evidence = np.concatenate([self._table(d) - np.repeat(self._table(d - 1), 2, 0) for d in depths])
            nodes = np.stack([2**d - 2 + (leaves >> (self._leaf_depth - d)) for d in depths], 1)
        else:
            evidence, nodes = self._table(depth), (leaves >> (self._leaf_depth - depth))[:, None]
        log_prior = self.arrays["log_prior"]
        repeats = np.tril(nodes[..., :, None] == nodes[..., None, :], -1)
        explained = np.zeros(nodes.shape, np.float32)
        if "rho" in REMEDIES[self.name]:
            explained[:] = explained_variance(evidence, np.exp(log_prior), nodes)
        return (log_prior, evidence), (nodes, repeats, explained)

    @staticmethod
    def logits(params: Any, tables: Any, inputs: Any) -> Float[Array, " targets"]:
        (total, evidence), (nodes, repeats, explained) = tables, inputs
        discount = jnp.where(repeats, params["gamma"][:, None, None], 1).prod(-1)
        weights = params["lambda"][:, None] * discount * (1 - params["rho"][:, None] * explained)
        for weight, node in zip(weights.ravel(), nodes.ravel(), strict=True):
            total += weight * evidence[node]
        return total

    def scales(self, events: Events) -> dict[str, np.ndarray]:
        found = {}
        for depth in range(1, int(self.arrays["depth"]) if "uncompressed" not in self.arrays else 0):
            arrays, params = (
                self.arrays | {"depth": np.array(depth)},
                {k: v[:depth] for k, v in self.params.items()},
            )
            found[f"{2**depth} bins"] = dataclasses.replace(
                self, arrays=arrays, params=params
            ).log_posteriors(events)
        return found

    @property
    def _leaf_depth(self) -> int:
        return int(self.arrays["counts.shape"][1] - 1).bit_length()

    def _table(self, depth: int) -> np.ndarray:
        counts = unpack(under("counts", self.arrays)).astype(np.float32).toarray()
        size = None if depth == self._leaf_depth else 2**depth
        smoothing = posterior.SMOOTHINGS[self.arrays["smoothing"]]
        return np.asarray(posterior.log_conditionals(counts, size, smoothing=smoothing))


def remedy(
    name: str, leaf_counts: Int[np.ndarray, "targets leaves"], tree: Tree | None, smoothing: str = "leaf"
) -> Remedy:
    """A remedy at its neutral parameters. With no tree, each column of the counts is one context."""
    if name not in REMEDIES or (tree is None and name in LAYERED):
        raise InputError(f"{name!r} is not one of {', '.join(REMEDIES)}, or it needs a tree.")
    bins = leaf_counts.shape[1]
    leaves, depth = tree or (np.arange(bins, dtype=np.int32), (bins - 1).bit_length())
    arrays = nest("counts", pack(sparse.csr_array(leaf_counts))) | {
        "log_prior": np.asarray(posterior.log_prior(leaf_counts.sum(1, keepdims=True).astype(np.float32))),
        "leaves": leaves,
        "depth": np.array(depth),
        "smoothing": np.array(posterior.SMOOTHINGS.index(smoothing)),
    }
    params = {
        key: np.full(depth if name in LAYERED else 1, value, np.float32) for key, value in _NEUTRAL.items()
    }
    return Remedy(name, arrays | ({} if tree else {"uncompressed": np.array(True)}), params)


def explained_variance(
    evidence: Float[np.ndarray, "nodes targets"],
    prior: Float[np.ndarray, " targets"],
    nodes: Int[np.ndarray, "*rest seen"],
) -> Float[np.ndarray, "*rest seen"]:
    """R²: the share of each row's variance under the prior that the rows before it explain linearly."""
    used, index = np.unique(nodes, return_inverse=True)
    rows = evidence[used]
    rows = (rows - (rows * prior).sum(1, keepdims=True)) * np.sqrt(prior)
    left = (rows @ rows.T)[index[..., :, None], index[..., None, :]].astype(np.float64)
    variance, explained = np.einsum("...ii->...i", left).copy(), np.zeros(nodes.shape)
    # Gaussian elimination leaves each row's residual variance on the diagonal.
    for r in range(nodes.shape[-1]):
        pivot, column = left[..., r, r], left[..., r]
        explained[..., r] = (variance[..., r] - pivot) / np.maximum(variance[..., r], 1e-30)
        scale = (pivot > _SPENT * variance[..., r]) / np.maximum(pivot, 1e-30)
        left = left - column[..., :, None] * column[..., None, :] * scale[..., None, None]
    return explained.clip(0, 1)
