"""Large counts, indices out of range and odd labels give the right value, NaN or an error."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from treeheap_jax import codec, readers
from treeheap_jax.data import counts
from treeheap_jax.data.events import Events
from treeheap_jax.errors import InputError
from treeheap_jax.evaluation import bootstrap, measures
from treeheap_jax.evaluation import paired as comparison
from treeheap_jax.probability import posterior, pyramid, recursion
from treeheap_jax.reference import codec as slow_codec
from treeheap_jax.trees import Tree

pytestmark = pytest.mark.usefixtures("unchecked")

KEY = jax.random.key(0)
LARGE = np.array([[3_000_000_000, 1, 7, 2_500_000_000], [1_000_000_000, 5, 4_000_000_000, 0]])


def test_the_prior_of_counts_past_int32():
    found = posterior.log_prior(np.array([[3_000_000_000, 1], [1_000_000_000, 5]]))
    np.testing.assert_allclose(found, np.log([0.75, 0.25]), atol=1e-6)


OF_COUNTS = {
    "log_prior by name": lambda n: posterior.log_prior(counts=n),
    "bin_counts": lambda n: posterior.bin_counts(n, np.array([0, 1, 1, 0]), 2),
    "coarsen": lambda n: posterior.coarsen(n, 2),
    "log_conditionals": posterior.log_conditionals,
    "all_scales": posterior.all_scales,
    "to_splits": pyramid.to_splits,
    "detail_energy": pyramid.detail_energy,
    "cross_entropy_by_depth": lambda n: pyramid.cross_entropy_by_depth(n, n[::-1]),
    "top_k_field": lambda n: pyramid.top_k_field(n, 1),
    "jensen_shannon": lambda n: pyramid.jensen_shannon(n, n[::-1]),
    "smooth": codec.smooth,
    "make_frame": codec.make_frame,
    "pair_nll": lambda n: codec.pair_nll(np.arange(8.0).reshape(2, 4) ** 2, n),
}


@pytest.mark.parametrize("name", OF_COUNTS)
def test_exact_counts_give_what_their_floats_give(name):
    pooled = counts.pool_counts(LARGE, np.arange(4), 4)
    for integers in (pooled, jnp.asarray(pooled // 2, jnp.int32)):  # The sums of the second pass 2³¹.
        found, expected = OF_COUNTS[name](integers), OF_COUNTS[name](np.asarray(integers, np.float32))
        for one, other in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
            np.testing.assert_allclose(one, other, rtol=1e-6, equal_nan=False)


@pytest.mark.parametrize(
    ("logits", "gold"),
    [([np.nan] * 3, 0), ([1.0, np.nan, 0.0], 0), ([0.0, 1.0, 2.0], 3), ([0.0, 1.0, 2.0], -1)],
)
def test_an_event_that_cannot_be_scored_is_no_hit(logits, gold):
    scores = jax.jit(jax.vmap(measures.score))(jnp.array([logits, [0.0, 1.0, 2.0]]), jnp.array([gold, 2]))
    assert np.isnan(scores.nll).tolist() == [True, False] and scores.rank.tolist() == [4, 1]
    summary = measures.summarize(scores)
    assert np.isnan([summary.nll, summary.top1, summary.top5, summary.mrr, summary.ece]).all()
    scores = jax.device_get(scores)
    assert np.isnan(next(comparison.improvements(KEY, [(scores, scores)], np.arange(2), 4))["top1"][0])


def test_the_confidence_has_the_derivative_of_the_top_probability():
    logits = jnp.array([0.3, 1.2, -0.5])
    found = jax.grad(lambda x: measures.score(x, jnp.array(0)).confidence)(logits)
    q = np.exp(logits) / np.exp(logits).sum()
    np.testing.assert_allclose(found, q[1] * (np.eye(3)[1] - q), atol=1e-6)


@pytest.mark.parametrize("index", [-1, 2])
def test_an_index_out_of_range_is_nan_or_an_error(index):
    table, indices = jnp.ones((2, 2)), jnp.array([0, index])
    assert np.isnan(posterior.bin_counts(table, indices, 2)).all()
    assert np.isnan(bootstrap.resampled_mean(bootstrap.make_units(table), indices)).all()
    steps = recursion.trace(posterior.log_prior(table), posterior.all_scales(table), indices[:1], indices[1])
    assert np.isnan(steps.gain).all()
    with pytest.raises(InputError, match="must lie in"):
        counts.pool_counts(np.ones((2, 2), int), np.asarray(indices), 2)
    reader = readers.remedies.remedy("temperature", np.ones((2, 2), int), None)
    with pytest.raises(InputError, match="must lie in"):
        readers.fit(reader, events([[0], [1]])._replace(gold=np.asarray(indices)))


def test_logits_and_counts_of_unequal_shapes_are_refused():
    with pytest.raises(InputError, match=r"\(1, 4\).*\(3, 4\)"):
        codec.pair_nll(jnp.zeros((1, 4)), jnp.ones((3, 4)))


@pytest.mark.parametrize("dtype", [np.uint8, bool, np.int64])
def test_the_bootstrap_of_integers(dtype):
    values = np.array([[1], [0], [0], [0]], dtype)
    for found in (
        bootstrap.bootstrap(KEY, bootstrap.make_units(values), 50),
        bootstrap.sharded_bootstrap(KEY, values, None, 50),
    ):
        assert found.mean == 0.25 and 0 <= found.low[0] < found.high[0] <= 1


@pytest.mark.parametrize(
    ("labels", "size"),
    [([1, 1, 2, 2], 2), ([0, 0, 7, 7], 8), ([-5, -5, 2**40, 2**40], None), (list("aabb"), None)],
)
def test_any_group_labels_work(labels, size):
    values = np.array([[1.0], [2.0], [4.0], [9.0]])
    units = bootstrap.make_units(values, np.array(labels), size)
    assert [bootstrap.resampled_mean(units, jnp.array([i]))[0] for i in range(2)] == [1.5, 6.5]
    assert np.ravel(bootstrap.bootstrap(KEY, units, 50)).tolist() == [4, 1.5, 6.5]


def test_traced_group_labels_need_their_number():
    values, labels, make_units = (
        jnp.arange(4.0)[:, None],
        jnp.array([9, 3, 9, 3]),
        jax.jit(bootstrap.make_units, static_argnums=2),
    )
    assert bootstrap.resampled_mean(make_units(values, labels, 2), jnp.array([0])) == 2
    assert np.isnan(make_units(values, labels, 1).origin).all()
    with pytest.raises(InputError, match="`size`"):
        make_units(values, labels, None)
    with pytest.raises(InputError, match="2 groups"):
        bootstrap.make_units(values, labels, 1)


@pytest.mark.parametrize("level", [95, 1.0, 0.0, -0.5])
def test_a_level_that_is_no_probability_is_refused(level):
    with pytest.raises(InputError, match="between 0 and 1"):
        bootstrap.bootstrap(KEY, bootstrap.make_units(np.ones((3, 1))), 10, level)
    with pytest.raises(InputError, match="between 0 and 1"):
        bootstrap.sharded_bootstrap(KEY, np.ones((3, 1)), level=level)


def events(contexts):
    contexts, zeros = np.array(contexts), np.zeros(len(contexts), int)
    return Events(zeros, contexts, 0 * contexts, np.zeros((len(zeros), 9), int), zeros)


@pytest.mark.parametrize("name", ["naive", "temperature", "repeat", "novelty", "layered", "layered_novelty"])
def test_a_missing_context_adds_no_evidence(rng, name):
    reader = readers.remedies.remedy(name, rng.negative_binomial(0.8, 0.05, (12, 8)), Tree(np.arange(8), 3))
    reader = reader.with_params(**dict.fromkeys(reader.free_params, 0.6))
    found = reader.log_posteriors(events([[7, 2, -1, -1], [-1, 7, -1, 2], [-1, -1, -1, -1]]))
    alone = reader.log_posteriors(events([[7, 2]]))[0]
    np.testing.assert_allclose(found, [alone, alone, reader.arrays["log_prior"]], atol=1e-5)


def test_a_loaded_reader_keeps_its_number_of_contexts(treeheap, release, rng):
    workdir, four = release.workdirs / "calibration", events(rng.integers(32, size=(5, 4)))
    rows = [
        row
        for row in treeheap.read(workdir)["tables"]["readers"]
        if (row["reader"], row["split"]) == ("naive", "dev")
    ]
    m = min(rows, key=lambda row: row["nll"])["contexts"]
    reader = readers.load_reader(workdir / "checkpoints/naive")
    assert m < 4
    np.testing.assert_array_equal(reader.log_posteriors(four), reader.log_posteriors(four.nearest(m)))
    np.testing.assert_array_equal(reader.score(four).nll, reader.score(four.nearest(m)).nll)


@pytest.mark.parametrize("recipe", ["tuned", "published"])
def test_the_recipe_of_a_misspelt_arm_is_refused(recipe):
    with pytest.raises(InputError, match="no arm 'evidnce_fold'"):
        codec.make_recipe(recipe, "evidnce_fold")


@pytest.mark.parametrize(
    ("arm", "damage"),
    [
        ("addressed", lambda w: [w.pop(name) for name in ("scales", "shifts", "inward", "outward")]),
        ("addressed", lambda w: w.update(scales=w["scales"][:2], shifts=w["shifts"][:2])),
        ("compact", lambda w: w.update(steps=w["steps"][:1])),
        ("a19", lambda w: w["read"]["norm"].pop("bias")),
        ("evidence_fold", lambda w: w["fold"]["norm"].update(bias=w["fold"]["norm"]["scale"])),
    ],
)
def test_the_reference_sees_a_missing_or_a_spare_part(release, arm, damage):
    (path,) = release.workdirs.glob(f"codec/checkpoints/{arm}-*")
    trained = codec.load_codec(path)
    inputs = trained.params["params"], np.full((1, 256), 1 / 256), *trained.frame
    assert slow_codec.ARCHITECTURES[arm].read_levels(*inputs).shape == (9, 1, 256)
    damage(trained.params["params"])
    with pytest.raises(ValueError, match="The weights"):
        slow_codec.ARCHITECTURES[arm].read_levels(*inputs)
