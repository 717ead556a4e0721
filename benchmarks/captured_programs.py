"""Captures the programs that a run would compile on a GPU, by running it on the CPU with a GPU's choices.

JAX has no public hook for this, so it wraps two functions of `jax._src.pjit`.
"""

import inspect
import math
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any, NamedTuple
from unittest import mock

import jax
import numpy as np
from jax._src import pjit
from jax._src.interpreters import mlir

from treeheap_jax.training import Trainer

_LONG_LINES, _LARGE_ARRAY = 400, 1 << 21
# The region of a scatter names the type of what it combines.
_FLOAT_SCATTER = re.compile(r'"stablehlo\.scatter".*\n\s*\^bb0\(%\w+: tensor<b?f\d+>')


class Program(NamedTuple):
    name: str  # The library's function that calls it, and its own name. Its shapes share the name.
    stablehlo: str

    @property
    def lines(self) -> int:
        return self.stablehlo.count("\n")

    @property
    def float_scatters(self) -> int:
        """XLA makes plain writes of some, such as those with a single index."""
        return len(_FLOAT_SCATTER.findall(self.stablehlo))

    @property
    def largest_array(self) -> int:
        """In numbers, with temporaries counted."""
        shapes = set(re.findall(r"tensor<([\dx]+)x", self.stablehlo))
        return max((math.prod(map(int, shape.split("x"))) for shape in shapes), default=1)

    @property
    def is_large(self) -> bool:
        return self.lines >= _LONG_LINES or self.largest_array >= _LARGE_ARRAY


def capture(run: Callable[[], Any], dry: bool) -> list[Program]:
    """Every program that `run` calls, lowered for CUDA.

    With `dry`, a long program is not run, and gives zeros. That suits a run in which no shape depends on
    such a result, and spares it the training or the fitting.
    """
    programs: dict[Any, Program] = {}
    call = pjit._pjit_call_impl_python

    def capturing(*arguments: Any, **params: Any) -> Any:
        jaxpr = params["jaxpr"]
        if jaxpr not in programs:
            programs[jaxpr] = _lowered(arguments, params)
        if dry and programs[jaxpr].lines >= _LONG_LINES:
            zeros = [jax.device_put(np.zeros(aval.shape, aval.dtype)) for aval in jaxpr.out_avals]
            return zeros, None, None, []
        return call(*arguments, **params)

    jax.clear_caches()
    with ExitStack() as patches:
        patches.enter_context(mock.patch.object(jax, "default_backend", lambda: "gpu"))
        patches.enter_context(mock.patch.object(pjit, "_pjit_call_impl_python", capturing))
        if dry:
            patches.enter_context(mock.patch.object(Trainer, "run", _counting_steps(Trainer.run)))
            patches.enter_context(mock.patch.object(Trainer, "init", _keeping_seeds(Trainer.init)))
        run()
    jax.clear_caches()
    return list({program.stablehlo: program for program in programs.values()}.values())


def _lowered(arguments: tuple[Any, ...], params: dict[str, Any]) -> Program:
    lowered = pjit._resolve_and_lower(
        [pjit.convert_to_metaty(argument) for argument in arguments],
        lowering_platforms=("cuda",),
        lowering_parameters=mlir.LoweringParameters(),
        pgle_profiler=None,
        **params,
    )
    return Program(_name(params["name"]), str(lowered.stablehlo()))


def _name(own: str) -> str:
    """The innermost function of the library on the stack, apart from those that only pass calls on.

    It is followed by the program's own name or, under `map_rows`, by that of the function that is mapped.
    """
    frame = inspect.currentframe()
    while frame:
        module, function = frame.f_globals.get("__name__", ""), frame.f_code.co_name
        if function == "map_rows":
            mapped = frame.f_locals["function"]
            own = getattr(getattr(mapped, "func", mapped), "__name__", own)
        passes_on = module.endswith((".sharding", ".arithmetic")) or function.startswith("<")
        if module.startswith("treeheap_jax.") and not passes_on:
            owner = (
                type(frame.f_locals["self"]).__name__ if "self" in frame.f_locals else module.split(".")[-1]
            )
            return f"{owner}.{function}: {own}"
        frame = frame.f_back
    return own


def _keeping_seeds(init: Callable[..., Any]) -> Callable[..., Any]:
    """Puts back the seeds, for which a program that is not run gives zeros."""

    def keeping(trainer: Trainer, seeds: Any, *example: Any, **options: Any) -> Any:
        return init(trainer, seeds, *example, **options)._replace(seed=np.array(seeds, np.int32))

    return keeping


def _counting_steps(run: Callable[..., Iterator[Any]]) -> Callable[..., Iterator[Any]]:
    """A program that gives zeros does not advance the state's step, and the training loop needs that."""

    def counting(trainer: Trainer, state: Any, *rest: Any, **options: Any) -> Iterator[Any]:
        for _, losses in run(trainer, state, *rest, **options):
            state = state._replace(step=state.step + losses.shape[1])
            yield state, losses

    return counting
