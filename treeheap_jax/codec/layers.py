"""Layers for states of the shape [dim, lanes]. A lane is one example at one node.

Features come first so that every elementwise operation runs along the long axis.
"""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ..arithmetic import dot, safe_sqrt

NORM_EPSILON = 1e-5


class Affine(nn.Module):
    """W·x + b, which starts uniform in ±1/√fan_in, or at zero."""

    outputs: int
    zero: bool = False

    @nn.compact
    def __call__(
        self, *parts: Float[Array, "_ lanes"], contrast: bool = False
    ) -> Float[Array, "outputs lanes"]:
        """x is the `parts` end to end. They are never joined, because XLA's CPU concatenation is slow.

        With `contrast`, gives the first half of the outputs minus the second, at half the cost.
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
    """LayerNorm if `centred`, or else RMSNorm.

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


def initial_params(key: Array, cell: nn.Module, *shapes: int) -> Any:
    """A cell's parameters, for inputs with these numbers of features."""
    return cell.init(key, *(jnp.zeros((size, 1), jnp.float32) for size in shapes))["params"]


def normal_param(module: nn.Module, name: str, deviation: float, *shape: int) -> Array:
    """A float32 parameter that starts normal around zero."""
    return jnp.asarray(module.param(name, nn.initializers.normal(deviation), shape, jnp.float32))


class MeanFold(nn.Module):
    """h = LayerNorm((h_l + h_r)/2 + sigmoid(G x) ⊙ tanh(C x)), with x = [h_l, h_r, h_l − h_r, h_l ⊙ h_r]."""

    @nn.compact
    def __call__(
        self,
        left: Float[Array, "dim lanes"],
        right: Float[Array, "dim lanes"],
        shares: Float[Array, "2 lanes"],
    ) -> Float[Array, "dim lanes"]:
        x = left, right, left - right, left * right
        update = nn.sigmoid(Affine(len(left), name="gate")(*x)) * nn.tanh(
            Affine(len(left), name="candidate")(*x)
        )
        return Norm(centred=True, name="norm")((left + right) / 2 + update)


def common_and_detail(
    left: Float[Array, "dim lanes"], right: Float[Array, "dim lanes"], shares: Float[Array, "2 lanes"]
) -> tuple[Array, Array]:
    """a_l·h_l + a_r·h_r and √(a_l·a_r)·(h_l − h_r), where a is each child's share of the mass."""
    return shares[:1] * left + shares[1:] * right, safe_sqrt(shares[:1] * shares[1:]) * (left - right)


class EvidenceFold(nn.Module):
    """h = RMSNorm(g_m ⊙ W_m common + g_d ⊙ W_d detail), where (g_m, g_d) is a two-way softmax."""

    @nn.compact
    def __call__(
        self,
        left: Float[Array, "dim lanes"],
        right: Float[Array, "dim lanes"],
        shares: Float[Array, "2 lanes"],
    ) -> Float[Array, "dim lanes"]:
        dim = len(left)
        common, detail = common_and_detail(left, right, shares)
        gate = nn.sigmoid(Affine(2 * dim, name="gate")(common, detail, common * detail, contrast=True))
        mixed = gate * Affine(dim, name="common")(common) + (1 - gate) * Affine(dim, name="detail")(detail)
        return Norm(centred=False, name="norm")(mixed)


class Read(nn.Module):
    """child = Norm(h + sigmoid(G h) ⊙ tanh(C h)), with one half of G and C for each child."""

    centred: bool

    @nn.compact
    def __call__(self, parent: Float[Array, "dim lanes"]) -> tuple[Array, Array]:
        both = 2 * len(parent)
        update = nn.sigmoid(Affine(both, name="gate")(parent)) * nn.tanh(
            Affine(both, name="candidate")(parent)
        )
        norm = Norm(self.centred, name="norm")
        left, right = jnp.split(update, 2)
        return norm(parent + left), norm(parent + right)
