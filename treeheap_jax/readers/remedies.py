"""Defines the reader `naive`, and five remedies for its overconfidence, which weigh each context.

The logits are log π + Σ w·e, where e is a context's evidence and w = λ·γ^k·(1 − ρ·R²). Here k earlier
contexts share its bin, and the earlier contexts explain the share R² of its variance.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from scipy import sparse

from ..data.events import Events
from ..errors import InputError
from ..evaluation.measures import Scores
from ..probability import posterior
from ..storage.checkpoints import nest, under
from ..trees import Tree
from .base import MOST_ROWS, Arrays, Reader, add_weighted
from .lookup import pack, place, unpack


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
        return Tables(log_prior, evidence), Inputs(nodes, repeats, explained)

    def prepare_one(self, event: Events) -> tuple[Tables, Inputs]:
        """Prepares one event, with only the rows of the evidence that it reads."""
        tables, inputs = self.prepare(event)
        rows = np.arange(inputs.nodes.size).reshape(inputs.nodes.shape)
        return tables._replace(evidence=tables.evidence[inputs.nodes.ravel()]), inputs._replace(nodes=rows)

    @staticmethod
    def logits(params: Any, tables: Tables, inputs: Inputs) -> Float[Array, " targets"]:
        discount = jnp.where(inputs.repeats, params["gamma"][:, None, None], 1).prod(-1)
        weights = params["lambda"][:, None] * discount * (1 - params["rho"][:, None] * inputs.explained)
        return add_weighted(
            tables.log_prior, weights, [tables.evidence[node] for node in inputs.nodes.ravel()]
        )

    def score(self, events: Events, prepared: Any = None) -> Scores:
        """Scores the events. Those with the same nodes and the same gold target are computed once."""
        placed = place(prepared or self.inputs(events))
        inputs, _ = placed.by_event
        keys = np.column_stack([inputs.nodes[:, -1], events.gold])  # The last layer decides the others.
        _, distinct, same = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        # Fewer rows would compile another shape.
        distinct = np.resize(distinct, max(len(distinct), min(len(keys), MOST_ROWS)))
        return jax.tree.map(
            lambda field: field[same.ravel()], super().score(events.take(distinct), placed.take(distinct))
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
    if name not in REMEDIES or (tree is None and REMEDIES[name].layered):
        raise InputError(f"{name!r} is not one of {', '.join(REMEDIES)}, or it needs a tree.")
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
