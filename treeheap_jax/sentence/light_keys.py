"""Random keys that hash a counter. JAX's Threefry compiles to a loop for each draw and each derived key."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.random import define_prng_impl
from jaxtyping import Array, ArrayLike, PRNGKeyArray, UInt32

KeyData = UInt32[Array, "2"]

_FOR_KEYS = np.uint32(0x9E3779B9)  # It keeps a key's children apart from its draws.


def light_key(seed: ArrayLike) -> PRNGKeyArray:
    """Does what `jax.random.key` does. The key's draws are the same on every kind of device."""
    return jax.random.key(seed, impl=_LIGHT)


def _mix(x: Array) -> Array:
    """Permutes the 32-bit numbers, by the finaliser of MurmurHash3."""
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        x = (x ^ (x >> shift)) * np.uint32(factor)
    return x ^ (x >> 16)


def _hash(first: Array, second: Array, counters: Array) -> Array:
    return _mix(_mix(counters + first) ^ second)


def _counters(shape: tuple[int, ...]) -> Array:
    return jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)


def _fold_in(key: KeyData, data: Array) -> Array:
    first, second = key ^ _FOR_KEYS
    return jnp.stack([_hash(first, second, data), _hash(second, first, ~data)], -1)


def _bits(key: KeyData, width: int, shape: tuple[int, ...]) -> Array:
    words = _hash(key[0], key[1], _counters(shape)).astype(f"uint{width}")
    return words if width <= 32 else words << 32 | _hash(key[1], key[0], _counters(shape)).astype(words.dtype)


_LIGHT = define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: _fold_in(jnp.zeros(2, jnp.uint32), jnp.asarray(seed).astype(jnp.uint32)),
    split=lambda key, shape: _fold_in(key, ~_counters(shape)),
    random_bits=_bits,
    fold_in=_fold_in,  # type: ignore[arg-type]
    name="light",
    tag="light",
)
