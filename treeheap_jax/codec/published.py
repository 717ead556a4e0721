"""The four published arms: one FOLD and one READ, shared by all levels."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from . import walk
from .base import Codec
from .cells import Affine, EvidenceFold, MeanFold, Read, initial_params
from .data import Frame, raw_features, safe_log

_TILE_NUMBERS = 8_192  # The size of a node's state when walking node by node.


class PublishedCodec(Codec):
    """`schedule` is `level`, `node`, or None for the one that suits the device. See `walk`."""

    residual: bool = True
    evidence: bool = True
    schedule: str | None = None

    def setup(self) -> None:
        dim = self.dim
        self.leaf_params = self.param("leaf", initial_params, Affine(dim, parent=None), 2)
        self.fold_params = self.param("fold", initial_params, self._cells()[0], dim, dim, 2)
        self.read_params = self.param("read", initial_params, self._cells()[1], dim)
        self.head_params = self.param("head", initial_params, self._cells()[2], dim)

    def _cells(self) -> tuple[EvidenceFold | MeanFold, Read, Affine]:
        fold = EvidenceFold(parent=None) if self.evidence else MeanFold(parent=None)
        return fold, Read(centred=not self.evidence, parent=None), Affine(1, zero=True, parent=None)

    def _plan(self, targets: int, contexts: int) -> tuple[bool, int]:
        """Whether to walk by node, and into how many subtrees to cut the tree.

        Below the cut the subtrees run side by side as further lanes, which gives each step enough work.
        """
        by_node = (self.schedule or ("node" if jax.default_backend() == "cpu" else "level")) == "node"
        wanted = max(2, _TILE_NUMBERS // (targets * self.dim))
        return by_node, min(1 << (wanted.bit_length() - 1), contexts // 2, 32)

    def fold(self, p: Float[Array, "targets contexts"], frame: Frame) -> Float[Array, "targets dim"]:
        targets, contexts = p.shape
        by_node, subtrees = self._plan(targets, contexts)
        up, module = walk.up_by_node if by_node else walk.up_by_level, self._cells()[0]
        embed, leaf_params = Affine(self.dim, parent=None), self.leaf_params

        def cell(params: Any, left: Array, right: Array, shares: Array) -> Any:
            return module.apply({"params": params}, left, right, shares)

        def leaf(features: Array) -> Array:
            return jnp.tanh(jnp.asarray(embed.apply({"params": leaf_params}, features)))

        def as_lanes(table: Array) -> Array:  # [targets, contexts] -> [leaves of a subtree, subtrees·targets]
            return table.reshape(targets, subtrees, -1).T.reshape(-1, subtrees * targets)

        used = slice(2, 4) if self.residual else slice(0, 2)
        centred = raw_features(p, frame.background) - frame.mean[:, None, None]
        features = centred / frame.deviation[:, None, None]
        rows = jax.vmap(as_lanes, out_axes=1)(features[used])
        leaves = jax.lax.map(jax.checkpoint(leaf), rows) if by_node else jax.vmap(leaf)(rows)
        shares, masses = _shares(as_lanes(p))
        tops = up(cell, self.fold_params, leaves, shares).reshape(self.dim, subtrees, targets).swapaxes(0, 1)
        return up(cell, self.fold_params, tops, _shares(masses.reshape(subtrees, targets))[0]).T

    def read_levels(self, roots: Float[Array, "targets dim"], frame: Frame) -> list[Array]:
        targets, contexts = len(roots), len(frame.background)
        by_node, subtrees = self._plan(targets, contexts)
        down, (_, read, head) = walk.down_by_node if by_node else walk.down_by_level, self._cells()

        def cell(params: Any, parent: Array) -> tuple[Array, Array, Array]:
            children: Any = read.apply({"params": params[0]}, parent)
            outputs: Any = [head.apply({"params": params[1]}, child) for child in children]
            return children[0], children[1], jnp.concatenate(outputs)

        params = self.read_params, self.head_params
        tops, above = down(cell, subtrees, params, roots.T)
        _, below = down(cell, contexts // subtrees, params, tops.swapaxes(0, 1).reshape(self.dim, -1))
        first: Any = head.apply({"params": self.head_params}, roots.T)
        levels = [first.T, *_levels(above, targets), *_levels(below, targets)]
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
    return [outputs[size : 2 * size].reshape(2 * size, -1, targets).T.reshape(targets, -1) for size in sizes]
