"""Lists the cases of the path loss on logits and of the path output."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ...probability import pyramid
from ...reference.pyramid import log_probabilities_of_codes
from ...sentence.output_layers import PathOutput, Paths
from ...trees import Tree
from ..prepare import Prepared
from .cases import Case

_SYMBOLS, _DIM, _DEPTH = 200, 16, 4
_EXTREME = 80.0
_ROUNDINGS = 32  # A logit is a sum, and a path adds up many.


def path_cases(data: Prepared, seed: int) -> Iterator[Case]:
    """Yields each case at ordinary logits, and then at ±80. The output has the run's tree on top."""
    rng, tree = np.random.default_rng(seed), data.basis.tree
    ranks = np.arange(min(_SYMBOLS, len(tree.leaves)))
    bits = np.hstack([tree.bits[ranks], Tree(ranks, len(ranks).bit_length()).bits])
    for suffix, size in (("", 1.0), (f" at ±{_EXTREME:g}", _EXTREME)):
        yield _loss_case(f"path_loss_from_logits{suffix}", rng.choice([-size, size], 2**_DEPTH - 1))
        weights, state = rng.normal(0, 0.25, (len(ranks) - 1, _DIM)), rng.normal(size=_DIM)
        bias = rng.choice([-size, size], len(ranks) - 1)
        yield _output_case(f"path output{suffix}", bits, [weights, bias, state])


def _loss_case(name: str, logits: np.ndarray) -> Case:
    """Checks every leaf's loss, and its gradient: at each split above it, q(left) less 1 if it lies left."""
    codes = [f"{leaf:0{_DEPTH}b}" for leaf in range(2**_DEPTH)]

    def fast(logits: Any) -> Any:
        return jax.vmap(jax.value_and_grad(pyramid.path_loss_from_logits), (None, 0))(
            logits, jnp.arange(len(codes))
        )

    def slow(logits: np.ndarray) -> Any:
        gradients = np.zeros((len(codes), len(logits)))
        for leaf, code in enumerate(codes):
            for length, digit in enumerate(code):
                split = int("1" + code[:length], 2) - 1
                gradients[leaf, split] = 1 / (1 + np.exp(-logits[split])) - (digit == "0")
        return -log_probabilities_of_codes(logits, codes), gradients

    return Case(name, fast, slow, [logits], _ROUNDINGS)


def _output_case(name: str, bits: np.ndarray, arguments: list[np.ndarray]) -> Case:
    """Checks the whole posterior, its sum, and each symbol's NLL along its own path."""
    paths, codes = Paths.of(bits), ["".join("01"[bit] for bit in row) for row in bits.tolist()]

    def fast(weights: Any, bias: Any, state: Any) -> Any:
        output, state = PathOutput(jnp.asarray(weights), jnp.asarray(bias), paths), jnp.asarray(state)
        log_p = output.logits(state)
        return log_p, jnp.exp(log_p).sum(), jax.vmap(output.nll, (None, 0))(state, jnp.arange(len(codes)))

    def slow(weights: np.ndarray, bias: np.ndarray, state: np.ndarray) -> Any:
        log_p = log_probabilities_of_codes(weights @ state + bias, codes)
        return log_p, np.exp(log_p).sum(), -log_p

    return Case(name, jax.jit(fast), slow, arguments, _ROUNDINGS)
