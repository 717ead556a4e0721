"""What a GPU does otherwise than a CPU, checked on the CPU."""

import os
import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from treeheap_jax import codec as codecs
from treeheap_jax import training
from treeheap_jax.devices import choices, lookups, sharding
from treeheap_jax.errors import InputError
from treeheap_jax.evaluation import bootstrap
from treeheap_jax.experiments import CodecConfig
from treeheap_jax.probability import scoring
from treeheap_jax.reference import posterior as slow
from treeheap_jax.sentence import loss as sentence_loss
from treeheap_jax.sentence.light_keys import light_key
from treeheap_jax.sentence.tree import TreeNetwork
from treeheap_jax.translation import pairs as translation_loss
from treeheap_jax.translation.networks import TreeTranslator


@pytest.fixture(autouse=True)
def as_on_a_gpu(monkeypatch):
    jax.devices()
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")


@pytest.fixture
def deterministic(monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", os.environ.get("XLA_FLAGS", ""))
    monkeypatch.setattr("jax._src.xla_bridge.backends_are_initialized", lambda: False)
    choices.make_deterministic()


@pytest.fixture
def calls(monkeypatch):
    """The shapes of the arguments of each call that `map_rows` makes."""
    seen, compiled = [], sharding._compiled

    def watched(*how):
        def call(shared, rows):
            seen.append(tuple(leaf.shape for leaf in jax.tree.leaves((shared, rows))))
            return compiled(*how)(shared, rows)

        return call

    monkeypatch.setattr(sharding, "_compiled", watched)
    return seen


def float_sums(function, *arguments):
    return re.findall(r"f32\[[\d,]*\] = scatter-add", str(jax.make_jaxpr(function)(*arguments)))


@pytest.mark.parametrize(("shape", "axis"), [((5,), 0), ((40, 3), 0), ((2, 5, 3), 1), ((2, 40), 1)])
def test_a_lookup_has_the_usual_gradient_without_a_float_scatter(rng, deterministic, shape, axis):
    table, indices = rng.normal(size=shape).astype(np.float32), rng.integers(1, shape[axis], size=(4, 6))
    weights = rng.normal(size=np.take(table, indices, axis).shape).astype(np.float32)

    def total(take, table):
        return (take(table, indices, axis) ** 2 * weights).sum()

    ours, usual = (jax.value_and_grad(partial(total, take)) for take in (lookups.take, jnp.take))
    assert float_sums(usual, table) and not float_sums(ours, table)
    for found, expected in zip(jax.jit(ours)(table), jax.jit(usual)(table), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("kind", [TreeNetwork, TreeTranslator])
def test_no_gradient_of_a_tree_network_scatters_floats(deterministic, kind):
    network = kind(50, dim=4, hidden=4, layers=1, heads=2, reach=2)
    variables = jax.eval_shape(network.init, jax.random.key(0), *network.example())
    lines = jnp.zeros((1, 256), jnp.int32), jnp.ones((1, 256), bool)  # Long enough to be read in blocks.
    shared = sentence_loss.Candidates.for_counts(np.arange(50), 8), np.array(0, np.int32)
    if kind is TreeNetwork:
        loss = partial(sentence_loss.line_loss, batch=lines, shared=sentence_loss.Shared(*shared))
    else:
        shared = sentence_loss.Shared(*shared, np.array(0.1, np.float32))
        loss = partial(translation_loss.pair_loss, batch=lines * 2, shared=shared)
    assert not float_sums(jax.grad(lambda own: loss(network, own, key=jax.random.key(0)).total), variables)


def test_a_whole_step_with_muon_has_no_rounded_product_and_no_float_scatter(deterministic):
    network = TreeNetwork(50, dim=4, hidden=4, layers=1, heads=2, reach=2)
    trainer = training.Trainer(
        network, sentence_loss.line_loss, training.MuonRecipe(batch=4), 1, keys=light_key
    )
    state = trainer.init([0], *network.example())
    batch = np.zeros((1, 4, 1, 2, 16), np.int32), np.ones((1, 4, 1, 2, 16), bool)
    shared = sentence_loss.Shared(
        sentence_loss.Candidates.for_counts(np.arange(50), 8), np.array(0, np.int32)
    )
    gradient_of, update = trainer._programs(choices.training_mesh(1, 4), 4)

    def step(state):
        return update(state, gradient_of(state, batch, shared))

    products = re.findall("stablehlo.dot_general.*", jax.jit(step).lower(state).as_text())
    assert products and all("HIGHEST, HIGHEST" in product for product in products)
    assert not float_sums(step, state)


def test_deterministic_mode_is_refused_once_jax_has_started():
    with pytest.raises(InputError, match="too late.*xla_gpu_deterministic_ops"):
        choices.make_deterministic()


def test_units_are_summed_without_a_float_scatter(rng):
    values, groups = rng.normal(size=(99, 2)).astype(np.float32), 3 * rng.integers(7, size=99)
    traced = partial(bootstrap.make_units, size=8)
    assert not float_sums(traced, values, groups)
    expected = [(values[groups == label] - values[:1]).sum(0) for label in np.unique(groups)]
    np.testing.assert_allclose(bootstrap.make_units(values, groups).sums, expected, atol=1e-5)
    np.testing.assert_allclose(jax.jit(traced)(values, groups).sums, [*expected, [0, 0]], atol=1e-5)


def test_scoring_has_few_shapes_and_little_padding(rng, calls):
    targets, events, needed = 8192, 3000, 0
    for size, seen in [(1, 1), (2, 4), (8, 2), (16, 1), (16, 4)]:
        counts = rng.gamma(0.7, 5, (targets, size))
        prior, table = slow.log_prior(counts), slow.log_conditionals(counts, size)
        bins, gold = rng.integers(size, size=(events, seen)), rng.integers(targets, size=events)
        found = scoring.score_events(prior.astype(np.float32), table.astype(np.float32), bins, gold)
        expected = slow.scores(slow.log_posterior(prior, table, bins[::100]), gold[::100])
        np.testing.assert_allclose(found.nll[::100], expected["nll"], atol=1e-4)
        needed += len(scoring._group(bins, gold, size, targets)[0][0])
    assert len(set(calls)) == 2  # With 16 golds to a posterior, and with one.
    assert sum(shapes[-1][0] for shapes in calls) < 1.6 * needed


def test_the_bootstrap_draws_few_spare_resamples(calls, monkeypatch):
    monkeypatch.setattr(choices, "chunk_rows", lambda _: 335)  # As for 50,000 events.
    bootstrap.sharded_bootstrap(jax.random.key(0), np.zeros((50, 1), np.float32), resamples=1000)
    assert 1000 <= sum(shapes[-1][0] for shapes in calls) < 1050


def test_the_default_group_of_seeds_keeps_within_the_limit_on_memory():
    assert CodecConfig(seeds=range(8)).seeds_in_a_group() == 8
    assert CodecConfig(seeds=range(8), context_vocab=4096, dims=[256]).seeds_in_a_group() == 2


def test_compact_keeps_its_levels_apart_in_the_backward_pass_too():
    module, p = codecs.make_codec("compact", 4, 16), jax.ShapeDtypeStruct((2, 16), "f4")
    frame = jax.eval_shape(codecs.make_frame, p)
    arguments = jax.eval_shape(module.init, jax.random.key(0), p, frame), p, frame, p
    loss = partial(module.apply, method="objective")
    forward, both = (str(jax.make_jaxpr(f)(*arguments)).count("barrier") for f in (loss, jax.grad(loss)))
    assert 0 < forward < both


def test_a_larger_tree_does_not_compile_more_cells():
    def products(contexts):
        module, p = codecs.make_codec("evidence_fold", 4, contexts), jax.ShapeDtypeStruct((2, contexts), "f4")
        frame = jax.eval_shape(codecs.make_frame, p)
        weights = jax.eval_shape(module.init, jax.random.key(0), p, frame)
        gradient = jax.grad(partial(module.apply, method="objective"))
        return str(jax.make_jaxpr(gradient)(weights, p, frame, p)).count("dot_general")

    assert 0 < products(64) == products(1024)
