"""Gives paired percentile intervals of means, by resampling events or groups of events."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, Shaped

from ..arithmetic import dot, nan_if_any_outside, safe_divide, takes_integers
from ..devices import choices
from ..devices.sharding import map_rows
from ..errors import InputError

Combine = Callable[[Array], Array]
Bounds = tuple[float, float, float]  # The mean, and the interval's ends.

FEWEST_UNITS = 20


class Interval(NamedTuple):
    mean: Float[Array, "*statistics"]
    low: Float[Array, "*statistics"]
    high: Float[Array, "*statistics"]

    def bounds(self) -> list[Bounds]:
        """Returns each statistic's mean and ends as Python's floats."""
        return list(zip(*(np.asarray(field).tolist() for field in self), strict=True))


class Units(NamedTuple):
    """A bootstrap resamples these. Sums are taken from `origin`, so constant data has no spread at all."""

    origin: Float[Array, " statistics"]
    sums: Float[Array, "units statistics"]
    sizes: Float[Array, " units"]


@takes_integers("values")
def make_units(
    values: Float[Array | np.ndarray, "events statistics"],
    groups: Shaped[Array | np.ndarray, " events"] | None = None,
    size: int | None = None,
) -> Units:
    """Returns what a bootstrap resamples: single events or, given a label for each event, whole groups.

    Any labels will do, and the units follow their sorted order. `size` is the number of distinct labels.
    Only traced labels need it, as under `jit`, and there a size that is too small gives NaN.
    """
    if groups is None:
        return _single_events(values)
    if isinstance(groups, jax.core.Tracer):
        if size is None:
            raise InputError("Under jit or vmap, give the number of distinct groups as `size`.")
        labels = jnp.unique(groups, size=size, fill_value=groups.max())
        return _whole_groups(values, jnp.searchsorted(labels, groups), size)
    distinct, numbers = np.unique(groups, return_inverse=True)
    if size is not None and size < len(distinct):
        raise InputError(f"There are {len(distinct)} groups, which is more than `size={size}`.")
    events = _single_events(values)
    if isinstance(events.sums, jax.core.Tracer):
        return _whole_groups(values, numbers, len(distinct))
    # The host adds in the events' order. A GPU's scatter would add in any.
    sums = np.zeros((len(distinct), values.shape[1]), events.sums.dtype)
    np.add.at(sums, numbers, np.asarray(events.sums))
    return Units(events.origin, *jax.device_put((sums, np.bincount(numbers).astype(sums.dtype))))


@jax.jit
def _single_events(values: Float[Array, "events statistics"]) -> Units:
    return Units(values[0], values - values[:1], jnp.ones(len(values), values.dtype))


@partial(jax.jit, static_argnames="size")
def _whole_groups(
    values: Float[Array, "events statistics"], groups: Int[Array, " events"], size: int
) -> Units:
    """Sorts the events by group, and takes each group's last running sum. That needs no float scatter."""

    def add_within_a_group(earlier: tuple[Array, Array], later: tuple[Array, Array]) -> tuple[Array, Array]:
        return later[0], later[1] + jnp.where((earlier[0] == later[0])[:, None], earlier[1], 0)

    events, order, sizes = _single_events(values), jnp.argsort(groups), _tally(groups, size)
    _, running = jax.lax.associative_scan(add_within_a_group, (groups[order], events.sums[order]))
    sums = jnp.where(sizes[:, None] > 0, running[jnp.cumsum(sizes) - 1], 0)
    return Units(events.origin + nan_if_any_outside(groups, size), sums, sizes.astype(sums.dtype))


@jax.jit
def resampled_mean(units: Units, indices: Int[Array, " drawn"]) -> Float[Array, " statistics"]:
    """Returns the mean over all events of the drawn units, or NaN if one of them does not exist."""
    size = len(units.sizes)
    return _weighted_mean(units, _tally(indices, size)) + nan_if_any_outside(indices, size)


def _tally(indices: Int[Array, " drawn"], size: int) -> Int[Array, " units"]:
    return jnp.zeros(size, jnp.int32).at[indices].add(1)


def _weighted_mean(units: Units, tally: Int[Array, " units"]) -> Float[Array, " statistics"]:
    times = tally.astype(units.sums.dtype)
    return units.origin + dot(times, units.sums) / dot(times, units.sizes)


def _resample(units: Units, key: PRNGKeyArray) -> Float[Array, " statistics"]:
    return _weighted_mean(units, _draw(len(units.sizes), key))


def _draw(size: int, key: PRNGKeyArray) -> Int[Array, " units"]:
    """Returns how often a resample draws each unit."""

    def draw(key: PRNGKeyArray) -> Int[Array, " units"]:
        return _tally(jax.random.randint(key, (size,), 0, size, jnp.int32), size)

    # Even then, the product with the sums is batched.
    return (jax.custom_batching.sequential_vmap(draw) if choices.tuning().one_row_at_a_time else draw)(key)


@partial(jax.jit, static_argnames=("level", "combine"))
def _interval(units: Units, means: Array, level: float, combine: Combine | None = None) -> Interval:
    mean = units.origin + units.sums.sum(0) / units.sizes.sum()
    if combine is not None:
        mean, means = combine(mean), jax.vmap(combine)(means)
    tails = jnp.array([(1 - level) / 2, (1 + level) / 2], mean.dtype)
    return Interval(mean, *(mean[None] + jnp.quantile(means - mean[None], tails, axis=0)))


@partial(jax.jit, static_argnames=("resamples", "level"))
def bootstrap(key: PRNGKeyArray, units: Units, resamples: int = 1000, level: float = 0.95) -> Interval:
    """Returns the percentile intervals of all statistics. The resamples are vmapped in chunks."""
    _check(resamples, level)
    keys = jax.random.split(key, resamples)
    return _interval(units, jax.lax.map(partial(_resample, units), keys, batch_size=_chunk(units)), level)


@takes_integers("values")
def sharded_bootstrap(
    key: PRNGKeyArray,
    values: Float[np.ndarray, "events statistics"],
    groups: Shaped[np.ndarray, " events"] | None = None,
    resamples: int = 1000,
    level: float = 0.95,
    combine: Combine | None = None,
) -> Interval:
    """Does what `bootstrap` does, with its resamples spread over the devices.

    `combine` maps one resample's means to the statistics wanted, if these are not the means themselves.
    """
    _check(resamples, level)
    units = make_units(values, groups)
    devices = jax.local_device_count()
    chunks = devices * math.ceil(resamples / (devices * _chunk(units)))
    chunk = math.ceil(resamples / chunks)  # Equal chunks leave the least padding.
    means = map_rows(
        _resample, units, jax.random.split(key, resamples), chunk, choices.tuning().chunks_per_call
    )
    return _interval(units, means, level, combine)


@partial(jax.jit, static_argnames=("resamples", "level"))
def simultaneous_bootstrap(
    key: PRNGKeyArray,
    sums: Float[Array, "units statistics"],
    sizes: Float[Array, "units statistics"],
    resamples: int = 1000,
    level: float = 0.95,
) -> Interval:
    """Returns intervals of the means Σ sums / Σ sizes that, with the chance `level`, all hold at once.

    Each reaches the same multiple of its standard error: a quantile of the largest standardised deviation in
    a resample. A mean with events in fewer than `FEWEST_UNITS` units gets NaN as its ends.
    """
    _check(resamples, level)
    mean = safe_divide(sums.sum(0), sizes.sum(0), jnp.nan)
    is_known = (sizes > 0).sum(0) >= FEWEST_UNITS
    residuals = jnp.where(is_known[None], sums - mean[None] * sizes, 0)
    error = safe_divide(jnp.sqrt((residuals**2).sum(0)), sizes.sum(0), 0.0)

    def largest_deviation(key: PRNGKeyArray) -> Float[Array, ""]:
        times = _draw(len(sums), key).astype(sums.dtype)
        return jnp.abs(safe_divide(dot(times, residuals), dot(times, sizes) * error, 0.0)).max()

    keys, chunk = jax.random.split(key, resamples), max(16, choices.chunk_rows(len(sums)))
    reach = error * jnp.quantile(jax.lax.map(largest_deviation, keys, batch_size=chunk), level)
    return Interval(mean, *(jnp.where(is_known, end, jnp.nan) for end in (mean - reach, mean + reach)))


def _check(resamples: int, level: float | int) -> None:
    if not 0 < level < 1:
        raise InputError(f"`level={level}` must lie between 0 and 1, as 0.95 does.")
    if resamples < 1:
        raise InputError(f"`resamples={resamples}` must be at least 1.")


def _chunk(units: Units) -> int:
    return max(16, choices.chunk_rows(len(units.sizes)))
