"""Computes the mass pyramid. Node i has the children 2i + 1 and 2i + 2, and the leaves come last."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float


def masses(leaves: Float[np.ndarray, "*batch leaves"]) -> Float[np.ndarray, "*batch 2*leaves-1"]:
    """Returns every node's mass, which is the sum of its children's."""
    inner = leaves.shape[-1] - 1
    m = np.concatenate([np.zeros_like(leaves[..., 1:]), leaves], -1)
    for i in reversed(range(inner)):
        m[..., i] = m[..., 2 * i + 1] + m[..., 2 * i + 2]
    return m


def to_splits(leaves: Float[np.ndarray, "*batch leaves"]) -> Float[np.ndarray, "*batch leaves-1"]:
    """Returns each inner node's split a = m_left / m_node, or ½ for a node without mass."""
    m = masses(leaves)
    node = m[..., : leaves.shape[-1] - 1]
    return np.divide(m[..., 1::2], node, out=np.full_like(node, 0.5), where=node > 0)


def from_splits(splits: Float[np.ndarray, "*batch nodes"]) -> Float[np.ndarray, "*batch nodes+1"]:
    inner = splits.shape[-1]
    m = np.ones((*splits.shape[:-1], 2 * inner + 1))
    for i in range(inner):
        m[..., 2 * i + 1], m[..., 2 * i + 2] = m[..., i] * splits[..., i], m[..., i] * (1 - splits[..., i])
    return m[..., inner:]


def path_loss(splits: Float[np.ndarray, " nodes"], leaf: int) -> float:
    """Returns Σ −log q(child | parent), from the leaf up to the root."""
    node, loss = len(splits) + leaf, 0.0
    while node:
        parent = (node - 1) // 2
        loss -= np.log(splits[parent] if node % 2 else 1 - splits[parent])
        node = parent
    return loss


def log_probabilities_of_codes(
    logits: Float[np.ndarray, " splits"], codes: Sequence[str]
) -> Float[np.ndarray, " codes"]:
    """Returns log q(code) for distinct strings of 0 and 1, where a split takes 0 with sigmoid(its logit).

    A split is a prefix that goes on with both digits. The shorter ones come first, and then the lower.
    """
    prefixes = {code[:length] for code in codes for length in range(len(code) + 1)}
    forks = sorted((len(start), start) for start in prefixes if {start + "0", start + "1"} <= prefixes)
    found = np.zeros(len(codes))
    for (length, start), logit in zip(forks, logits, strict=True):
        for number, code in enumerate(codes):
            if code.startswith(start):
                found[number] -= np.log1p(np.exp(-logit if code[length] == "0" else logit))
    return found


def _sum_by_depth(values: np.ndarray) -> np.ndarray:
    depths = np.log2(np.arange(values.shape[-1]) + 1).astype(int)
    return np.stack([values[..., depths == d].sum(-1) for d in np.unique(depths)], -1)


def detail_energy(leaves: Float[np.ndarray, "*batch leaves"]) -> Float[np.ndarray, "*batch depth"]:
    """Returns Σ m·(2a − 1)² over each depth's nodes, with mass m and split a."""
    a = to_splits(leaves)
    return _sum_by_depth(masses(leaves)[..., : a.shape[-1]] * (2 * a - 1) ** 2)


def _x_log_y(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return x * np.log(np.where(x > 0, y, 1))


def cross_entropy_by_depth(
    heldout: Float[np.ndarray, "*batch leaves"], training: Float[np.ndarray, "*batch leaves"]
) -> Float[np.ndarray, "*batch depth"]:
    """Returns Σ m·[−h·log a − (1 − h)·log(1 − a)] by depth. m and h are held out, a is the trained split."""
    h, a = to_splits(heldout), to_splits(training)
    m = masses(heldout)[..., : a.shape[-1]]
    return _sum_by_depth(-_x_log_y(m * h, a) - _x_log_y(m * (1 - h), 1 - a))


def top_k_field(leaves: Float[np.ndarray, " leaves"], k: int) -> Float[np.ndarray, " leaves"]:
    """Keeps the k splits of largest m·|2a − 1|, which is |m_left − m_right|, and sets the others to ½."""
    a, m = to_splits(leaves), masses(leaves)
    a[np.argsort(-np.abs(m[1::2] - m[2::2]), kind="stable")[k:]] = 0.5
    return from_splits(a) * m[0]


def jensen_shannon(
    p: Float[np.ndarray, "*batch leaves"], q: Float[np.ndarray, "*batch leaves"]
) -> Float[np.ndarray | np.floating, "*batch"]:
    middle = (p + q) / 2
    return (_x_log_y(p, p) + _x_log_y(q, q) - _x_log_y(p + q, middle)).sum(-1) / 2


def edge_r2(
    fields: Float[np.ndarray, "targets leaves"], quadratic: bool = True, ridge: float = 1e-3
) -> float:
    """Returns the R² of predicting a child's split logit from its parent, scored on every fifth target."""
    m = masses(fields)
    logit, fit = np.log(m[:, 1::2] / m[:, 2::2]), np.arange(len(fields)) % 5 != 0
    residual = total = 0.0
    for child in range(1, logit.shape[1]):
        x, w, y = logit[:, (child - 1) // 2], np.log(m[:, (child - 1) // 2]), logit[:, child]
        design = np.column_stack([x, w, x * x, x * w, w * w] if quadratic else [x, w])
        design, y, size = design - design[fit].mean(0), y - y[fit].mean(), design.shape[1]
        stacked = np.vstack([design[fit], np.sqrt(ridge) * np.eye(size)])
        weights = np.linalg.lstsq(stacked, np.append(y[fit], np.zeros(size)))[0]
        residual += ((y - design @ weights)[~fit] ** 2).sum()
        total += (y[~fit] ** 2).sum()
    return 1 - residual / total if total else 0.0
