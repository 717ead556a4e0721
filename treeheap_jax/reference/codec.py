"""Computes every arm's forward pass and loss from its Flax weights. States are [targets, nodes, dim].

The architecture is stated here and never inferred from the weights, so a missing part is an error.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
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
        """Folds p(c | t), and returns the logits after 0, 1, … levels of READ. The frame's fields follow."""
        raise NotImplementedError

    def loss(self, levels: np.ndarray, counts: np.ndarray) -> float:
        """Returns the last level's NLL per pair: −Σ n·log softmax / Σ n."""
        return -(counts * log_softmax(levels[-1])).sum() / counts.sum()


@dataclass(frozen=True)
class Published(Architecture):
    """States the four published arms."""

    residual: bool  # Leaves and logits are relative to the background.
    evidence: bool  # The evidence FOLD with RMSNorm, or else the mean FOLD with LayerNorm.
    multiscale: bool = False

    def read_levels(
        self, weights: Weights, p: np.ndarray, background: np.ndarray, mean: np.ndarray, deviation: np.ndarray
    ) -> np.ndarray:
        fold = ("gate", "common", "detail") if self.evidence else ("gate", "candidate")
        maps = ["leaf", "head", "read.gate", "read.candidate", *(f"fold.{name}" for name in fold)]
        norm = ("scale",) if self.evidence else ("scale", "bias")
        norms = [f"{cell}.norm.{part}" for cell in ("fold", "read") for part in norm]
        _require_parts(weights, [f"{name}.{part}" for name in maps for part in ("kernel", "bias")] + norms)

        delta = p - background
        features = np.sqrt(p), np.log(p), np.log(p / background), np.sign(delta) * np.sqrt(abs(delta))
        standard = (np.stack(features, -1) - mean) / deviation
        h = np.tanh(_affine(weights["leaf"], standard[..., 2:] if self.residual else standard[..., :2]))
        mass = p[..., None]
        while h.shape[1] > 1:
            left, right, mass = mass[:, ::2], mass[:, 1::2], mass[:, ::2] + mass[:, 1::2]
            h = self._fold(weights["fold"], h[:, ::2], h[:, 1::2], left / mass, right / mass)
        states = [h]
        while h.shape[1] < p.shape[1]:
            update = _gated(weights["read"], h).reshape(len(h), -1, h.shape[2])
            h = self._norm(weights["read"]["norm"], np.repeat(h, 2, 1) + update)
            states.append(h)
        logits = _to_leaves([_affine(weights["head"], h)[..., 0] for h in states])
        return logits + np.log(background) if self.residual else logits

    def _fold(
        self, w: Weights, h_l: np.ndarray, h_r: np.ndarray, a_l: np.ndarray, a_r: np.ndarray
    ) -> np.ndarray:
        if not self.evidence:
            return self._norm(w["norm"], (h_l + h_r) / 2 + _gated(w, h_l, h_r, h_l - h_r, h_l * h_r))
        common, detail = a_l * h_l + a_r * h_r, np.sqrt(a_l * a_r) * (h_l - h_r)
        gates = np.stack(np.split(_affine(w["gate"], common, detail, common * detail), 2, -1), -1)
        both = np.stack([_affine(w["common"], common), _affine(w["detail"], detail)], -1)
        return self._norm(w["norm"], (np.exp(log_softmax(gates)) * both).sum(-1))

    def _norm(self, w: Weights, x: np.ndarray) -> np.ndarray:
        if self.evidence:
            return _rms(x) * w["scale"]
        return _rms(x - x.mean(-1, keepdims=True)) * w["scale"] + w["bias"]

    def loss(self, levels: np.ndarray, counts: np.ndarray) -> float:
        """Returns the last level's NLL. A multiscale arm adds ¼ of the mean NLL at levels 2, 4, …."""
        nll = -(counts * log_softmax(levels)).sum((1, 2)) / counts.sum()
        coarse = [nll[depth] for depth in range(2, len(nll) - 1, 2)]
        return nll[-1] + (0.25 * np.mean(coarse) if self.multiscale and coarse else 0)


@dataclass(frozen=True)
class Projecting(Architecture):
    """States the FOLD of the new arms. A subclass defines `directions` and `emit`.

    A pass is root ← root + step·(Vᵀ diag(p_global) V + 10⁻³)⁻¹ Vᵀ·2√p_global(√p − √q), with q = READ(root).
    """

    passes: int

    def directions(self, w: Weights, background: np.ndarray) -> list[np.ndarray]:
        raise NotImplementedError

    def emit(self, w: Weights, root: np.ndarray, directions: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def read_levels(
        self, weights: Weights, p: np.ndarray, background: np.ndarray, mean: np.ndarray, deviation: np.ndarray
    ) -> np.ndarray:
        tables = self.directions(weights, background)
        if len(weights["steps"]) != self.passes:
            raise ValueError(f"The weights are not those of {self.passes} passes.")
        v = tables[-1][:, :-1] - background @ tables[-1][:, :-1]
        covariance = v.T @ (background[:, None] * v) + 1e-3 * np.eye(v.shape[1])
        root, q = np.zeros((len(p), v.shape[1])), background
        for step in weights["steps"]:
            residual = 2 * np.sqrt(background) * (np.sqrt(p) - np.sqrt(q))
            root = root + step * np.linalg.solve(covariance, (residual @ v).T).T
            levels = [self.emit(weights, root, table[:, :-1]) + table[:, -1] for table in tables]
            q = np.exp(log_softmax(levels[-1] + np.log(background)))
        return _to_leaves(levels) + np.log(background)


class Compact(Projecting):
    def directions(self, w: Weights, background: np.ndarray) -> list[np.ndarray]:
        _require_parts(w, ["steps", "start", "inward", "phase", "outward", "shift", "detail", "link"])
        depth = int(np.log2(len(background)))
        addresses, tables = w["start"], [np.zeros((1, w["detail"].shape[1]))]
        for level in range(depth):
            left, right = np.log(background.reshape(2**level, 2, -1).mean(2) * len(background)).T
            height = np.full(2**level, (2 * level + 1 - depth) / 6)
            x = np.column_stack([addresses, left, right, left - right, height])
            children = np.sin(x @ w["inward"] + w["phase"]) @ w["outward"] + w["shift"]
            addresses = _rms(children.reshape(2 << level, -1))
            tables.append(np.repeat(tables[-1], 2, 0) + addresses @ w["detail"])
        return tables

    def emit(self, w: Weights, root: np.ndarray, directions: np.ndarray) -> np.ndarray:
        x = root @ directions.T
        return x + w["link"][0] * np.logaddexp(0, (1 + w["link"][2]) * x + w["link"][1])


class Addressed(Projecting):
    def branchings(self, contexts: int, dim: int) -> int:
        """Returns how many levels branch: the most, up to 5, within 1.5·dim·contexts parameters."""
        parameters, levels = self.passes + contexts * (dim + 1) + 6 * dim**2, 0
        while levels < 5 and parameters + 2 ** (levels + 1) * 4 * dim <= 1.5 * dim * contexts:
            parameters, levels = parameters + 2 ** (levels + 1) * 4 * dim, levels + 1
        return levels

    def directions(self, w: Weights, background: np.ndarray) -> list[np.ndarray]:
        branchings = self.branchings(*w["leaves"].shape)
        branching_parts = ["scales", "shifts", "inward", "outward"] if branchings else []
        _require_parts(w, ["steps", "leaves", "bias", *branching_parts])
        if branchings and len(w["scales"]) != 2 ** (branchings + 1) - 2:
            raise ValueError(f"The weights are not those of {branchings} branchings.")
        weighted, mass = background[:, None] * np.hstack([w["leaves"], w["bias"]]), background[:, None]
        tables = [weighted / mass]
        while len(mass) > 1:
            weighted, mass = weighted[::2] + weighted[1::2], mass[::2] + mass[1::2]
            tables.insert(0, weighted / mass)
        return tables

    def emit(self, w: Weights, root: np.ndarray, directions: np.ndarray) -> np.ndarray:
        h, used = root[:, None], 0
        while h.shape[1] < min(len(directions), 2 ** self.branchings(*w["leaves"].shape)):
            h = np.repeat(h, 2, 1)
            children, used = slice(used, used + h.shape[1]), used + h.shape[1]
            x = h @ w["inward"] + w["shifts"][children]
            gelu = x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))) / 2
            h = h * (1 + w["scales"][children]) + gelu @ w["outward"]
        return (np.repeat(h, len(directions) // h.shape[1], 1) * directions).sum(-1)


ARCHITECTURES = {
    "a19": Published(residual=False, evidence=False),
    "residual_a19": Published(residual=True, evidence=False),
    "evidence_fold": Published(residual=True, evidence=True),
    "evidence_multiscale": Published(residual=True, evidence=True, multiscale=True),
    "compact": Compact(passes=2),
    "addressed": Addressed(passes=3),
}


def _require_parts(weights: Weights, parts: list[str]) -> None:
    if odd := set(_names(weights)) ^ set(parts):
        raise ValueError(f"The weights and the architecture differ in {', '.join(sorted(odd))}.")


def _names(weights: Weights, prefix: str = "") -> Iterator[str]:
    for name, value in weights.items():
        yield from _names(value, f"{prefix}{name}.") if isinstance(value, Mapping) else [prefix + name]


def _to_leaves(levels: list[np.ndarray]) -> np.ndarray:
    """Repeats each node's number over the leaves below it."""
    return np.stack([np.repeat(level, levels[-1].shape[1] // level.shape[1], 1) for level in levels])


def _affine(weights: Weights, *parts: np.ndarray) -> np.ndarray:
    return np.concatenate(parts, -1) @ weights["kernel"].T + weights["bias"]


def _gated(weights: Weights, *x: np.ndarray) -> np.ndarray:
    """Returns sigmoid(G x) ⊙ tanh(C x)."""
    return (1 + np.tanh(_affine(weights["gate"], *x) / 2)) / 2 * np.tanh(_affine(weights["candidate"], *x))


def _rms(x: np.ndarray) -> np.ndarray:
    return x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-5)
