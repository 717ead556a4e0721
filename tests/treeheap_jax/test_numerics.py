import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import pytest

from treeheap_jax.errors import InputError
from treeheap_jax.evaluation.numerics import compare, directional_derivative

X = np.linspace(0.1, 3, 50)


def test_tolerance_follows_the_dtype():
    def slightly_off(x):
        return jnp.exp(x) + 1e-9

    assert compare(slightly_off, np.exp, [X], "float32").passed
    assert not compare(slightly_off, np.exp, [X], "float64").passed
    assert compare(jnp.exp, np.exp, [X], "float64").passed


def test_errors_are_the_largest_ones():
    found = compare(lambda x: x * 1.5, lambda x: x, [X], "float64")
    assert (found.max_abs_error, found.max_rel_error) == pytest.approx((1.5, 0.5))


@pytest.mark.parametrize(
    ("fast", "slow", "passed"), [(np.nan, np.nan, False), (np.inf, 1.0, False), (-np.inf, -np.inf, True)]
)
def test_values_that_are_not_finite(fast, slow, passed):
    assert compare(lambda: jnp.array([fast, 1.0]), lambda: np.array([slow, 1.0]), []).passed == passed


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
@pytest.mark.parametrize("library", [np, jnp])
def test_the_reference_runs_in_float64(dtype, library):
    def cancelling(x):
        return library.add(x, x.dtype.type(1024)) - x.dtype.type(1024)

    x = X.astype(jnp.dtype(dtype))
    error = np.abs(np.asarray(cancelling(x), np.float64) - x.astype(np.float64)).max()
    found = compare(cancelling, cancelling, [X], dtype)
    assert not found.passed and found.max_abs_error == pytest.approx(error)
    assert compare(jnp.tanh, library.tanh, [X], dtype).passed


@pytest.mark.parametrize("small", [1.0, 1e-9])
def test_each_output_is_judged_at_its_own_scale(small):
    def outputs(factor):
        return lambda x: {"large": 1e6 / 3 * x, "small": factor * small * x}

    assert compare(outputs(1), outputs(1), [X]).passed
    found = compare(outputs(1.01), outputs(1), [X])
    assert not found.passed and found.max_rel_error == pytest.approx(0.01, rel=1e-3)
    assert found.max_abs_error / small == pytest.approx(0.03, rel=1e-3)
    assert found.tolerance / small == pytest.approx(8 * 2**-23 * 3)


def test_a_difference_may_be_judged_at_the_scale_of_its_terms():
    functions = (lambda x: jnp.sin(x) ** 2 + jnp.cos(x) ** 2 - 1), np.zeros_like
    assert not compare(*functions, [X]).passed and compare(*functions, [X], least_scale=1).passed


@pytest.mark.parametrize("wrong", [np.nan, np.inf, 1e-3])
def test_a_wrong_later_output_fails(wrong):
    assert not compare(lambda x: (x / 3, wrong), lambda x: (x / 3, 0.0), [X]).passed


@pytest.mark.parametrize(("dtype", "message"), [("float32", "in float64"), ("complex128", "real numbers")])
def test_a_reference_of_another_type_is_refused(dtype, message):
    with pytest.raises(InputError, match=message):
        compare(lambda x: x, lambda x: x.astype(dtype), [X])


def test_shapes_must_agree():
    with pytest.raises(InputError, match="equal shapes"):
        compare(lambda x: x[:, None], lambda x: x, [X])


def test_finite_difference():
    slope = directional_derivative(lambda w: np.sin(w["x"]).sum(), {"x": X}, {"x": X})
    assert slope == pytest.approx((X * np.cos(X)).sum(), abs=1e-9)


def test_the_reference_loads_neither_jax_nor_the_fast_path():
    code = "import sys, treeheap_jax.reference; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.split()
    assert "jax" not in modules
    loaded = {name.split(".")[1] for name in modules if name.startswith("treeheap_jax.")}
    assert loaded == {"reference"}
