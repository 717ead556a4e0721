"""Defines the reader `naive`, and five remedies for its overconfidence, which weigh each context.

The logits are log π + Σ w·e, where e is a context's evidence and w = λ·γ^k·(1 − ρ·R²). Here k earlier
contexts share its bin, and the earlier contexts explain the share R² of its variance.
"""

import dataclasses
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from scipy import sparse

from ..data.events import Events
from ..probability import posterior
from ..storage.checkpoints import nest, under
from ..trees import Tree
from .base import Arrays, Reader, add_weighted
from .lookup import pack, unpack


class Traits(NamedTuple):
    fitted: tuple[str, ...]  # The other parameters stay neutral.
    layered: bool = False  # Each depth's splits are a layer of evidence, with separate weights.


REMEDIES = {
    "naive": Traits(()),
    "temperature": Traits(("lambda",)),
    "repeat": Traits(("lambda", "gamma")),
    "novelty": Traits(("lambda", "rho")),
    "layered": Traits(("lambda", "gamma"), layered=True),
    "layered_novelty": Traits(("lambda", "gamma", "rho"), layered=True),
}

_NEUTRAL = {"lambda": 1.0, "gamma": 1.0, "rho": 0.0}
_BOUNDS = {"lambda": (0.0, np.inf), "gamma": (0.0, 1.0), "rho": (0.0, 1.0)}
_SPENT = 1e-5  # Evidence with less than this share of its variance left explains nothing further.


class Tables(NamedTuple):
    log_prior: Float[Array | np.ndarray, " targets"]
    evidence: Float[Array | np.ndarray, "nodes targets"]  # Its last row is zero, for a missing context.


class Inputs(NamedTuple):
    nodes: Int[Array | np.ndarray, "*events layers seen"]  # Each context's row of the evidence.
    repeats: Bool[Array | np.ndarray, "*events layers seen seen"]  # Which earlier contexts share that row.
    explained: Float[Array | np.ndarray, "*events layers seen"]  # R², given the earlier contexts.


@dataclasses.dataclass(frozen=True, eq=False)
class Remedy(Reader):
    """Multiplies the prior by each context's evidence, raised to a weight. `Traits` explains the fields."""

    fitted: tuple[str, ...] = ()
    layered: bool = False

    elementwise = True

    def bounds(self, name: str) -> tuple[float, float]:
        return _BOUNDS[name] if name in self.fitted else (_NEUTRAL[name], _NEUTRAL[name])

    def prepare(self, events: Events) -> tuple[Tables, Inputs]:
        log_prior, depth = self.arrays["log_prior"], int(self.arrays["depth"])
        leaves = self.arrays["leaves"][np.maximum(events.contexts, 0)]
        if self.layered:
            depths = range(1, depth + 1)
            nodes = np.stack([2**d - 2 + (leaves >> (self._leaf_depth - d)) for d in depths], 1)
        else:
            nodes = (leaves >> (self._leaf_depth - depth))[:, None]
        evidence = self.derived(f"evidence, layered: {self.layered}", self._evidence)
        nodes = np.where(events.contexts[:, None] < 0, len(evidence) - 1, nodes)
        repeats = np.tril(nodes[..., :, None] == nodes[..., None, :], -1)
        explained = np.zeros(nodes.shape, np.float32)
        if "rho" in self.fitted and nodes.shape[-1] > 1:
            explained[:] = explained_variance(evidence, np.exp(log_prior), nodes)
        if len(nodes) == 1:  # A single event takes only the rows that it reads to the device.
            evidence, nodes = evidence[nodes.ravel()], np.arange(nodes.size).reshape(nodes.shape)
        return Tables(log_prior, evidence), Inputs(nodes, repeats, explained)

    @staticmethod
    def logits(params: Any, tables: Tables, inputs: Inputs) -> Float[Array, " targets"]:
        discount = jnp.where(inputs.repeats, params["gamma"][:, None, None], 1).prod(-1)
        weights = params["lambda"][:, None] * discount * (1 - params["rho"][:, None] * inputs.explained)
        return add_weighted(
            tables.log_prior, weights, [tables.evidence[node] for node in inputs.nodes.ravel()]
        )

    def scales(self, events: Events) -> dict[str, np.ndarray]:
        if "uncompressed" in self.arrays:
            return {}
        depths = range(1, int(self.arrays["depth"]))
        return {f"{2**depth} bins": self._cut(depth).log_posteriors_one_by_one(events) for depth in depths}

    def _cut(self, depth: int) -> "Remedy":
        params = {name: values[:depth] for name, values in self.params.items()}
        return dataclasses.replace(self, arrays=self.arrays | {"depth": np.array(depth)}, params=params)

    @property
    def _leaf_depth(self) -> int:
        return int(self.arrays["counts.shape"][1] - 1).bit_length()

    def _evidence(self) -> Float[np.ndarray, "nodes targets"]:
        depth = int(self.arrays["depth"])
        if self.layered:
            layers = [self._table(d) - np.repeat(self._table(d - 1), 2, 0) for d in range(1, depth + 1)]
        else:
            layers = [self._table(depth)]
        return np.concatenate([*layers, np.zeros_like(layers[0][:1])])

    def _table(self, depth: int) -> np.ndarray:
        counts = unpack(under("counts", self.arrays)).astype(np.float32).toarray()
        size = None if depth == self._leaf_depth else 2**depth
        smoothing = posterior.SMOOTHINGS[self.arrays["smoothing"]]
        alpha = float(self.arrays.get("alpha", posterior.ALPHA))  # Release 0.1.0 did not store it.
        return np.asarray(posterior.log_conditionals(counts, size, alpha, smoothing))


def remedy(
    name: str,
    leaf_counts: Int[np.ndarray, "targets leaves"],
    tree: Tree | None,
    smoothing: str = "leaf",
    alpha: float = posterior.ALPHA,
) -> Remedy:
    """Builds an unfitted remedy, which gives the plain product. With no tree, each context is a bin."""
    bins = leaf_counts.shape[1]
    leaves, depth = tree or (np.arange(bins, dtype=np.int32), (bins - 1).bit_length())
    arrays = nest("counts", pack(sparse.csr_array(leaf_counts))) | {
        "log_prior": np.asarray(posterior.log_prior(leaf_counts.sum(1, keepdims=True).astype(np.float32))),
        "leaves": leaves,
        "depth": np.array(depth),
        "smoothing": np.array(posterior.SMOOTHINGS.index(smoothing)),
        "alpha": np.array(alpha),
    }
    if tree is None:
        arrays["uncompressed"] = np.array(True)
    return remedy_of_arrays(name, arrays)


def remedy_of_arrays(name: str, arrays: Arrays) -> Remedy:
    """Builds the named remedy on the counted arrays of another remedy, which the two then share."""
    traits = REMEDIES[name]
    layers = int(arrays["depth"]) if traits.layered else 1
    params = {key: np.full(layers, value, np.float32) for key, value in _NEUTRAL.items()}
    return Remedy(name, arrays, params, traits.fitted, traits.layered)


def explained_variance(
    evidence: Float[np.ndarray, "nodes targets"],
    prior: Float[np.ndarray, " targets"],
    nodes: Int[np.ndarray, "*rest seen"],
) -> Float[np.ndarray, "*rest seen"]:
    """Returns each context's R²: how much of its evidence the earlier contexts' evidence explains linearly.

    `nodes` gives each context's row of `evidence`. Variances are over the targets, weighted by `prior`.
    """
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
