"""The mass pyramid of a leaf field. Every function is pure, and finite where masses are zero.

Inner nodes stand level by level from the root, and from left to right within a level.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from ..arithmetic import nan_if_outside, takes_integers
from ..errors import InputError
from .posterior import coarsen

_FLOOR = 1e-30


def _depth(leaves: int) -> int:
    if leaves < 2 or leaves & (leaves - 1):
        raise InputError(f"A field needs 2, 4, 8, … leaves, not {leaves}.")
    return leaves.bit_length() - 1


def _ratio(part: Array, whole: Array, otherwise: float) -> Array:
    return jnp.where(whole > 0, part / jnp.where(whole > 0, whole, 1), otherwise)


def _log(x: Array) -> Array:
    return jnp.log(jnp.where(x > _FLOOR, x, _FLOOR))


def _by_depth(values: Array) -> Array:
    depths = range(_depth(values.shape[-1] + 1))
    return jnp.stack([values[..., 2**d - 1 : 2 ** (d + 1) - 1].sum(-1) for d in depths], -1)


@takes_integers("leaves")
@jax.jit
def child_masses(leaves: Float[Array, "*batch leaves"]) -> tuple[Array, Array]:
    """The [*batch, nodes] masses of each inner node's left and right child."""
    levels = jnp.concatenate([coarsen(leaves, 2 << d) for d in range(_depth(leaves.shape[-1]))], -1)
    return levels[..., ::2], levels[..., 1::2]


@takes_integers("leaves")
@jax.jit
def to_splits(leaves: Float[Array, "*batch leaves"]) -> Float[Array, "*batch leaves-1"]:
    """a = m_left / m_node at each inner node, or ½ at a node without mass.

    >>> [round(float(a), 3) for a in to_splits(jnp.array([0.50, 0.30, 0.15, 0.05]))]
    [0.8, 0.625, 0.75]
    """
    left, right = child_masses(leaves)
    return _ratio(left, left + right, 0.5)


@jax.jit
def from_splits(splits: Float[Array, "*batch nodes"]) -> Float[Array, "*batch nodes+1"]:
    """The leaf field of mass 1 that has these splits."""
    masses = jnp.ones_like(splits[..., :1])
    for d in range(_depth(splits.shape[-1] + 1)):
        a = splits[..., 2**d - 1 : 2 ** (d + 1) - 1]
        masses = jnp.stack([masses * a, masses * (1 - a)], -1).reshape(*splits.shape[:-1], -1)
    return masses


@jax.jit
def path_loss(splits: Float[Array, " nodes"], leaf: Int[Array, ""]) -> Float[Array, ""]:
    """Σ_d −log q(child_d | parent_d) on the way to a leaf, which is −log q(leaf).

    A step of probability zero costs −log 10⁻³⁰. A leaf outside the tree gives NaN.
    """
    depth = _depth(len(splits) + 1)
    below = jnp.arange(depth, dtype=leaf.dtype)
    children = (leaf + 2**depth) >> below
    a = splits[children // 2 - 1]
    loss = -_log(jnp.where(children % 2 == 0, a, 1 - a)).sum()
    return loss + nan_if_outside(leaf, 2**depth)


@takes_integers("leaves")
@jax.jit
def detail_energy(leaves: Float[Array, "*batch leaves"]) -> Float[Array, "*batch depth"]:
    """Σ m·(2a − 1)² over each depth's nodes."""
    left, right = child_masses(leaves)
    return _by_depth(_ratio((left - right) ** 2, left + right, 0.0))


@takes_integers("heldout", "training")
@jax.jit
def cross_entropy_by_depth(
    heldout: Float[Array, "*batch leaves"], training: Float[Array, "*batch leaves"]
) -> Float[Array, "*batch depth"]:
    """Σ held-out mass × binary cross-entropy of the splits, by depth. The depths add up to the leaves'."""
    children = child_masses(training)
    terms = (
        -mass * _log(_ratio(child, children[0] + children[1], 0.5))
        for mass, child in zip(child_masses(heldout), children, strict=True)
    )
    return _by_depth(jnp.add(*terms))


@takes_integers("leaves")
@partial(jax.jit, static_argnames="k")
def top_k_field(leaves: Float[Array, "*batch leaves"], k: int) -> Float[Array, "*batch leaves"]:
    """Keeps the k splits of largest m·|2a − 1| and sets the rest to ½. Ties go to the earlier node."""
    left, right = child_masses(leaves)
    places = jnp.argsort(jnp.argsort(-jnp.abs(left - right), axis=-1, stable=True), axis=-1)
    return from_splits(jnp.where(places < k, to_splits(leaves), 0.5)) * leaves.sum(-1, keepdims=True)


@takes_integers("p", "q")
@jax.jit
def jensen_shannon(
    p: Float[Array, "*batch leaves"], q: Float[Array, "*batch leaves"]
) -> Float[Array, "*batch"]:
    """The Jensen-Shannon divergence in nats."""
    middle = _log((p + q) / 2)
    return (p * (_log(p) - middle) + q * (_log(q) - middle)).sum(-1) / 2


@takes_integers("fields")
@partial(jax.jit, static_argnames="quadratic")
def edge_r2(
    fields: Float[Array, "targets leaves"], quadratic: bool = True, ridge: float | Float[Array, ""] = 1e-3
) -> Float[Array, ""]:
    """How well a parent's split logit and log mass predict its child's split logit, over all edges.

    Each edge has its own ridge regression with a free intercept. Every fifth target, from the first,
    is left out of the fit and gives the R². With no edge or no variance, it is 0.
    """
    left, right = (masses.T for masses in child_masses(fields))
    logit, log_mass = _log(left) - _log(right), _log(left + right)
    scored = (jnp.arange(len(fields)) % 5 == 0).astype(fields.dtype)

    def centred(values: Array) -> Array:
        return values - ((1 - scored) * values).sum() / (1 - scored).sum()

    def one_edge(child: Array) -> Array:
        x, m, y = logit[(child - 1) // 2], log_mass[(child - 1) // 2], centred(logit[child])
        design = jnp.stack(
            [centred(column) for column in (x, m, x * x, x * m, m * m)[: 5 if quadratic else 2]], 1
        )
        # QR, because the normal equations would square the condition number.
        penalty = ridge**0.5 * jnp.eye(design.shape[1], dtype=fields.dtype)
        q, r = jnp.linalg.qr(jnp.concatenate([(1 - scored)[:, None] * design, penalty]))
        weights = jax.scipy.linalg.solve_triangular(r, (q[: len(y)] * y[:, None]).sum(0))
        residual = y - (design * weights[None]).sum(1)
        return jnp.stack([(scored * residual**2).sum(), (scored * y**2).sum()])

    residual, total = jax.lax.map(one_edge, jnp.arange(1, len(logit))).sum(0)
    return 1 - _ratio(residual, total, 1.0)
