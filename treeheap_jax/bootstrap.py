"""The paired percentile bootstrap of means, by event or by group of events."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from .sharding import chunk_rows, map_rows

Combine = Callable[[Array], Array]


class Interval(NamedTuple):
    mean: Float[Array, "*statistics"]
    low: Float[Array, "*statistics"]
    high: Float[Array, "*statistics"]

    def at(self, statistic: int) -> dict[str, float]:
        """One statistic's mean and bounds, by name."""
        return {name: float(np.asarray(field)[statistic]) for name, field in self._asdict().items()}


class Units(NamedTuple):
    """What is resampled. Sums are taken from `origin`, so constant data has exactly no spread."""

    origin: Float[Array, " statistics"]
    sums: Float[Array, "units statistics"]
    sizes: Float[Array, " units"]


@partial(jax.jit, static_argnames="size")
def make_units(
    values: Float[Array, "events statistics"],
    groups: Int[Array, " events"] | None = None,
    size: int | None = None,
) -> Units:
    """Single events or, given each event's group in 0..size-1, whole groups. None may be empty."""
    centred, ones = values - values[:1], jnp.ones(len(values), values.dtype)
    if groups is None:
        return Units(values[0], centred, ones)
    return Units(
        values[0], jax.ops.segment_sum(centred, groups, size), jax.ops.segment_sum(ones, groups, size)
    )


@jax.jit
def resampled_mean(units: Units, indices: Int[Array, " drawn"]) -> Float[Array, " statistics"]:
    """The mean over all events of the drawn units. Every statistic sees the same draw."""
    return _weighted_mean(units, _tally(indices, len(units.sizes)))


def _tally(indices: Int[Array, " drawn"], size: int) -> Int[Array, " units"]:
    return jnp.zeros(size, jnp.int32).at[indices].add(1)


def _weighted_mean(units: Units, tally: Int[Array, " units"]) -> Float[Array, " statistics"]:
    times = tally.astype(units.sums.dtype)
    total = jnp.matmul(times, units.sums, precision="highest")
    return units.origin + total / jnp.matmul(times, units.sizes, precision="highest")


def _resample(units: Units, key: PRNGKeyArray) -> Float[Array, " statistics"]:
    size = len(units.sizes)

    def draw(key: PRNGKeyArray) -> Int[Array, " units"]:
        return _tally(jax.random.randint(key, (size,), 0, size, jnp.int32), size)

    # One draw at a time stays in a CPU's cache. The product with the sums is still batched.
    in_turn = jax.default_backend() == "cpu"
    return _weighted_mean(units, (jax.custom_batching.sequential_vmap(draw) if in_turn else draw)(key))


@partial(jax.jit, static_argnames=("level", "combine"))
def _interval(units: Units, means: Array, level: float, combine: Combine | None = None) -> Interval:
    mean = units.origin + units.sums.sum(0) / units.sizes.sum()
    if combine is not None:
        mean, means = combine(mean), jax.vmap(combine)(means)
    tails = jnp.array([(1 - level) / 2, (1 + level) / 2], mean.dtype)
    return Interval(mean, *(mean[None] + jnp.quantile(means - mean[None], tails, axis=0)))


@partial(jax.jit, static_argnames=("resamples", "level"))
def bootstrap(key: PRNGKeyArray, units: Units, resamples: int = 1000, level: float = 0.95) -> Interval:
    """Percentile intervals of all statistics, in one sweep that is vmapped over chunks of resample keys."""
    keys = jax.random.split(key, resamples)
    return _interval(units, jax.lax.map(partial(_resample, units), keys, batch_size=_chunk(units)), level)


def sharded_bootstrap(
    key: PRNGKeyArray,
    values: Float[np.ndarray, "events statistics"],
    groups: Int[np.ndarray, " events"] | None = None,
    resamples: int = 1000,
    level: float = 0.95,
    combine: Combine | None = None,
) -> Interval:
    """`bootstrap` with its resamples spread over the devices. Groups may have any labels.

    `combine` maps one resample's means to the statistics wanted, if these are not the means themselves.
    """
    if groups is None:
        units = make_units(values)
    else:
        labels, groups = np.unique(groups, return_inverse=True)
        units = make_units(values, groups, len(labels))
    means = map_rows(_resample, units, jax.random.split(key, resamples), _chunk(units))
    return _interval(units, means, level, combine)


def _chunk(units: Units) -> int:
    return max(16, chunk_rows(len(units.sizes)))
