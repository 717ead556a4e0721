"""Describes a *field*, which is a mass at each leaf of a tree, by how each inner node splits its mass.

Inner nodes are listed level by level from the root, and from left to right within a level. Every function is
pure, and finite where masses are zero.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from ..arithmetic import nan_if_outside, safe_divide, safe_log, takes_integers
from ..errors import InputError
from .posterior import coarsen


def _depth(leaves: int) -> int:
    if leaves < 2 or leaves & (leaves - 1):
        raise InputError(f"A field needs 2, 4, 8, … leaves, not {leaves}.")
    return leaves.bit_length() - 1


def _by_depth(values: Array) -> Array:
    depths = range(_depth(values.shape[-1] + 1))
    return jnp.stack([values[..., 2**d - 1 : 2 ** (d + 1) - 1].sum(-1) for d in depths], -1)


@jax.jit
def child_masses(leaves: Float[Array, "*batch leaves"]) -> tuple[Array, Array]:
    """Returns the masses of each inner node's left child and of its right child, as two [*batch, nodes]."""
    levels = jnp.concatenate([coarsen(leaves, 2 << d) for d in range(_depth(leaves.shape[-1]))], -1)
    return levels[..., ::2], levels[..., 1::2]


@takes_integers("leaves")
@jax.jit
def to_splits(leaves: Float[Array, "*batch leaves"]) -> Float[Array, "*batch leaves-1"]:
    """Returns each inner node's split a = m_left / m_node, or ½ for a node without mass.

    >>> [round(float(a), 3) for a in to_splits(jnp.array([0.50, 0.30, 0.15, 0.05]))]
    [0.8, 0.625, 0.75]
    """
    left, right = child_masses(leaves)
    return safe_divide(left, left + right, 0.5)


@jax.jit
def from_splits(splits: Float[Array, "*batch nodes"]) -> Float[Array, "*batch nodes+1"]:
    """Returns the leaves' masses that have these splits and add up to 1."""
    masses = jnp.ones_like(splits[..., :1])
    for d in range(_depth(splits.shape[-1] + 1)):
        a = splits[..., 2**d - 1 : 2 ** (d + 1) - 1]
        masses = jnp.stack([masses * a, masses * (1 - a)], -1).reshape(*splits.shape[:-1], -1)
    return masses


@jax.jit
def path_loss(splits: Float[Array, " nodes"], leaf: Int[Array, ""]) -> Float[Array, ""]:
    """Returns Σ −log q(child | parent) over the path from the root to a leaf, which equals −log q(leaf).

    A step of probability zero costs −log 10⁻³⁰ and has no gradient, so train with `path_loss_from_logits`.
    A leaf outside the tree gives NaN.
    """
    nodes, sides = _path_to(leaf, len(splits) + 1)
    loss = -safe_log(jnp.where(sides > 0, splits[nodes], 1 - splits[nodes])).sum()
    return loss + nan_if_outside(leaf, len(splits) + 1)


@jax.jit
def path_loss_from_logits(logits: Float[Array, " nodes"], leaf: Int[Array, ""]) -> Float[Array, ""]:
    """Returns `path_loss` for the splits sigmoid(logits). It keeps its gradient however wrong a split is.

    >>> float(path_loss_from_logits(jnp.array([80.0]), jnp.array(1)))
    80.0
    """
    nodes, sides = _path_to(leaf, len(logits) + 1)
    return step_losses(logits[nodes], sides).sum() + nan_if_outside(leaf, len(logits) + 1)


def step_losses(logits: Float[Array, "*steps"], sides: Int[Array, "*steps"]) -> Float[Array, "*steps"]:
    """Returns −log q(side) at splits with these logits. A side is 1 for left, −1 for right and 0 for none."""
    return jnp.where(sides == 0, 0, jax.nn.softplus(-sides.astype(logits.dtype) * logits))


def _path_to(leaf: Int[Array, ""], leaves: int) -> tuple[Int[Array, " depth"], Int[Array, " depth"]]:
    """Returns the inner nodes above a leaf, and the side that its path takes at each."""
    children = (leaf + leaves) >> jnp.arange(_depth(leaves), dtype=leaf.dtype)
    return children // 2 - 1, jnp.where(children % 2 == 0, 1, -1)


@takes_integers("leaves")
@jax.jit
def detail_energy(leaves: Float[Array, "*batch leaves"]) -> Float[Array, "*batch depth"]:
    """Measures how uneven each depth's splits are: Σ m·(2a − 1)² over its nodes, with mass m and split a."""
    left, right = child_masses(leaves)
    return _by_depth(safe_divide((left - right) ** 2, left + right, 0.0))


@takes_integers("heldout", "training")
@jax.jit
def cross_entropy_by_depth(
    heldout: Float[Array, "*batch leaves"], training: Float[Array, "*batch leaves"]
) -> Float[Array, "*batch depth"]:
    """Returns each depth's part of the cross-entropy of the held-out field under the training field.

    A node adds its held-out mass times the binary cross-entropy of its two splits.
    """
    children = child_masses(training)
    terms = (
        -mass * safe_log(safe_divide(child, children[0] + children[1], 0.5))
        for mass, child in zip(child_masses(heldout), children, strict=True)
    )
    return _by_depth(jnp.add(*terms))


@takes_integers("leaves")
@partial(jax.jit, static_argnames="k")
def top_k_field(leaves: Float[Array, "*batch leaves"], k: int) -> Float[Array, "*batch leaves"]:
    """Rebuilds a field from its k splits of largest m·|2a − 1|, and ½ for the rest. Ties go by position."""
    left, right = child_masses(leaves)
    places = jnp.argsort(jnp.argsort(-jnp.abs(left - right), axis=-1, stable=True), axis=-1)
    return from_splits(jnp.where(places < k, to_splits(leaves), 0.5)) * leaves.sum(-1, keepdims=True)


@takes_integers("p", "q")
@jax.jit
def jensen_shannon(
    p: Float[Array, "*batch leaves"], q: Float[Array, "*batch leaves"]
) -> Float[Array, "*batch"]:
    """Returns the Jensen-Shannon divergence of two distributions, in nats."""
    middle = safe_log((p + q) / 2)
    return (p * (safe_log(p) - middle) + q * (safe_log(q) - middle)).sum(-1) / 2


@takes_integers("fields")
@partial(jax.jit, static_argnames="quadratic")
def edge_r2(
    fields: Float[Array, "targets leaves"], quadratic: bool = True, ridge: float | Float[Array, ""] = 1e-3
) -> Float[Array, ""]:
    """Returns the R² with which a parent's split logit and log mass predict its child's split logit.

    Each edge has a separate ridge regression with a free intercept. Every fifth target, from the first, is
    left out of the fits and scored. With no edge or no variance, the result is 0.
    """
    left, right = (masses.T for masses in child_masses(fields))
    logit, log_mass = safe_log(left) - safe_log(right), safe_log(left + right)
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
    return 1 - safe_divide(residual, total, 1.0)
