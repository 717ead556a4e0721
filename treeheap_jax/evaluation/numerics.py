"""Compares a JAX function with a float64 reference on the same inputs."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..errors import InputError

DTYPES = ("float32", "float64")


class Deviation(NamedTuple):
    """How far a function is from its reference, in the output that comes nearest to failing."""

    function: str
    dtype: str
    max_abs_error: float
    max_rel_error: float  # Over the reference values that are larger than their output's tolerance.
    tolerance: float
    passed: bool

    def share_of_tolerance(self) -> float:
        """Returns the error as a share of the tolerance. If that is undefined, it is 0 for a pass, or ∞."""
        if self.tolerance and self.max_abs_error is not None and not np.isnan(self.max_abs_error):
            return self.max_abs_error / self.tolerance
        return 0.0 if self.passed else np.inf


def compare(
    fast: Callable[..., Any],
    reference: Callable[..., Any],
    arguments: Sequence[Any],
    dtype: str = "float32",
    roundings: int | float = 8,
    floor: float = 0.0,
    name: str | None = None,
    least_scale: int | float = 0,
) -> Deviation:
    """Runs `fast` in `dtype` and `reference` in float64, on floating arrays first rounded to `dtype`.

    Both functions may return pytrees. Each output has the tolerance roundings · ε(dtype) · scale + floor,
    where its scale is its largest reference value, or `least_scale` if that is more. `roundings` is how many
    rounding errors the operation may pile up, and `floor` is the reference's error. Give `least_scale`
    where an output is a small difference of large terms, whose errors it inherits. A NaN fails, and so does
    an infinity that only one of the functions has.

    >>> compare(jax.numpy.tanh, np.tanh, [np.linspace(-3, 3, 50)]).passed
    True
    """
    rounded = _cast(list(arguments), dtype)
    with jax.enable_x64(dtype == "float64"):
        found = [np.asarray(leaf) for leaf in jax.tree.leaves(fast(*rounded))]
    with jax.enable_x64(True):  # The reference may use JAX too.
        expected = [np.asarray(leaf) for leaf in jax.tree.leaves(reference(*_cast(rounded, "float64")))]
    _require_comparable(found, expected)
    label, epsilon = name or str(getattr(fast, "__name__", "function")), float(jnp.finfo(dtype).eps)

    outputs = []
    for got, want in (pair for pair in zip(found, expected, strict=True) if pair[0].size):
        got, want = (side.astype(np.float64).ravel() for side in (got, want))
        errors = np.abs(np.subtract(got, want, out=np.zeros_like(want), where=got != want))
        sizes = np.where(np.isfinite(want), np.abs(want), 0)
        error = float(errors.max())
        tolerance = float(roundings * epsilon * sizes.max(initial=least_scale) + floor)
        relative = float((errors[sizes > tolerance] / sizes[sizes > tolerance]).max(initial=0))
        outputs.append(Deviation(label, dtype, error, relative, tolerance, error <= tolerance))
    relative = float(np.max([output.max_rel_error for output in outputs]))
    return max(outputs, key=Deviation.share_of_tolerance)._replace(max_rel_error=relative)


def _require_comparable(found: list[np.ndarray], expected: list[np.ndarray]) -> None:
    shapes = [[leaf.shape for leaf in side] for side in (found, expected)]
    if shapes[0] != shapes[1] or not any(leaf.size for leaf in found):
        raise InputError(
            f"The functions must return values of equal shapes, not {shapes[0]} and {shapes[1]}."
        )
    if any(map(np.iscomplexobj, found + expected)):
        raise InputError(
            "The functions must return real numbers. Return the two parts of a complex one apart."
        )
    for leaf in expected:
        if jnp.issubdtype(leaf.dtype, jnp.floating) and leaf.dtype.itemsize < 8:
            raise InputError(f"The reference must compute in float64, and it returned {leaf.dtype}.")


def directional_derivative(
    function: Callable[[Any], float], point: Any, direction: Any, step: float = 1e-4
) -> float:
    """Returns the five-point finite difference of a function of a pytree. It errs by step⁴ + ε/step."""

    def at(distance: int) -> float:
        return function(jax.tree.map(lambda x, d: x + distance * step * d, point, direction))

    return (8 * (at(1) - at(-1)) - (at(2) - at(-2))) / (12 * step)


def _cast(tree: Any, dtype: str) -> Any:
    def cast(leaf: Any) -> Any:
        if not isinstance(leaf, np.ndarray | np.generic | jax.Array):
            return leaf
        return np.asarray(leaf).astype(dtype if jnp.issubdtype(leaf.dtype, jnp.floating) else leaf.dtype)

    return jax.tree.map(cast, tree)
