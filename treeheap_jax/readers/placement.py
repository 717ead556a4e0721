"""Puts a reader's tables on the devices once. Events then carry only the addresses of their sparse rows."""

from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Integer

from ..allocator import give_back_freed_memory
from ..devices import choices
from ..devices.sharding import on_every_device
from ..errors import InputError
from .lookup import Lookup, can_have_bases, column_type

_ALIGNMENT = 64  # On a CPU, JAX uses an array that is aligned like this without copying it.
_RUN = 32  # A row's entries are fetched this many at a time.
_WORTH_GIVING_BACK = 1 << 24  # Bytes.
_POOL_SIZES = [1 << bits for bits in (18, 20, 22, 24, 26, 28, 29, 30)]
_RUNS_AT_ONCE = 64  # Of each event. That suits a CPU's cache, and a GPU is filled by its chunk of events.


class Pool(NamedTuple):
    """All of a reader's `Lookup`s, in arrays of one of a few sizes, so that few shapes are compiled."""

    values: Float[Array | np.ndarray, " size"]  # The entries, then a row of zeros, then the bases.
    columns: Integer[Array | np.ndarray, " size"]


class Addresses(NamedTuple):
    """Where the rows of all `Lookup`s lie in the pool."""

    base: Int[Array | np.ndarray, "*events rows"]
    start: Int[Array | np.ndarray, "*events rows"]
    length: Int[Array | np.ndarray, "*events rows"]
    runs_before: Int[Array | np.ndarray, "*events edges"]  # In the earlier rows, and lastly in all.


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Block:
    """Stands for a `Lookup` among the inputs."""

    rows: int = field(metadata={"static": True})
    width: int = field(metadata={"static": True})


class Placed(NamedTuple):
    """What `Reader.prepare` gives, with the tables on the devices."""

    shared: tuple[Any, Pool | None]
    by_event: tuple[Any, Addresses | None]

    def take(self, events: np.ndarray) -> "Placed":
        return self._replace(by_event=jax.tree.map(lambda leaf: leaf[events], self.by_event))

    @property
    def numbers_per_event(self) -> int:
        """Once the rows are dense."""
        leaves = jax.tree.leaves(self.by_event, _is_block)
        return sum(leaf.rows * leaf.width if _is_block(leaf) else leaf[:1].size for leaf in leaves)


def place(prepared: Any) -> Placed:
    if isinstance(prepared, Placed):
        return prepared
    tables, inputs = prepared
    lookups = [leaf for leaf in jax.tree.leaves(inputs) if isinstance(leaf, Lookup)]
    pool, addresses = _pooled(lookups) if lookups else (None, None)
    inputs = jax.tree.map(
        lambda leaf: _Block(leaf.index.shape[1], leaf.width) if isinstance(leaf, Lookup) else leaf, inputs
    )
    return Placed(on_every_device((tables, pool)), (inputs, addresses))


def with_dense_rows(pool: Pool | None, inputs: Any, addresses: Addresses | None) -> Any:
    """One event's inputs, with [rows, width] numbers for each `Lookup`. It is pure."""
    if pool is None or addresses is None:
        return inputs
    leaves, structure = jax.tree.flatten(inputs, _is_block)
    blocks = [leaf for leaf in leaves if _is_block(leaf)]
    edges = np.cumsum([0] + [block.width for block in blocks for _ in range(block.rows)], dtype=np.int32)
    entries, first = _entries(pool, addresses, edges), 0
    dense: list[Array] = []
    for block in blocks:
        end = first + block.rows
        rows = entries[edges[first] : edges[end]].reshape(block.rows, block.width)
        if can_have_bases(block.width):  # Row by row, so that the sum becomes part of the loop that reads it.
            bases = [_slice(pool.values, base, block.width) for base in addresses.base[first:end]]
            rows = jnp.stack([own + base for own, base in zip(rows, bases, strict=True)])
        dense.append(rows)
        first = end
    return jax.tree.unflatten(structure, [dense.pop(0) if _is_block(leaf) else leaf for leaf in leaves])


def _is_block(leaf: Any) -> bool:
    return isinstance(leaf, _Block)


def _entries(pool: Pool, addresses: Addresses, edges: Int[np.ndarray, " edges"]) -> Float[Array, " numbers"]:
    """All rows end to end, without their bases."""
    _, start, length, runs_before = map(jnp.asarray, addresses)
    written_as = jnp.int32 if choices.avoids_float_scatters() else jnp.float32  # The values are only copied.

    def write(turn: Array, dense: Array) -> Array:
        run = turn * _RUNS_AT_ONCE + jnp.arange(_RUNS_AT_ONCE, dtype=jnp.int32)
        row = (run[:, None] >= runs_before[None, 1:-1]).sum(1)
        done = (run - runs_before[row]) * _RUN
        values, columns = (
            jax.vmap(_slice, (None, 0, None))(array, start[row] + done, _RUN) for array in pool
        )
        inside = jnp.arange(_RUN)[None] < (length[row] - done)[:, None]
        # No two places are equal, not even past the end, so XLA need not sort them in deterministic mode.
        dropped = len(dense) + jnp.arange(inside.size, dtype=jnp.int32).reshape(inside.shape)
        places = jnp.where(inside, jnp.asarray(edges)[row][:, None] + columns.astype(jnp.int32), dropped)
        values = jax.lax.bitcast_convert_type(values, written_as)
        return dense.at[places.ravel()].set(
            values.ravel(), mode="drop", unique_indices=True, wrap_negative_indices=False
        )

    dense = jax.lax.fori_loop(
        0, -(-runs_before[-1] // _RUNS_AT_ONCE), write, jnp.zeros(edges[-1], written_as)
    )
    return jax.lax.bitcast_convert_type(dense, jnp.float32)


def _slice(array: Any, start: Array, size: int) -> Array:
    return jax.lax.dynamic_slice(array, [start], [size], allow_negative_indices=False)


def _pooled(lookups: list[Lookup]) -> tuple[Pool, Addresses]:
    """The tables are left as views of the pool, so that they are not held twice."""
    tables, widest = [table for one in lookups for table in one.tables], max(one.width for one in lookups)
    *starts, zeros = accumulate((len(table.values) for table in tables), initial=0)
    *bases, needed = accumulate((table.bases.size for table in tables), initial=zeros + widest + _RUN)
    if needed > _POOL_SIZES[-1]:
        raise InputError("These events need too many rows of the reader's tables at once. Lower `events`.")
    size = next(size for size in _POOL_SIZES if size >= needed)
    pool = Pool(_aligned_zeros(size, np.float32), _aligned_zeros(size, column_type(widest)))
    by_row = {}
    for table, start, base in zip(tables, starts, bases, strict=True):
        table.values = _moved(table.values, pool.values, start)
        table.columns = _moved(table.columns, pool.columns, start)
        table.bases = _moved(table.bases, pool.values, base)
        if table.values.nbytes + table.bases.nbytes > _WORTH_GIVING_BACK:
            give_back_freed_memory()
        own_base = np.where(table.base < 0, zeros, base + table.base * table.bases.shape[1])
        by_row[table] = np.stack([own_base, start + table.edges[:-1], np.diff(table.edges)]).astype(np.int32)
    nothing = np.array([[zeros], [0], [0]], np.int32)
    by_lookup = [
        np.hstack([*(by_row[table] for table in one.tables), nothing])[:, one.index] for one in lookups
    ]
    base, start, length = np.concatenate(by_lookup, axis=2)
    runs = np.pad(-(-length // _RUN), ((0, 0), (1, 0))).cumsum(1, np.int32)
    return pool, Addresses(base, start, length, runs)


def _aligned_zeros(size: int, dtype: type) -> np.ndarray:
    """Pages that are never written take no memory."""
    buffer: np.ndarray = np.zeros(size + _ALIGNMENT, dtype)
    return buffer[-buffer.ctypes.data % _ALIGNMENT // buffer.itemsize :][:size]


def _moved(array: np.ndarray, pool: Any, start: int) -> np.ndarray:
    view = pool[start : start + array.size].reshape(array.shape)
    view[...] = array
    return view
