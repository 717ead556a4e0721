"""Every arm's forward pass and loss, from its Flax weights. States are [targets, nodes, dim]."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Float

from .posterior import log_softmax

Weights = Mapping[str, Any]


def read_levels(
    arm: str,
    weights: Weights,
    p: Float[np.ndarray, "targets contexts"],
    background: Float[np.ndarray, " contexts"],
    mean: Float[np.ndarray, "4"],
    deviation: Float[np.ndarray, "4"],
) -> Float[np.ndarray, "levels targets contexts"]:
    """Folds p(c | t), and gives the logits after 0, 1, … READ levels. The frame's fields come last."""
    if arm in ("compact", "addressed"):
        levels = _projecting(arm, weights, p, background)
    else:
        levels = _published(arm, weights, p, background, mean, deviation)
    logits = np.stack([np.repeat(level, p.shape[1] // level.shape[1], 1) for level in levels])
    return logits if arm == "a19" else logits + np.log(background)


def loss(
    arm: str,
    levels: Float[np.ndarray, "levels targets contexts"],
    counts: Float[np.ndarray, "targets contexts"],
) -> float:
    """The last level's −Σ n·log softmax / Σ n. `evidence_multiscale` adds ¼ of its mean at levels 2, 4, …."""
    nll = -(counts * log_softmax(levels)).sum((1, 2)) / counts.sum()
    coarse = [nll[depth] for depth in range(2, len(nll) - 1, 2)]
    return nll[-1] + (0.25 * np.mean(coarse) if arm == "evidence_multiscale" and coarse else 0)


def _affine(weights: Weights, *parts: np.ndarray) -> np.ndarray:
    return np.concatenate(parts, -1) @ weights["kernel"].T + weights["bias"]


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return (1 + np.tanh(x / 2)) / 2


def _rms(x: np.ndarray) -> np.ndarray:
    return x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-5)


def _norm(weights: Weights, x: np.ndarray) -> np.ndarray:
    """LayerNorm has a bias, and RMSNorm has none."""
    if "bias" in weights:
        return _rms(x - x.mean(-1, keepdims=True)) * weights["scale"] + weights["bias"]
    return _rms(x) * weights["scale"]


def _published(
    arm: str, w: Weights, p: np.ndarray, background: np.ndarray, mean: np.ndarray, deviation: np.ndarray
) -> list[np.ndarray]:
    delta = p - background
    features = np.stack(
        [np.sqrt(p), np.log(p), np.log(p / background), np.sign(delta) * np.sqrt(abs(delta))], -1
    )
    features = (features - mean) / deviation
    h, mass = (
        np.tanh(_affine(w["leaf"], features[..., :2] if arm == "a19" else features[..., 2:])),
        p[..., None],
    )
    while h.shape[1] > 1:
        left, right, total = h[:, ::2], h[:, 1::2], mass[:, ::2] + mass[:, 1::2]
        if arm.startswith("evidence"):
            h = _evidence_fold(w["fold"], left, right, mass[:, ::2] / total, mass[:, 1::2] / total)
        else:
            x = left, right, left - right, left * right
            update = _sigmoid(_affine(w["fold"]["gate"], *x)) * np.tanh(_affine(w["fold"]["candidate"], *x))
            h = _norm(w["fold"]["norm"], (left + right) / 2 + update)
        mass = total
    states = [h]
    while h.shape[1] < p.shape[1]:
        update = _sigmoid(_affine(w["read"]["gate"], h)) * np.tanh(_affine(w["read"]["candidate"], h))
        h = _norm(w["read"]["norm"], np.repeat(h, 2, 1) + update.reshape(len(h), -1, h.shape[2]))
        states.append(h)
    return [_affine(w["head"], h)[..., 0] for h in states]


def _evidence_fold(
    w: Weights, left: np.ndarray, right: np.ndarray, a_l: np.ndarray, a_r: np.ndarray
) -> np.ndarray:
    common, detail = a_l * left + a_r * right, np.sqrt(a_l * a_r) * (left - right)
    gates = np.stack(np.split(_affine(w["gate"], common, detail, common * detail), 2, -1), -1)
    g = np.exp(log_softmax(gates))
    return _norm(
        w["norm"], g[..., 0] * _affine(w["common"], common) + g[..., 1] * _affine(w["detail"], detail)
    )


def _projecting(arm: str, w: Weights, p: np.ndarray, background: np.ndarray) -> list[np.ndarray]:
    """root ← root + step·(Vᵀ diag(p_global) V + 10⁻³)⁻¹ Vᵀ·2√p_global(√p − √q), with q = READ(root)."""
    tables = _compact_directions(w, background) if arm == "compact" else _addressed_directions(w, background)
    emit = _compact_emit if arm == "compact" else _addressed_emit
    v = tables[-1][:, :-1] - background @ tables[-1][:, :-1]
    covariance = v.T @ (background[:, None] * v) + 1e-3 * np.eye(v.shape[1])
    root, q = np.zeros((len(p), v.shape[1])), background
    for step in w["steps"]:
        residual = 2 * np.sqrt(background) * (np.sqrt(p) - np.sqrt(q))
        root = root + step * np.linalg.solve(covariance, (residual @ v).T).T
        levels = [emit(w, root, table[:, :-1]) + table[:, -1] for table in tables]
        q = np.exp(log_softmax(levels[-1] + np.log(background)))
    return levels


def _compact_directions(w: Weights, background: np.ndarray) -> list[np.ndarray]:
    depth = int(np.log2(len(background)))
    addresses, tables = w["start"], [np.zeros((1, w["detail"].shape[1]))]
    for level in range(depth):
        relative = np.log(background.reshape(2 << level, -1).mean(1) * len(background))
        left, right, height = relative[::2], relative[1::2], np.full(2**level, (2 * level + 1 - depth) / 6)
        hidden = np.sin(
            np.column_stack([addresses, left, right, left - right, height]) @ w["inward"] + w["phase"]
        )
        addresses = _rms((hidden @ w["outward"] + w["shift"]).reshape(2 << level, -1))
        tables.append(np.repeat(tables[-1], 2, 0) + addresses @ w["detail"])
    return tables


def _compact_emit(w: Weights, root: np.ndarray, directions: np.ndarray) -> np.ndarray:
    x = root @ directions.T
    return x + w["link"][0] * np.logaddexp(0, (1 + w["link"][2]) * x + w["link"][1])


def _addressed_directions(w: Weights, background: np.ndarray) -> list[np.ndarray]:
    weighted, mass = background[:, None] * np.hstack([w["leaves"], w["bias"]]), background[:, None]
    tables = [weighted / mass]
    while len(mass) > 1:
        weighted, mass = weighted[::2] + weighted[1::2], mass[::2] + mass[1::2]
        tables.insert(0, weighted / mass)
    return tables


def _addressed_emit(w: Weights, root: np.ndarray, directions: np.ndarray) -> np.ndarray:
    h, used = root[:, None], 0
    while h.shape[1] < len(directions) and used < len(w.get("scales", ())):
        h = np.repeat(h, 2, 1)
        own, used = slice(used, used + h.shape[1]), used + h.shape[1]
        x = h @ w["inward"] + w["shifts"][own]
        gelu = x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))) / 2
        h = h * (1 + w["scales"][own]) + gelu @ w["outward"]
    return (np.repeat(h, len(directions) // h.shape[1], 1) * directions).sum(-1)
