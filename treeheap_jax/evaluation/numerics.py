"""Compares a JAX function with a float64 reference on the same inputs."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from ..errors import InputError

DTYPES = ("float32", "float64")


class Comparison(NamedTuple):
    function: str
    dtype: str
    max_abs_error: float
    max_rel_error: float  # Over the reference values that are larger than the tolerance.
    tolerance: float
    passed: bool


def compare(
    fast: Callable[..., Any],
    reference: Callable[..., Any],
    arguments: Sequence[Any],
    dtype: str = "float32",
    roundings: int | float = 8,
    floor: float = 0.0,
    name: str | None = None,
) -> Comparison:
    """Runs `fast` in `dtype` and `reference` in float64, on floating arrays first rounded to `dtype`.

    The tolerance is roundings · ε(dtype) · max(1, the largest reference value) + floor. `roundings` is how
    many rounding errors the operation may pile up, and `floor` is the reference's own error. Both
    functions may return pytrees. A NaN fails, and so does an infinity that only one of them has.

    >>> compare(jax.numpy.tanh, np.tanh, [np.linspace(-3, 3, 50)]).passed
    True
    """
    rounded = _cast(list(arguments), dtype)
    with jax.enable_x64(dtype == "float64"):
        found = [np.asarray(leaf) for leaf in jax.tree.leaves(fast(*rounded))]
    expected = [np.asarray(leaf) for leaf in jax.tree.leaves(reference(*_cast(rounded, "float64")))]
    shapes = [[leaf.shape for leaf in side] for side in (found, expected)]
    if shapes[0] != shapes[1] or not any(leaf.size for leaf in found):
        raise InputError(
            f"The functions must return values of equal shapes, not {shapes[0]} and {shapes[1]}."
        )
    got, want = (
        np.concatenate([leaf.ravel() for leaf in side]).astype(np.float64) for side in (found, expected)
    )
    errors = np.abs(np.subtract(got, want, out=np.zeros_like(want), where=got != want))
    sizes = np.where(np.isfinite(want), np.abs(want), 0)
    tolerance = float(roundings * np.finfo(dtype).eps.item() * sizes.max(initial=1) + floor)
    relative = (errors[sizes > tolerance] / sizes[sizes > tolerance]).max(initial=0)
    label = name or str(getattr(fast, "__name__", "function"))
    return Comparison(
        label, dtype, float(errors.max()), float(relative), tolerance, bool(errors.max() <= tolerance)
    )


def directional_derivative(
    function: Callable[[Any], float], point: Any, direction: Any, step: float = 1e-4
) -> float:
    """The five-point finite difference of a function of a pytree. Its error is near step⁴ + ε/step."""

    def at(distance: int) -> float:
        return function(jax.tree.map(lambda x, d: x + distance * step * d, point, direction))

    return (8 * (at(1) - at(-1)) - (at(2) - at(-2))) / (12 * step)


def _cast(tree: Any, dtype: str) -> Any:
    def cast(leaf: Any) -> Any:
        if not isinstance(leaf, np.ndarray | jax.Array):
            return leaf
        return np.asarray(leaf).astype(dtype if np.issubdtype(leaf.dtype, np.floating) else leaf.dtype)

    return jax.tree.map(cast, tree)
