"""Arithmetic that stays right at the edges: zero masses, large counts and indices out of range."""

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
    """√x, with value and gradient 0 at x = 0."""
    return jnp.where(x > 0, jnp.sqrt(jnp.where(x > 0, x, 1)), 0)


def safe_log(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """log x, held at log 10⁻³⁰ below that."""
    return jnp.log(jnp.maximum(x, _FLOOR))


def dot(left: Array, right: Array) -> Array:
    """A matrix product in full precision. By default a GPU rounds the factors to TF32."""
    return jnp.matmul(left, right, precision="highest")


def nan_if_outside(indices: Int[Array, "*shape"], size: int) -> Float[Array, "*shape"]:
    """0 for an index in 0..size-1 and NaN for any other. Add it to a lookup, which JAX would clamp."""
    return jnp.where(_inside(indices, size), 0.0, jnp.nan)


def nan_if_any_outside(indices: Int[Array, "*shape"], size: int) -> Float[Array, ""]:
    """As `nan_if_outside`, for a result that depends on all the indices."""
    return jnp.where(_inside(indices, size).all(), 0.0, jnp.nan)


def _inside(indices: Array, size: int) -> Array:
    return (indices >= 0) & (indices <= min(size - 1, jnp.iinfo(indices.dtype).max))


def as_floats(values: Any) -> Any:
    """An array of integers or booleans in JAX's floating type. Anything else is returned as it is."""
    if isinstance(values, np.ndarray | jax.Array) and not jnp.issubdtype(values.dtype, jnp.inexact):
        return values.astype(jnp.result_type(float))
    return values


def takes_integers(*names: str) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """Applies `as_floats` to the named arguments. It goes outside `jit`, which would wrap int64 at 2³¹."""

    def decorate(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        order = list(inspect.signature(function).parameters)
        places = {order.index(name) for name in names}

        @wraps(function, updated=())
        def converting(*args: Any, **kwargs: Any) -> Result:
            by_place = [as_floats(value) if i in places else value for i, value in enumerate(args)]
            by_name = {name: as_floats(value) if name in names else value for name, value in kwargs.items()}
            return function(*by_place, **by_name)  # type: ignore[arg-type]

        return converting

    return decorate
