"""The cells, each of which makes a parent's vector from its two children, and their registry."""

from functools import partial
from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from ..devices.lookups import take
from ..errors import InputError
from ..registry import Registry
from .layers import GLU, Linear, Norm

LEVELS = 8  # How many levels have separate parameters. Higher levels share those of the last.
DEFAULT_CELL, DOCUMENT_CELL = "gated", "weighted"

CELLS: Registry[type[nn.Module]] = Registry("cell")


class TreeState(NamedTuple):
    """The nodes of one level. A node's mass is the number of tokens below it, so padding has the mass 0."""

    h: Float[Array, "*nodes dim"]
    mass: Float[Array, "*nodes"]


def register_cell(name: str, cell: type[nn.Module]) -> None:
    """Makes a Flax module a choice of the setting `cell`.

    It is built as `cell(dim=dim)`. Its call takes the left and the right children as `TreeState`s, whose
    masses are positive, and returns their parents' vectors. It also gets FOLD's `hidden` and `tied` if it
    has fields of those names, and the parents' `level` if its call has such an argument.
    """
    if not (isinstance(cell, type) and issubclass(cell, nn.Module) and "dim" in cell.__dataclass_fields__):
        raise InputError(f"The cell {name!r} must be a subclass of flax.linen.Module with a field dim.")
    CELLS.add(name, cell)


def _shares(left: TreeState, right: TreeState) -> tuple[Array, Array]:
    total = (left.mass + right.mass)[..., None]
    return left.mass[..., None] / total, right.mass[..., None] / total


class GatedCell(nn.Module):
    """The default cell. It mixes the children's mean with their difference, which tells AB from BA.

    If it is `tied`, it is one function for all spans: it has a single shift, and both children weigh alike.
    """

    dim: int
    hidden: int
    tied: bool = False

    def setup(self) -> None:
        self.detail, self.glu, self.norm = Linear(self.dim), GLU(self.dim, self.hidden), Norm()
        shape = 1 if self.tied else LEVELS, self.hidden
        self.shifts = self.param("shifts", nn.initializers.zeros, shape, jnp.float32)

    def __call__(self, left: TreeState, right: TreeState, level: int | Int[Array, ""]) -> Array:
        a, b = (0.5, 0.5) if self.tied else _shares(left, right)
        common, detail = a * left.h + b * right.h, jnp.sqrt(a * b) * (left.h - right.h)
        shift = take(self.shifts, jnp.minimum(level, len(self.shifts) - 1))
        mixed = self.glu(jnp.concatenate([common, detail], -1), shift)
        return self.norm(common + self.detail(detail) + mixed)


class BilinearCell(nn.Module):
    """Adds products of the two children's features to their mean, and then applies a GLU.

    Such products can express a product of matrices. The GLU can pull the result back to a clean state,
    so that errors do not pile up over a long line.
    """

    dim: int
    hidden: int

    @nn.compact
    def __call__(self, left: TreeState, right: TreeState) -> Array:
        features = partial(Linear, self.hidden, use_bias=True, bias_init=nn.initializers.normal(0.5))
        products = features(name="left")(left.h) * features(name="right")(right.h)
        parent = Norm(name="product_norm")((left.h + right.h) / 2 + Linear(self.dim, name="out")(products))
        return Norm(name="norm")(parent + GLU(self.dim, self.hidden, name="glu")(parent))


class LinearCell(nn.Module):
    """Adds up a linear map of each child."""

    dim: int

    @nn.compact
    def __call__(self, left: TreeState, right: TreeState) -> Array:
        keeps_the_scale = nn.initializers.lecun_normal()
        both = jnp.concatenate([left.h, right.h], -1)
        return Linear(self.dim, kernel_init=keeps_the_scale, name="mix")(both)


class WeightedCell(nn.Module):
    """The default for documents. It starts as the mean, and each feature learns which child to favour."""

    dim: int

    @nn.compact
    def __call__(self, left: TreeState, right: TreeState) -> Array:
        (a, b), lean = (
            _shares(left, right),
            self.param("lean", nn.initializers.zeros, (self.dim,), jnp.float32),
        )
        return (
            a * left.h
            + b * right.h
            + jnp.broadcast_to(lean, left.h.shape) * jnp.sqrt(a * b) * (left.h - right.h)
        )


class MeanCell(nn.Module):
    """Makes each parent the plain mean of the leaves below it. It has no parameters."""

    dim: int

    def __call__(self, left: TreeState, right: TreeState) -> Array:
        a, b = _shares(left, right)
        return a * left.h + b * right.h


register_cell(DEFAULT_CELL, GatedCell)
register_cell("mean", MeanCell)
register_cell(DOCUMENT_CELL, WeightedCell)
register_cell("linear", LinearCell)
register_cell("bilinear", BilinearCell)

BUILT_IN_CELLS = tuple(CELLS.values())
