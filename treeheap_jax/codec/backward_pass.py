"""Gives a function a hand-written backward pass, and keeps JAX's other derivatives of it working.

`jax.custom_vjp` would forbid `jax.jvp`. Here the output's tangent is a JAX primitive instead. Evaluating the
primitive runs `jax.jvp` of the forward pass, and transposing it, as `jax.grad` does, runs the backward pass.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

# Its operands are the leaves of (outputs, inputs, saved, the inputs' tangents). It is linear in the last.
_tangent = Primitive("tangent_with_backward_pass")
_tangent.multiple_results = True


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def with_backward_pass(forward: Callable[..., Any], backward: Callable[..., Any], *inputs: Any) -> Any:
    """Returns the outputs of `forward(*inputs) -> (outputs, saved)`.

    `backward(saved, the outputs' gradients)` returns the inputs' gradients. Neither may close over a tracer.
    """
    return forward(*inputs)[0]


@with_backward_pass.defjvp
def _outputs_and_tangents(forward: Any, backward: Any, inputs: Any, tangents: Any) -> tuple[Any, Any]:
    outputs, saved = forward(*inputs)
    operands, structure = jax.tree.flatten((outputs, inputs, saved, tangents))
    changes = _tangent.bind(*operands, forward=forward, backward=backward, structure=structure)
    return outputs, jax.tree.unflatten(jax.tree.structure(outputs), changes)


def _evaluate(*operands: Any, forward: Any, backward: Any, structure: Any) -> list[Any]:
    _, inputs, _, tangents = structure.unflatten(operands)
    return jax.tree.leaves(jax.jvp(lambda *inputs: forward(*inputs)[0], inputs, tangents)[1])


def _transpose(incoming: Any, *operands: Any, forward: Any, backward: Any, structure: Any) -> list[Any]:
    outputs, _, saved, _ = structure.unflatten(operands)
    incoming = jax.tree.unflatten(jax.tree.structure(outputs), map(ad.instantiate_zeros, incoming))
    gradients = jax.tree.leaves(backward(saved, incoming))
    return [None] * (len(operands) - len(gradients)) + gradients


def _batch(operands: Any, axes: Any, *, forward: Any, backward: Any, structure: Any) -> tuple[Any, list[int]]:
    pairs = list(zip(operands, axes, strict=True))
    size = next(operand.shape[axis] for operand, axis in pairs if axis is not None)
    operands = [batching.bdim_at_front(operand, axis, size) for operand, axis in pairs]
    changes = _tangent.bind(
        *operands, forward=jax.vmap(forward), backward=jax.vmap(backward), structure=structure
    )
    return changes, [0] * len(changes)


def _differentiate(operands: Any, tangents: Any, **passes: Any) -> Any:
    return jax.jvp(partial(_evaluate, **passes), list(operands), [*map(ad.instantiate_zeros, tangents)])


_tangent.def_impl(_evaluate)
_tangent.def_abstract_eval(lambda *types, structure, **_: jax.tree.leaves(structure.unflatten(types)[0]))
mlir.register_lowering(_tangent, mlir.lower_fun(_evaluate, multiple_results=True))
ad.primitive_transposes[_tangent] = _transpose
ad.primitive_jvps[_tangent] = _differentiate
batching.primitive_batchers[_tangent] = _batch
