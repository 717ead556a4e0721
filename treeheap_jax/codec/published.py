"""The four published arms: one FOLD and one READ, shared by all levels."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from einops import rearrange
from jaxtyping import Array, Float

from ..arithmetic import safe_log
from ..devices.choices import tree_schedule
from . import walks
from .base import COARSE_WEIGHT, Codec, Frame, raw_features
from .layers import Affine, EvidenceFold, MeanFold, Read, initial_params

_TILE_NUMBERS = 8_192  # The size of a node's state when walking node by node.
_UP: dict[str, Callable[..., Any]] = {
    "level": walks.up_by_level,
    "node": walks.up_by_node,
    "tile": walks.up_by_tile,
}
_DOWN: dict[str, Callable[..., Any]] = {
    "level": walks.down_by_level,
    "node": walks.down_by_node,
    "tile": walks.down_by_tile,
}


class _Cells(NamedTuple):
    """Unbound modules, since the walks apply them to explicit parameters."""

    leaf: Affine
    fold: EvidenceFold | MeanFold
    read: Read
    head: Affine


class PublishedCodec(Codec):
    """Leaf features go up the tree through one FOLD cell, and the root comes down through one READ cell."""

    residual: bool = True  # Leaves and logits are relative to the background.
    evidence: bool = True  # The evidence FOLD with RMSNorm, or else the mean FOLD with LayerNorm.
    schedule: str | None = None  # `level`, `node`, `tile`, or None for the one that suits the device.
    coarse_weight: float = COARSE_WEIGHT

    def setup(self) -> None:
        dim, cells = self.dim, self._cells()
        self.leaf_params = self.param("leaf", initial_params, cells.leaf, 2)
        self.fold_params = self.param("fold", initial_params, cells.fold, dim, dim, 2)
        self.read_params = self.param("read", initial_params, cells.read, dim)
        self.head_params = self.param("head", initial_params, cells.head, dim)

    def _cells(self) -> _Cells:
        return _Cells(
            leaf=Affine(self.dim, parent=None),
            fold=EvidenceFold(parent=None) if self.evidence else MeanFold(parent=None),
            read=Read(centred=not self.evidence, parent=None),
            head=Affine(1, zero=True, parent=None),
        )

    def _plan(self, targets: int, contexts: int) -> tuple[str, int]:
        """How to walk, and into how many subtrees to cut the tree.

        Below the cut the subtrees run side by side as further lanes, which gives each step enough work.
        """
        schedule = self.schedule or tree_schedule()
        if schedule == "tile":  # A cut would compile each cell twice.
            return schedule, 1
        wanted = max(2, _TILE_NUMBERS // (targets * self.dim))
        return schedule, min(1 << (wanted.bit_length() - 1), contexts // 2, 32)

    def fold(self, p: Float[Array, "targets contexts"], frame: Frame) -> Float[Array, "targets dim"]:
        targets, contexts = p.shape
        schedule, subtrees = self._plan(targets, contexts)
        up = _UP[schedule]
        cells, leaf_params = self._cells(), self.leaf_params

        def cell(params: Any, left: Array, right: Array, shares: Array) -> Any:
            return cells.fold.apply({"params": params}, left, right, shares)

        def leaf(features: Array) -> Array:
            return jnp.tanh(jnp.asarray(cells.leaf.apply({"params": leaf_params}, features)))

        def as_lanes(table: Array) -> Array:
            return rearrange(table, "target (subtree leaf) -> leaf (subtree target)", subtree=subtrees)

        used = slice(2, 4) if self.residual else slice(0, 2)
        centred = raw_features(p, frame.background) - frame.mean[:, None, None]
        features = centred / frame.deviation[:, None, None]
        rows = jax.vmap(as_lanes, out_axes=1)(features[used])
        leaves = jax.lax.map(jax.checkpoint(leaf), rows) if schedule == "node" else jax.vmap(leaf)(rows)
        shares, masses = _shares(as_lanes(p))
        tops = up(cell, self.fold_params, leaves, shares)
        if subtrees == 1:
            return tops.T
        tops = rearrange(tops, "dim (subtree target) -> subtree dim target", subtree=subtrees)
        top_shares, _ = _shares(masses.reshape(subtrees, targets))
        return up(cell, self.fold_params, tops, top_shares).T

    def read_levels(self, roots: Float[Array, "targets dim"], frame: Frame) -> list[Array]:
        targets, contexts = len(roots), len(frame.background)
        schedule, subtrees = self._plan(targets, contexts)
        down, cells = _DOWN[schedule], self._cells()

        def cell(params: Any, parent: Array) -> tuple[Array, Array, Array]:
            read_params, head_params = params
            children: Any = cells.read.apply({"params": read_params}, parent)
            outputs: Any = [cells.head.apply({"params": head_params}, child) for child in children]
            return children[0], children[1], jnp.concatenate(outputs)

        params = self.read_params, self.head_params
        tops, upper_levels = roots.T, []
        if subtrees > 1:
            tops, above = down(cell, subtrees, params, tops)
            tops = rearrange(tops, "subtree dim target -> dim (subtree target)")
            upper_levels = _levels(above, targets)
        _, below = down(cell, contexts // subtrees, params, tops)
        first: Any = cells.head.apply({"params": self.head_params}, roots.T)
        levels = [first.T, *upper_levels, *_levels(below, targets)]
        offset = safe_log(frame.background)[None] if self.residual else 0
        return [jnp.repeat(level, contexts // level.shape[1], axis=1) + offset for level in levels]


def _shares(masses: Float[Array, "leaves lanes"]) -> tuple[Array, Array]:
    """Each inner node's children's parts of its mass, in heap order, and the root's mass."""
    levels = []
    while len(masses) > 1:
        pairs = masses.reshape(-1, 2, masses.shape[1])
        masses = pairs[:, 0] + pairs[:, 1]
        present = masses[:, None] > 0
        levels.append(jnp.where(present, pairs / jnp.where(present, masses[:, None], 1), 0.5))
    return jnp.concatenate([levels[-1], *reversed(levels)]), masses[0]


def _levels(outputs: Float[Array, "nodes 2 lanes"], targets: int) -> list[Array]:
    """A downward walk's outputs as one [targets, nodes] table per depth."""
    sizes = (1 << depth for depth in range(len(outputs).bit_length() - 1))
    pattern = "parent child (subtree target) -> target (subtree parent child)"
    return [rearrange(outputs[size : 2 * size], pattern, target=targets) for size in sizes]
