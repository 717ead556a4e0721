"""Builds the published tree, by median cuts along the leading axis of the contexts' vectors √p(t | c)."""

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from ..errors import InputError
from ..probability.posterior import ALPHA
from ..progress import track
from .tree import Tree, require_counts

_DENSE_MEMBERS = 16


def spectral_tree(
    counts: Int[np.ndarray, "targets contexts"] | sparse.sparray, depth: int = 4, alpha: float = ALPHA
) -> Tree:
    """Builds a tree by halving each node along its members' leading axis, with the lower half on the left.

    Ties go by rank. It runs on the host in float64, so that every device gets the same tree.
    """
    require_counts(counts)
    if not 0 <= alpha < np.inf or (alpha == 0 and not counts.sum(0).all()):
        raise InputError(f"`alpha` must be a positive number, not {alpha}.")
    targets, contexts = counts.shape
    totals = counts.sum(0)
    # A context's vector is a constant (the unseen targets) plus a sparse part.
    scale = 1 / np.sqrt(totals + targets * alpha)
    seen = sparse.csr_array(sparse.csr_array(counts).T, dtype=np.float64)
    seen.data = np.sqrt(seen.data + alpha) - np.sqrt(alpha)
    seen = sparse.diags_array(scale) @ seen
    floor, weights = np.sqrt(alpha) * scale, np.maximum(totals, 1).astype(np.float64)

    leaves = np.zeros(contexts, np.int32)
    for _ in track(range(depth), "spectral tree"):
        right = np.zeros_like(leaves)
        for node in np.unique(leaves):
            members = np.flatnonzero(leaves == node)
            projections = _project(seen[members], floor[members], weights[members])
            right[members[np.argsort(projections, kind="stable")[(len(members) + 1) // 2 :]]] = 1
        leaves = 2 * leaves + right
    return Tree(leaves, depth)


def _project(
    seen: sparse.csr_array, floor: Float[np.ndarray, " members"], weights: Float[np.ndarray, " members"]
) -> Float[np.ndarray, " members"]:
    """Returns the members' coordinates on the leading axis of their weighted covariance."""
    members, targets = seen.shape
    weights = weights / weights.sum()

    def project(axis: np.ndarray) -> np.ndarray:
        return seen @ axis + floor * axis.sum()

    def covariance_times(axis: np.ndarray) -> np.ndarray:
        values = project(axis)
        deviations = weights * (values - weights @ values)
        return seen.T @ deviations + floor @ deviations

    start = np.random.default_rng(0).normal(size=targets)
    if np.ptp(project(start)) == 0:
        return np.zeros(members)
    if min(members, targets) <= _DENSE_MEMBERS:
        vectors = seen.toarray() + floor[:, None]
        deviations = np.sqrt(weights)[:, None] * (vectors - weights @ vectors)
        axis = np.linalg.svd(deviations, full_matrices=False).Vh[0]
    else:
        operator = sparse.linalg.LinearOperator((targets, targets), covariance_times, dtype=np.float64)
        axis = sparse.linalg.eigsh(operator, k=1, v0=start)[1][:, 0]
    return project(axis * np.sign(axis[np.abs(axis).argmax()]))
