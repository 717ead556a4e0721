import jax
import jax.numpy as jnp
import pytest

from treeheap_jax.experiments.numerics import cases as numerics_cases
from treeheap_jax.probability import posterior


def failed(results):
    return {(row["function"], row["dtype"]) for row in results["tables"]["errors"] if not row["passed"]}


@pytest.mark.slow
def test_every_function_agrees_in_both_dtypes(treeheap, tmp_path, optimised):
    outcome = treeheap.fresh("numerics", tmp_path, "--arms=compact,evidence_fold")
    assert outcome.status == 0, outcome.err
    results = treeheap.read(tmp_path)
    rows = {(row["function"], row["dtype"]): row for row in results["tables"]["errors"]}
    assert all(row["max_abs_error"] <= row["tolerance"] for row in rows.values())
    assert rows["closure", "float64"]["tolerance"] == 1e-10
    assert rows["evidence_fold: gradient", "float64"]["max_abs_error"] < 1e-8
    for task in ("next", "translation"):
        assert rows[f"tree, {task}: decoder", "float64"]["max_abs_error"] < 1e-12


@pytest.mark.slow
def test_a_wrong_smoothing_fails(treeheap, tmp_path, monkeypatch):
    right = posterior.log_conditionals
    monkeypatch.setattr(
        posterior, "log_conditionals", lambda *inputs, **_: right(*inputs[:3], smoothing="scale")
    )
    monkeypatch.setattr(numerics_cases, "codec_cases", lambda *_: [])
    outcome = treeheap("numerics", tmp_path)
    assert outcome.status == 1 and "log_conditionals, leaf" in outcome.err
    assert failed(treeheap.read(tmp_path)) == {("log_conditionals, leaf", f"float{n}") for n in (32, 64)}


@pytest.fixture
def products_in_half_precision(monkeypatch):
    """As a GPU's TF32 does: ten bits of each factor's mantissa."""
    exact = jnp.matmul

    def rounded(*factors, precision=None):
        return exact(*(jax.lax.reduce_precision(x, 8, 10) for x in factors), precision=precision)

    monkeypatch.setattr(jnp, "matmul", rounded)
    jax.clear_caches()
    yield
    jax.clear_caches()


@pytest.mark.slow
def test_products_in_half_precision_fail(treeheap, tmp_path, products_in_half_precision):
    assert treeheap("numerics", tmp_path).status == 1
    found = failed(treeheap.read(tmp_path))
    assert {(name, "float32") for name in ("bootstrap", "compact: logits", "compact: gradient")} <= found
    assert ("log_posterior", "float32") not in found
