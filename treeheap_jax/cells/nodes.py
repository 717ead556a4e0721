"""The published FOLD and READ of one node, for states of the shape [dim, lanes]."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from ..arithmetic import safe_sqrt
from .layers import Affine, Norm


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
