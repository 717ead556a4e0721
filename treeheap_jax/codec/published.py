"""Defines the four published arms, in which all levels of the tree share one FOLD cell and one READ cell.

A state has the shape [dim, lanes], where a lane is one target at one node. Features come first, so that
every elementwise operation runs along the long axis.
"""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ..arithmetic import dot, safe_log, safe_sqrt
from ..devices.choices import tuning
from .base import COARSE_WEIGHT, Codec, Frame, raw_features
from .walks import fold_tree, read_tree

NORM_EPSILON = 1e-5

State = Float[Array, "dim lanes"]
Shares = Float[Array, "2 lanes"]  # The left and the right child's shares of their parent's mass.


class Affine(nn.Module):
    """Computes W·x + b. The parameters start uniform in ±1/√fan_in, or at zero."""

    outputs: int
    zero: bool = False

    @nn.compact
    def __call__(
        self, *parts: Float[Array, "_ lanes"], contrast: bool = False
    ) -> Float[Array, "outputs lanes"]:
        """Applies the map to the `parts`, as if they were joined. Joining them would be slow on a CPU.

        With `contrast`, it returns the first half of the outputs minus the second half, at half the cost.
        """
        inputs = sum(map(len, parts))
        bound = 0.0 if self.zero else inputs**-0.5

        def uniform(key: Array, shape: tuple[int, ...]) -> Array:
            return jax.random.uniform(key, shape, jnp.float32, -bound, bound)

        kernel = self.param("kernel", uniform, (self.outputs, inputs))
        bias = self.param("bias", uniform, (self.outputs,))
        if contrast:
            kernel, bias = jnp.subtract(*jnp.split(kernel, 2)), jnp.subtract(*jnp.split(bias, 2))
        total = bias[:, None]
        for block, part in zip(jnp.split(kernel, len(parts), axis=1), parts, strict=True):
            total += dot(block, part)
        return total


class Norm(nn.Module):
    """Applies LayerNorm if `centred`, and RMSNorm otherwise.

    Flax's own norms round differently, so a stored codec would neither compute nor resume bit for bit.
    """

    centred: bool

    @nn.compact
    def __call__(self, x: Float[Array, "dim lanes"]) -> Float[Array, "dim lanes"]:
        if self.centred:
            x = x - x.mean(0, keepdims=True)
        x = x * jax.lax.rsqrt((x * x).mean(0, keepdims=True) + NORM_EPSILON)
        x = x * self.param("scale", nn.initializers.ones, (len(x),), jnp.float32)[:, None]
        if self.centred:
            x += self.param("bias", nn.initializers.zeros, (len(x),), jnp.float32)[:, None]
        return x


def _gated(outputs: int, *x: Array) -> Array:
    """Returns sigmoid(G x) ⊙ tanh(C x). G and C become parameters of the calling module."""
    return nn.sigmoid(Affine(outputs, name="gate")(*x)) * nn.tanh(Affine(outputs, name="candidate")(*x))


class MeanFold(nn.Module):
    """Merges two children into LayerNorm((h_l + h_r)/2 + sigmoid(G x) ⊙ tanh(C x)).

    Here x = [h_l, h_r, h_l − h_r, h_l ⊙ h_r]. The children's masses play no part.
    """

    @nn.compact
    def __call__(self, left: State, right: State, shares: Shares) -> State:
        update = _gated(len(left), left, right, left - right, left * right)
        return Norm(centred=True, name="norm")((left + right) / 2 + update)


def common_and_detail(left: State, right: State, shares: Shares) -> tuple[Array, Array]:
    """Returns a_l·h_l + a_r·h_r and √(a_l·a_r)·(h_l − h_r), where a is each child's share of the mass."""
    return shares[:1] * left + shares[1:] * right, safe_sqrt(shares[:1] * shares[1:]) * (left - right)


class EvidenceFold(nn.Module):
    """Merges two children into RMSNorm(g ⊙ W_m common + (1 − g) ⊙ W_d detail), with a learned gate g."""

    @nn.compact
    def __call__(self, left: State, right: State, shares: Shares) -> State:
        dim = len(left)
        common, detail = common_and_detail(left, right, shares)
        gate = nn.sigmoid(Affine(2 * dim, name="gate")(common, detail, common * detail, contrast=True))
        mixed = gate * Affine(dim, name="common")(common) + (1 - gate) * Affine(dim, name="detail")(detail)
        return Norm(centred=False, name="norm")(mixed)


class Read(nn.Module):
    """Branches a parent h into two children Norm(h + sigmoid(G h) ⊙ tanh(C h)). Each has half of G and C."""

    centred: bool

    @nn.compact
    def __call__(self, parent: State) -> tuple[Array, Array]:
        left, right = jnp.split(_gated(2 * len(parent), parent), 2)
        norm = Norm(self.centred, name="norm")
        return norm(parent + left), norm(parent + right)


class PublishedCodec(Codec):
    """Sends the leaves' features up the tree through FOLD, and the root back down through READ."""

    residual: bool = True  # Leaves and logits are relative to the background.
    evidence: bool = True  # Use the evidence FOLD with RMSNorm, and not the mean FOLD with LayerNorm.
    schedule: str | None = None  # `level`, `node`, `tile`, or None for the walk that suits the device.
    coarse_weight: float = COARSE_WEIGHT

    def setup(self) -> None:
        dim, (leaf, fold, read, head) = self.dim, self._modules()
        self.leaf_params = self.param("leaf", _initial_params, leaf, 2)
        self.fold_params = self.param("fold", _initial_params, fold, dim, dim, 2)
        self.read_params = self.param("read", _initial_params, read, dim)
        self.head_params = self.param("head", _initial_params, head, dim)

    def _modules(self) -> tuple[Any, Any, Any, Any]:
        """Returns the leaf, FOLD, READ and head. They are unbound, as the walks pass them parameters."""
        return (
            Affine(self.dim, parent=None),
            EvidenceFold(parent=None) if self.evidence else MeanFold(parent=None),
            Read(centred=not self.evidence, parent=None),
            Affine(1, zero=True, parent=None),
        )

    def fold(self, p: Float[Array, "targets contexts"], frame: Frame) -> Float[Array, "targets dim"]:
        (leaf, fold, _, _), leaf_params = self._modules(), self.leaf_params
        centred = raw_features(p, frame.background) - frame.mean[:, None, None]
        features = centred / frame.deviation[:, None, None]
        return fold_tree(
            self.schedule or tuning().tree_schedule,
            lambda features: jnp.tanh(leaf.apply({"params": leaf_params}, features)),
            lambda params, *children: fold.apply({"params": params}, *children),
            self.fold_params,
            features[2:] if self.residual else features[:2],
            p,
            self.dim,
        )

    def read_levels(self, roots: Float[Array, "targets dim"], frame: Frame) -> list[Array]:
        contexts, (_, _, read, head) = len(frame.background), self._modules()

        def branch(params: Any, parent: Array) -> tuple[Array, Array, Array]:
            read_params, head_params = params
            left, right = read.apply({"params": read_params}, parent)
            outputs = [head.apply({"params": head_params}, child) for child in (left, right)]
            return left, right, jnp.concatenate(outputs)

        params = self.read_params, self.head_params
        below = read_tree(self.schedule or tuning().tree_schedule, branch, params, roots, contexts)
        levels = [head.apply({"params": self.head_params}, roots.T).T, *below]
        offset = safe_log(frame.background)[None] if self.residual else 0
        return [jnp.repeat(level, contexts // level.shape[1], axis=1) + offset for level in levels]


def _initial_params(key: Array, cell: nn.Module, *shapes: int) -> Any:
    """Returns a module's starting parameters, for inputs with these numbers of features."""
    return cell.init(key, *(jnp.zeros((size, 1), jnp.float32) for size in shapes))["params"]
