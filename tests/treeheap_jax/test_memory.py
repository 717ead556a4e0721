"""The largest compiled programs of default runs, with a GPU's chunk sizes and layouts, fit a 24 GB card."""

from functools import partial

import jax
import jax.numpy as jnp
import pytest

from treeheap_jax import codec as codecs
from treeheap_jax.devices import choices
from treeheap_jax.evaluation import bootstrap
from treeheap_jax.probability import scoring

TARGETS, MOST_BYTES = 8192, 8e9


def floats(*shape):
    return jax.ShapeDtypeStruct(shape, jnp.float32)


def integers(*shape):
    return jax.ShapeDtypeStruct(shape, jnp.int32)


def groups(rows):
    return integers(rows, 4), integers(rows, scoring._GOLDS_PER_GROUP)


def memory(function, *arguments):
    sizes = jax.jit(function).lower(*arguments).compile().memory_analysis()
    return sizes.temp_size_in_bytes + sizes.argument_size_in_bytes + sizes.output_size_in_bytes


@pytest.fixture(autouse=True)
def as_on_a_gpu(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")


def test_scoring():
    arguments = (floats(TARGETS), floats(4096, TARGETS)), groups(choices.chunk_rows(TARGETS))
    assert 1e8 < memory(jax.vmap(scoring._score_group, (None, 0)), *arguments) < MOST_BYTES


def test_recursion():
    rows, tables = choices.wide_chunk_rows(TARGETS), [floats(2**d, TARGETS) for d in range(5)]
    arguments = (floats(TARGETS), tables), groups(rows)
    assert 1e8 < memory(jax.vmap(scoring._trace_group, (None, 0)), *arguments) < MOST_BYTES


def test_bootstrap_memory_does_not_grow_with_the_resamples():
    units = bootstrap.Units(floats(15), floats(50_001, 15), floats(50_001))
    assert memory(partial(bootstrap.bootstrap, resamples=1_000_000), jax.random.key(0), units) < MOST_BYTES


@pytest.mark.slow
def test_a_training_step_of_eight_seeds():
    module, p = codecs.make_codec("evidence_fold"), floats(64, 1024)
    frame = jax.eval_shape(codecs.make_frame, p)
    weights = jax.tree.map(
        lambda x: floats(8, *x.shape), jax.eval_shape(module.init, jax.random.key(0), p, frame)
    )
    gradient = jax.vmap(jax.grad(partial(module.apply, method="objective")), (0, None, None, None))
    assert 1e8 < memory(gradient, weights, p, frame, p) < MOST_BYTES
