"""Provides arithmetic that stays right at the edges: zero masses, large counts and indices out of range."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_FLOOR = 1e-30


def safe_sqrt(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Returns √x, whose value and gradient are both 0 at x = 0."""
    return jnp.where(x > 0, jnp.sqrt(jnp.where(x > 0, x, 1)), 0)


def safe_log(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Returns log x, or log 10⁻³⁰ for any smaller x."""
    return jnp.log(jnp.maximum(x, _FLOOR))


def safe_divide(part: Array, whole: Array, otherwise: float) -> Array:
    """Returns part / whole, or `otherwise` where the whole is 0. Its gradient is finite there too."""
    return jnp.where(whole > 0, part / jnp.where(whole > 0, whole, 1), otherwise)


def dot(left: Array, right: Array) -> Array:
    """Multiplies two matrices in full precision. By default a GPU would round the factors to TF32."""
    return jnp.matmul(left, right, precision="highest")


def nan_if_outside(indices: Int[Array, "*shape"], size: int) -> Float[Array, "*shape"]:
    """Returns 0 for each index in 0..size-1, and NaN for any other.

    JAX clamps an index that is out of range. Adding this to the result of a lookup makes the fault visible.
    """
    inside = (indices >= 0) & (indices <= min(size - 1, jnp.iinfo(indices.dtype).max))
    return jnp.where(inside, 0.0, jnp.nan)


def nan_if_any_outside(indices: Int[Array, "*shape"], size: int) -> Float[Array, ""]:
    """Returns 0 if all the indices lie in 0..size-1, and NaN otherwise."""
    return jnp.where(jnp.isnan(nan_if_outside(indices, size)).any(), jnp.nan, 0.0)


def _as_floats(values: Any) -> Any:
    """Converts an array of integers or booleans to JAX's float type, and returns anything else unchanged."""
    if isinstance(values, np.ndarray | jax.Array) and not jnp.issubdtype(values.dtype, jnp.inexact):
        return values.astype(jnp.result_type(float))
    return values


def takes_integers(*names: str) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """Makes a decorator that converts the named arguments to floats, if they are arrays of integers.

    Put it outside `jax.jit`, which would wrap an int64 count at 2³¹.
    """

    def decorate(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        order = list(inspect.signature(function).parameters)
        places = {order.index(name) for name in names}

        @wraps(function, updated=())
        def converting(*args: Any, **kwargs: Any) -> Result:
            by_place = [_as_floats(value) if i in places else value for i, value in enumerate(args)]
            by_name = {name: _as_floats(value) if name in names else value for name, value in kwargs.items()}
            return function(*by_place, **by_name)  # type: ignore[arg-type]

        return converting

    return decorate
