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
    assert loaded == {"moved", "reference"}
