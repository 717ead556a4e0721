import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special
from scipy.spatial import distance
from sklearn.linear_model import Ridge
from sklearn.preprocessing import PolynomialFeatures

from treeheap_jax.errors import InputError
from treeheap_jax.probability import posterior, pyramid

EXAMPLE = np.array([0.50, 0.30, 0.15, 0.05])


@pytest.fixture(params=[2, 32])
def fields(request):
    """(sparse, smooth) fields of mass 1, of the least depth and of a greater one."""
    rng = np.random.default_rng(8)
    shape = 6, request.param
    sparse, smooth = rng.poisson(0.4, shape), rng.poisson(0.5, shape) + 0.05
    sparse[:, -1] += 1
    return [field / field.sum(1, keepdims=True) for field in (sparse, smooth)]


def test_worked_example():
    np.testing.assert_allclose(posterior.coarsen(EXAMPLE, 2), [0.8, 0.2], rtol=1e-6)
    np.testing.assert_allclose(pyramid.to_splits(EXAMPLE), [0.8, 0.625, 0.75], rtol=1e-6)
    np.testing.assert_allclose(pyramid.detail_energy(EXAMPLE), [0.36, 0.8 / 16 + 0.2 / 4], rtol=1e-6)
    np.testing.assert_allclose(pyramid.top_k_field(EXAMPLE, 1), [0.4, 0.4, 0.1, 0.1], rtol=1e-6)
    np.testing.assert_allclose(pyramid.top_k_field(EXAMPLE, 2), [0.5, 0.3, 0.1, 0.1], rtol=1e-6)


def test_parents_sum_their_children(fields):
    children = np.stack(pyramid.child_masses(fields[0]), -1)
    nodes = np.hstack([np.ones((6, 1)), children.reshape(6, -1)])
    np.testing.assert_allclose(children.sum(-1), nodes[:, : children.shape[1]], atol=1e-6)


def test_splits_round_trip(fields):
    np.testing.assert_allclose(pyramid.from_splits(pyramid.to_splits(fields[0])), fields[0], atol=1e-6)


def test_path_loss_is_the_leaf_nll(fields):
    field = fields[1][0]
    losses = jax.vmap(pyramid.path_loss, (None, 0))(pyramid.to_splits(field), jnp.arange(len(field) + 1))
    np.testing.assert_allclose(losses, [*-np.log(field), np.nan], atol=2e-5)


def test_cross_entropies_add_up(fields):
    expected = -special.xlogy(*fields).sum(1)
    np.testing.assert_allclose(pyramid.cross_entropy_by_depth(*fields).sum(1), expected, rtol=1e-5)


def test_jensen_shannon_matches_scipy(fields):
    expected = distance.jensenshannon(*fields, axis=1) ** 2
    np.testing.assert_allclose(pyramid.jensen_shannon(*fields), expected, atol=1e-6)


def test_vmap_equals_a_loop_and_gradients_are_finite_at_zero_mass():
    traces = []

    @jax.jit
    @jax.value_and_grad
    def everything(field):
        traces.append(1)
        rebuilt = pyramid.top_k_field(field, 2)
        return (
            pyramid.detail_energy(field).sum()
            + pyramid.cross_entropy_by_depth(rebuilt, field).sum()
            + pyramid.jensen_shannon(field, rebuilt)
            + pyramid.path_loss(pyramid.to_splits(field), jnp.array(0))
        )

    fields = jnp.array([[0, 0, 0.5, 0.5], [1, 0, 0, 0], [0, 0, 0, 0], EXAMPLE.tolist()])
    looped = [everything(field) for field in fields]
    assert len(traces) == 1, "A second call must not compile again."
    values, gradients = jax.vmap(everything)(fields)
    np.testing.assert_allclose(values, [value for value, _ in looped], rtol=1e-6)
    assert np.isfinite(gradients).all()


@pytest.mark.parametrize("degree", [1, 2])
def test_edge_regression_matches_scikit_learn(rng, degree):
    fields, fit = rng.dirichlet([0.6, 2, 1, 3], 200), np.arange(200) % 5 != 0
    parent = np.log(fields[:, :2].sum(1) / fields[:, 2:].sum(1))
    design = PolynomialFeatures(degree, include_bias=False).fit_transform(np.c_[parent, np.zeros(200)])
    residual = total = 0
    for y in np.log(fields[:, ::2] / fields[:, 1::2]).T:
        residual += ((y - Ridge(1e-3).fit(design[fit], y[fit]).predict(design))[~fit] ** 2).sum()
        total += ((y[~fit] - y[fit].mean()) ** 2).sum()
    with jax.enable_x64():
        assert pyramid.edge_r2(fields, degree == 2) == pytest.approx(1 - residual / total, abs=1e-8)


def test_a_field_must_fill_a_tree():
    with pytest.raises(InputError, match="not 6"):
        pyramid.to_splits(jnp.ones(6))
