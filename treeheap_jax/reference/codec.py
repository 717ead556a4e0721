"""Computes every arm's forward pass and loss from its Flax weights. States are [targets, nodes, dim].

The architecture is stated here and never inferred from the weights, so a missing part is an error.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from jaxtyping import Float

from .posterior import log_softmax

Weights = Mapping[str, Any]


@dataclass(frozen=True)
class Architecture:
    """States one arm's forward pass and loss in float64. A subclass defines `read_levels`."""

    def read_levels(
        self, weights: Weights, p: np.ndarray, background: np.ndarray, mean: np.ndarray, deviation: np.ndarray
    ) -> Float[np.ndarray, "levels targets contexts"]:
        raise NotImplementedError

    def loss(self, levels: np.ndarray, counts: np.ndarray) -> float:
        """Returns the last level's NLL per pair: −Σ n·log softmax / Σ n."""
        return _nlls(levels, counts)[-1]


@dataclass(frozen=True)
class Published(Architecture):
    residual: bool  # Leaves and logits are relative to the background.
    evidence: bool  # The evidence FOLD with RMSNorm, or else the mean FOLD with LayerNorm.
    multiscale: bool = False

    def read_levels(
        self, weights: Weights, p: np.ndarray, background: np.ndarray, mean: np.ndarray, deviation: np.ndarray
    ) -> np.ndarray:
        fold = ("gate", "common", "detail") if self.evidence else ("gate", "candidate")
        maps = ["leaf", "head", "read.gate", "read.candidate", *(f"fold.{name}" for name in fold)]
        norm = ("scale",) if self.evidence else ("scale", "bias")
        _require_parts(
            weights,
            [f"{name}.{part}" for name in maps for part in ("kernel", "bias")]
            + [f"{cell}.norm.{part}" for cell in ("fold", "read") for part in norm],
        )
        logits = _to_leaves(_published(self, weights, p, background, mean, deviation))
        return logits + np.log(background) if self.residual else logits

    def loss(self, levels: np.ndarray, counts: np.ndarray) -> float:
        """Returns the last level's NLL. A multiscale arm adds ¼ of the mean NLL at levels 2, 4, …."""
        nll = _nlls(levels, counts)
        coarse = [nll[depth] for depth in range(2, len(nll) - 1, 2)]
        return nll[-1] + (0.25 * np.mean(coarse) if self.multiscale and coarse else 0)


@dataclass(frozen=True)
class Compact(Architecture):
    passes: int = 2

    def read_levels(
        self, weights: Weights, p: np.ndarray, background: np.ndarray, mean: np.ndarray, deviation: np.ndarray
    ) -> np.ndarray:
        _require_parts(weights, ["steps", "start", "inward", "phase", "outward", "shift", "detail", "link"])
        tables = _compact_directions(weights, background)
        return _projecting(
            partial(_compact_emit, weights), tables, weights["steps"], self.passes, p, background
        )


@dataclass(frozen=True)
class Addressed(Architecture):
    passes: int = 3
    branchings: int | None = None  # By default the most, up to 5, within 1.5·dim·contexts parameters.

    def read_levels(
        self, weights: Weights, p: np.ndarray, background: np.ndarray, mean: np.ndarray, deviation: np.ndarray
    ) -> np.ndarray:
        contexts, dim = weights["leaves"].shape
        branchings = self._most_branchings(contexts, dim) if self.branchings is None else self.branchings
        branching_parts = ["scales", "shifts", "inward", "outward"] if branchings else []
        _require_parts(weights, ["steps", "leaves", "bias", *branching_parts])
        if branchings and len(weights["scales"]) != 2 ** (branchings + 1) - 2:
            raise ValueError(f"The weights are not those of {branchings} branchings.")
        emit = partial(_addressed_emit, weights, branchings)
        tables = _addressed_directions(weights, background)
        return _projecting(emit, tables, weights["steps"], self.passes, p, background)

    def _most_branchings(self, contexts: int, dim: int) -> int:
        parameters, levels = self.passes + contexts * (dim + 1) + 6 * dim**2, 0
        while levels < 5 and parameters + 2 ** (levels + 1) * 4 * dim <= 1.5 * dim * contexts:
            parameters, levels = parameters + 2 ** (levels + 1) * 4 * dim, levels + 1
        return levels


ARCHITECTURES = {
    "a19": Published(residual=False, evidence=False),
    "residual_a19": Published(residual=True, evidence=False),
    "evidence_fold": Published(residual=True, evidence=True),
    "evidence_multiscale": Published(residual=True, evidence=True, multiscale=True),
    "compact": Compact(),
    "addressed": Addressed(),
}


def read_levels(
    arm: str | Architecture,
    weights: Weights,
    p: Float[np.ndarray, "targets contexts"],
    background: Float[np.ndarray, " contexts"],
    mean: Float[np.ndarray, "4"],
    deviation: Float[np.ndarray, "4"],
) -> Float[np.ndarray, "levels targets contexts"]:
    """Folds p(c | t), and returns the logits after 0, 1, … levels of READ. The frame's fields come last."""
    return _architecture(arm).read_levels(weights, p, background, mean, deviation)


def loss(
    arm: str | Architecture,
    levels: Float[np.ndarray, "levels targets contexts"],
    counts: Float[np.ndarray, "targets contexts"],
) -> float:
    """Returns an arm's training loss, given the logits from `read_levels`."""
    return _architecture(arm).loss(levels, counts)


def _architecture(arm: str | Architecture) -> Architecture:
    if isinstance(arm, str) and arm not in ARCHITECTURES:
        raise ValueError(f"The reference has no arm {arm!r}. Choose from {', '.join(ARCHITECTURES)}.")
    return ARCHITECTURES[arm] if isinstance(arm, str) else arm


def _require_parts(weights: Weights, parts: list[str]) -> None:
    if odd := set(_names(weights)) ^ set(parts):
        raise ValueError(f"The weights and the architecture differ in {', '.join(sorted(odd))}.")


def _names(weights: Weights, prefix: str = "") -> Iterator[str]:
    for name, value in weights.items():
        yield from _names(value, f"{prefix}{name}.") if isinstance(value, Mapping) else [prefix + name]


def _nlls(levels: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return -(counts * log_softmax(levels)).sum((1, 2)) / counts.sum()


def _to_leaves(levels: list[np.ndarray]) -> np.ndarray:
    """Repeats each node's number over the leaves below it."""
    return np.stack([np.repeat(level, levels[-1].shape[1] // level.shape[1], 1) for level in levels])


def _affine(weights: Weights, *parts: np.ndarray) -> np.ndarray:
    return np.concatenate(parts, -1) @ weights["kernel"].T + weights["bias"]


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return (1 + np.tanh(x / 2)) / 2


def _rms(x: np.ndarray) -> np.ndarray:
    return x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-5)


def _layer_norm(weights: Weights, x: np.ndarray) -> np.ndarray:
    return _rms(x - x.mean(-1, keepdims=True)) * weights["scale"] + weights["bias"]


def _rms_norm(weights: Weights, x: np.ndarray) -> np.ndarray:
    return _rms(x) * weights["scale"]


def _published(
    arm: Published, w: Weights, p: np.ndarray, background: np.ndarray, mean: np.ndarray, deviation: np.ndarray
) -> list[np.ndarray]:
    delta = p - background
    features = np.stack(
        [np.sqrt(p), np.log(p), np.log(p / background), np.sign(delta) * np.sqrt(abs(delta))], -1
    )
    features = (features - mean) / deviation
    h = np.tanh(_affine(w["leaf"], features[..., 2:] if arm.residual else features[..., :2]))
    mass, norm = p[..., None], _rms_norm if arm.evidence else _layer_norm
    while h.shape[1] > 1:
        left, right, total = h[:, ::2], h[:, 1::2], mass[:, ::2] + mass[:, 1::2]
        if arm.evidence:
            h = _evidence_fold(w["fold"], left, right, mass[:, ::2] / total, mass[:, 1::2] / total)
        else:
            x = left, right, left - right, left * right
            update = _sigmoid(_affine(w["fold"]["gate"], *x)) * np.tanh(_affine(w["fold"]["candidate"], *x))
            h = norm(w["fold"]["norm"], (left + right) / 2 + update)
        mass = total
    states = [h]
    while h.shape[1] < p.shape[1]:
        update = _sigmoid(_affine(w["read"]["gate"], h)) * np.tanh(_affine(w["read"]["candidate"], h))
        h = norm(w["read"]["norm"], np.repeat(h, 2, 1) + update.reshape(len(h), -1, h.shape[2]))
        states.append(h)
    return [_affine(w["head"], h)[..., 0] for h in states]


def _evidence_fold(
    w: Weights, left: np.ndarray, right: np.ndarray, a_l: np.ndarray, a_r: np.ndarray
) -> np.ndarray:
    common, detail = a_l * left + a_r * right, np.sqrt(a_l * a_r) * (left - right)
    gates = np.stack(np.split(_affine(w["gate"], common, detail, common * detail), 2, -1), -1)
    g = np.exp(log_softmax(gates))
    return _rms_norm(
        w["norm"], g[..., 0] * _affine(w["common"], common) + g[..., 1] * _affine(w["detail"], detail)
    )


def _projecting(
    emit: Callable[[np.ndarray, np.ndarray], np.ndarray],
    tables: list[np.ndarray],
    steps: np.ndarray,
    passes: int,
    p: np.ndarray,
    background: np.ndarray,
) -> np.ndarray:
    """Folds by repeated projection, and returns the logits of every level.

    A pass is root ← root + step·(Vᵀ diag(p_global) V + 10⁻³)⁻¹ Vᵀ·2√p_global(√p − √q), with q = READ(root).
    """
    if len(steps) != passes:
        raise ValueError(f"The weights are not those of {passes} passes.")
    v = tables[-1][:, :-1] - background @ tables[-1][:, :-1]
    covariance = v.T @ (background[:, None] * v) + 1e-3 * np.eye(v.shape[1])
    root, q = np.zeros((len(p), v.shape[1])), background
    for step in steps:
        residual = 2 * np.sqrt(background) * (np.sqrt(p) - np.sqrt(q))
        root = root + step * np.linalg.solve(covariance, (residual @ v).T).T
        levels = [emit(root, table[:, :-1]) + table[:, -1] for table in tables]
        q = np.exp(log_softmax(levels[-1] + np.log(background)))
    return _to_leaves(levels) + np.log(background)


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


def _addressed_emit(w: Weights, branchings: int, root: np.ndarray, directions: np.ndarray) -> np.ndarray:
    h, used = root[:, None], 0
    while h.shape[1] < min(len(directions), 2**branchings):
        h = np.repeat(h, 2, 1)
        children, used = slice(used, used + h.shape[1]), used + h.shape[1]
        x = h @ w["inward"] + w["shifts"][children]
        gelu = x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))) / 2
        h = h * (1 + w["scales"][children]) + gelu @ w["outward"]
    return (np.repeat(h, len(directions) // h.shape[1], 1) * directions).sum(-1)
