import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from treeheap_jax import codec as codecs
from treeheap_jax.codec import base, published
from treeheap_jax.errors import InputError
from treeheap_jax.reference import codec as slow

COUNTS = np.random.default_rng(0).negative_binomial(0.5, 0.1, (5, 16)).astype(np.float32)


def noisy_weights(module, p, frame):
    """The head starts at zero, which would hide every other layer."""
    rng, shapes = np.random.default_rng(1), jax.eval_shape(module.init, jax.random.key(0), p, frame)
    return jax.tree.map(lambda x: rng.normal(0.1, 0.3, x.shape).astype(np.float32), shapes)


def size(arm, dim):
    p = jnp.ones((1, 1024))
    shapes = jax.eval_shape(codecs.make_codec(arm, dim).init, jax.random.key(0), p, codecs.make_frame(p))
    return sum(leaf.size for leaf in jax.tree.leaves(shapes))


@pytest.mark.parametrize(("dim", "published"), [(4, 249), (8, 881), (16, 3297)])
def test_parameter_budgets(dim, published):
    assert [size(arm, dim) for arm in codecs.arms.PUBLISHED_ARMS] == [published] * 4
    assert size("compact", dim) <= published
    assert size("addressed", dim) <= dim * (512 + 1024)


def test_worked_example_of_the_residual_features():
    features = base.raw_features(jnp.array([[0.20, 0.10, 0.35, 0.35]]), jnp.array([0.40, 0.30, 0.15, 0.15]))
    np.testing.assert_allclose(features[2, 0], [-0.693, -1.099, 0.847, 0.847], atol=5e-4)
    np.testing.assert_allclose(features[3, 0], np.sqrt(0.2) * np.array([-1, -1, 1, 1]), atol=1e-6)


def test_worked_example_of_the_detail():
    common, detail = published.common_and_detail(
        jnp.ones((1, 2)), jnp.zeros((1, 2)), jnp.array([[0.8, 1], [0.2, 0]])
    )
    np.testing.assert_allclose([common[0], detail[0]], [[0.8, 1], [0.4, 0]], atol=1e-6)


@pytest.mark.parametrize(("arm", "contexts"), [*((arm, 16) for arm in codecs.arms.ARMS), ("addressed", 256)])
def test_arm_against_the_reference_and_its_promises(arm, contexts):
    counts = np.random.default_rng(0).negative_binomial(0.5, 0.1, (5, contexts)).astype(np.float32)
    module, p, frame = codecs.make_codec(arm, 8, contexts), codecs.smooth(counts), codecs.make_frame(counts)
    assert bool(getattr(module, "branchings", 0)) == (contexts == 256), "Both of addressed's READs must run."
    weights = noisy_weights(module, p, frame)

    @jax.jit
    def forward(p):
        bound = module.bind(weights)
        roots = bound.fold(p, frame)
        return bound(p, frame), jnp.stack(bound.read_levels(roots, frame)), bound.read(roots[::-1], frame)

    (whole, levels, swapped), reference = forward(p), slow.ARCHITECTURES[arm]
    expected = reference.read_levels(weights["params"], *(np.asarray(x, float) for x in (p, *frame)))
    np.testing.assert_allclose(levels, expected, atol=2e-4)
    loss = module.apply(weights, list(levels), jnp.asarray(counts), method="loss")
    assert loss == pytest.approx(reference.loss(expected, counts), abs=2e-4)
    # Nothing bypasses the root: a target that is handed another's root gets the other's output.
    np.testing.assert_allclose(swapped, whole[::-1], atol=1e-5)
    assert np.abs(swapped - whole).max() > 1e-3
    flat = np.full(contexts, 1 / contexts) if arm == "a19" else frame.background
    np.testing.assert_allclose(jax.nn.log_softmax(levels[0]), np.tile(np.log(flat), (5, 1)), atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("arm", ["a19", "evidence_fold", "compact", "addressed"])
def test_both_modes_of_differentiation_match_differences_and_stay_finite_at_zero_mass(arm, rng):
    module = codecs.make_codec(arm, 4, 16)
    module = module.clone(branchings=2) if arm == "addressed" else module
    with jax.enable_x64():
        counts = jnp.asarray(COUNTS[:3], float)
        p, frame = codecs.smooth(counts), codecs.make_frame(counts)
        weights = jax.tree.map(np.float64, noisy_weights(module, p, frame))
        direction = jax.tree.map(lambda x: x * rng.normal(size=x.shape), (weights, p))

        def loss(weights, p):
            return codecs.pair_nll(module.apply(weights, p, frame), counts)

        @jax.jit
        def derivatives(*point):
            return *jax.jvp(loss, point, direction), jax.grad(loss, (0, 1))(*point)

        def moved(step):
            return derivatives(*optax.tree.add_scale((weights, p), step, direction))

        _, forward, gradient = moved(0.0)
        difference = (moved(1e-6)[0] - moved(-1e-6)[0]) / 2e-6
        assert abs(difference) > 1e-3
        np.testing.assert_allclose([forward, optax.tree.vdot(gradient, direction)], difference, rtol=1e-6)
        at_zero_mass = derivatives(weights, jnp.stack([jnp.eye(16)[3], jnp.zeros(16), frame.background]))
        assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(at_zero_mass))


def test_impossible_codecs_are_named():
    with pytest.raises(InputError, match="power of two"):
        codecs.make_codec(contexts=100)
    with pytest.raises(InputError, match="no arm 'a21'"):
        codecs.make_codec("a21")


@pytest.mark.parametrize("dim", [1, 2, 3, 4, 8, 16, 64])
def test_addressed_branches_as_often_as_the_reference_says(dim):
    for contexts in 2 ** np.arange(2, 13):
        module = codecs.make_codec("addressed", dim, int(contexts))
        assert module.branchings == slow.ARCHITECTURES["addressed"].branchings(int(contexts), dim)
