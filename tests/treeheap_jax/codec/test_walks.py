from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from treeheap_jax.codec import walks
from treeheap_jax.codec.backward_pass import with_backward_pass


def merge(weights, left, right, shares):
    return jnp.tanh(weights @ (shares[:1] * left - shares[1:] * right**2))


def branch(weights, parent):
    left, right = jnp.sin(weights @ parent), jnp.cos(weights.T @ parent)
    return left, right, jnp.stack([left[0], right[1]])


@pytest.mark.slow
def test_the_fast_walks_have_the_values_and_derivatives_of_the_plain_one(rng):
    # With 64 leaves, the tree is cut into subtrees, and some levels are narrower than a tile.
    point = rng.normal(size=(2, 2)), rng.normal(size=(2, 3, 64)), rng.random((3, 64))
    direction = tuple(rng.normal(size=x.shape) for x in point)

    def loss(schedule, weights, features, masses):
        roots = walks.fold_tree(schedule, jnp.tanh, merge, weights, features, masses, 2)
        levels = walks.read_tree(schedule, branch, weights, roots, 64)
        return sum((level * jnp.arange(level.shape[1])[None]).mean() for level in levels)

    @partial(jax.jit, static_argnums=0)
    def derivatives(schedule, *point):
        walk = partial(loss, schedule)
        return *jax.jvp(walk, point, direction), *jax.grad(walk, (0, 1, 2))(*point)

    with jax.enable_x64():
        expected = derivatives("level", *point)
        for schedule in ("node", "tile"):
            for found, plain in zip(derivatives(schedule, *point), expected, strict=True):
                np.testing.assert_allclose(found, plain, rtol=1e-8, atol=1e-14, err_msg=schedule)


def plain(x, y):
    return jnp.sin(x) * y**2


def by_hand(x, y, error=1.0):
    def backward(saved, gradient):
        x, y = saved
        return error * gradient * jnp.cos(x) * y**2, gradient * jnp.sin(x) * 2 * y

    return with_backward_pass(lambda x, y: (plain(x, y), (x, y)), backward, x, y)


@pytest.mark.parametrize(
    "transform",
    [
        jax.jacfwd,
        jax.jacrev,
        jax.hessian,
        lambda f: jax.jacfwd(jax.jacfwd(f)),
        lambda f: jax.jacrev(jax.jacfwd(f, 1)),
        lambda f: jax.jacrev(lambda x, y: jax.vmap(f, (1, None))(jnp.stack([x, 2 * x], 1), y), (0, 1)),
        lambda f: lambda x, y: jax.linearize(jax.checkpoint(f), x, y)[1](y, x),
    ],
)
def test_a_hand_written_backward_pass_keeps_every_other_derivative(transform):
    x, y = jnp.array([0.3, -1.2]), jnp.array([2.0, 0.7])
    found, expected = (jax.jit(transform(f))(x, y) for f in (by_hand, plain))
    np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_only_the_gradient_comes_from_the_hand_written_pass():
    wrong, x, y = partial(by_hand, error=3.0), jnp.array(0.0), jnp.array(1.0)
    assert (jax.grad(wrong)(x, y), jax.jacfwd(wrong)(x, y)) == (3, 1)
