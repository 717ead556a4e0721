"""Lets events look up rows of large sparse tables, and turns those rows into dense ones on the device.

A reader's `prepare` returns `Lookup`s. `place` copies their tables to the devices once, so that an event
carries only the addresses of its rows.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Integer
from scipy import sparse

from ..allocator import give_back_freed_memory
from ..devices import choices
from ..devices.sharding import on_every_device
from ..errors import InputError

_FEWEST_FOR_DENSE = 1024  # A row with more entries, and an eighth of its width, is quicker to copy whole.
_BASES_AT_ONCE = 64
_ALIGNMENT = 64  # On a CPU, JAX uses an array that is aligned like this without copying it.
_RUN = 32  # A row's entries are fetched this many at a time.
_WORTH_GIVING_BACK = 1 << 24  # Bytes.
_POOL_SIZES = [1 << bits for bits in (18, 20, 22, 24, 26, 28, 29, 30)]
_RUNS_AT_ONCE = 64  # Of each event. That suits a CPU's cache, and a GPU is filled by its chunk of events.


def pack(table: sparse.csr_array) -> dict[str, np.ndarray]:
    """Returns a sparse table as named arrays, for a checkpoint. `unpack` reverses it."""
    return dict(data=table.data, indices=table.indices, indptr=table.indptr, shape=np.array(table.shape))


def unpack(arrays: Mapping[str, np.ndarray]) -> sparse.csr_array:
    return sparse.csr_array((arrays["data"], arrays["indices"], arrays["indptr"]), tuple(arrays["shape"]))


def narrow(table: sparse.csr_array, dtype: type = np.float32) -> sparse.csr_array:
    """Returns the same table with 32-bit values and indices. SciPy never narrows them by itself."""
    indices = sparse.safely_cast_index_arrays(table, np.int32)
    return sparse.csr_array((table.data.astype(dtype, copy=False), *indices), table.shape)


def membership(
    groups: Int[np.ndarray, " pairs"], members: np.ndarray, shape: tuple[int, int]
) -> sparse.csr_array:
    """Returns the 0/1 table that sums each group's member rows when it multiplies another from the left."""
    return narrow(sparse.csr_array((np.ones(len(groups), np.float32), (groups, members)), shape))


@dataclass(eq=False)
class Rows:
    """Holds a table in which a row is one of a few dense base rows, plus sparse entries. Base −1 is zero."""

    bases: Float[np.ndarray, "bases width"]
    base: Int[np.ndarray, " rows"]
    edges: Int[np.ndarray, " edges"]  # Where each row's entries begin, and where the last one's end.
    columns: Integer[np.ndarray, " entries"]
    values: Float[np.ndarray, " entries"]

    @classmethod
    def of(cls, table: sparse.csr_array) -> "Rows":
        """Converts a sparse table. Each of its fullest rows becomes a base."""
        dense, sizes = _is_dense(table), np.diff(table.indptr)
        kept = np.repeat(~dense, sizes) if dense.any() else slice(None)
        return cls(
            table[dense].toarray(),
            np.where(dense, np.cumsum(dense) - 1, -1),
            np.append(0, np.cumsum(sizes * ~dense)),
            table.indices[kept].astype(column_type(table.shape[1])),
            table.data[kept],
        )

    @classmethod
    def of_sums(cls, terms: sparse.csr_array, parts: Int[np.ndarray, "rows parts"]) -> "Rows":
        """Builds rows that each sum the rows `parts` of `terms`, where −1 adds nothing.

        Rows that sum the same dense terms share a base.
        """
        dense = np.append(_is_dense(terms), False)
        in_base = dense[parts]
        sets, base = np.unique(np.where(in_base, parts, -1), axis=0, return_inverse=True)
        bases = np.empty((len(sets), terms.shape[1]), np.float32)
        for start in range(0, len(sets), _BASES_AT_ONCE):
            adding = _adding(sets[start : start + _BASES_AT_ONCE], terms.shape[0])
            used = np.unique(adding.indices)
            bases[start : start + _BASES_AT_ONCE] = adding[:, used] @ terms[used].toarray()
        rest = _adding(np.where(in_base, -1, parts), terms.shape[0]) @ terms
        columns = rest.indices.astype(column_type(terms.shape[1]))
        return cls(bases, base.ravel(), rest.indptr, columns, rest.data)


@dataclass(eq=False)
class Lookup:
    """Stands for an [events, features, width] array whose rows lie in `tables`.

    `index` counts through the rows of all the tables, and −1 gives zeros. A reader's `logits` gets one
    event's part as a dense array.
    """

    tables: Sequence[Rows]
    index: Int[np.ndarray, "events features"]
    width: int

    @classmethod
    def stack(cls, features: Sequence[tuple[Rows, np.ndarray]]) -> "Lookup":
        """Joins features. Each is a table, with each event's row in that table or −1."""
        tables, rows = [table for table, _ in features], np.stack([rows for _, rows in features], 1)
        starts = np.cumsum([0] + [len(table.base) for table in tables[:-1]])
        return cls(tables, np.where(rows < 0, -1, rows + starts).astype(np.int32), tables[0].bases.shape[1])


def column_type(width: int) -> type:
    return np.uint16 if width <= 1 << 16 else np.int32


def _is_dense(table: sparse.csr_array) -> np.ndarray:
    return np.diff(table.indptr) > max(_FEWEST_FOR_DENSE, table.shape[1] // 8)


def _adding(parts: Int[np.ndarray, "rows parts"], terms: int) -> sparse.csr_array:
    return membership(np.nonzero(parts >= 0)[0], parts[parts >= 0], (len(parts), terms))


class Pool(NamedTuple):
    """Holds the tables of all of a reader's `Lookup`s. Its size is rounded up, so few shapes are compiled."""

    values: Float[Array | np.ndarray, " size"]  # The entries, then a row of zeros, then the bases.
    columns: Integer[Array | np.ndarray, " size"]


class Addresses(NamedTuple):
    """Says where in the pool each event's rows lie."""

    base: Int[Array | np.ndarray, "*events rows"]
    start: Int[Array | np.ndarray, "*events rows"]
    length: Int[Array | np.ndarray, "*events rows"]
    runs_before: Int[Array | np.ndarray, "*events edges"]  # The running total of the rows' runs.


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Block:
    """Stands for a `Lookup` among the inputs."""

    rows: int = field(metadata={"static": True})
    width: int = field(metadata={"static": True})


class Placed(NamedTuple):
    """Holds the result of `Reader.prepare`, after `place` has moved its tables to the devices."""

    shared: tuple[Any, Pool | None]
    by_event: tuple[Any, Addresses | None]

    def take(self, events: np.ndarray) -> "Placed":
        return self._replace(by_event=jax.tree.map(lambda leaf: leaf[events], self.by_event))

    @property
    def numbers_per_event(self) -> int:
        """Counts the numbers in one event's inputs, once its rows are dense."""
        leaves = jax.tree.leaves(self.by_event, _is_block)
        return sum(leaf.rows * leaf.width if _is_block(leaf) else leaf[:1].size for leaf in leaves)


def place(prepared: Any) -> Placed:
    """Moves the tables from `Reader.prepare` to the devices, and replaces each `Lookup` by its addresses."""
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
    """Returns one event's inputs, with a dense [rows, width] array in place of each `Lookup`. It is pure."""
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
        if block.width > _FEWEST_FOR_DENSE:  # Row by row, so that XLA adds the base where a row is read.
            bases = [_slice(pool.values, base, block.width) for base in addresses.base[first:end]]
            rows = jnp.stack([row + base for row, base in zip(rows, bases, strict=True)])
        dense.append(rows)
        first = end
    return jax.tree.unflatten(structure, [dense.pop(0) if _is_block(leaf) else leaf for leaf in leaves])


def _is_block(leaf: Any) -> bool:
    return isinstance(leaf, _Block)


def _entries(pool: Pool, addresses: Addresses, edges: Int[np.ndarray, " edges"]) -> Float[Array, " numbers"]:
    """Returns one event's looked-up rows end to end, with their sparse entries but not `Rows.bases`."""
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
    """Copies the tables into one pool, and leaves them as views of it, so that they are not held twice."""
    tables = [table for lookup in lookups for table in lookup.tables]
    widest = max(lookup.width for lookup in lookups)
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
        base_start = np.where(table.base < 0, zeros, base + table.base * table.bases.shape[1])
        by_row[table] = np.array([base_start, start + table.edges[:-1], np.diff(table.edges)], np.int32)
    nothing = np.array([[zeros], [0], [0]], np.int32)
    by_lookup = [
        np.hstack([*(by_row[table] for table in lookup.tables), nothing])[:, lookup.index]
        for lookup in lookups
    ]
    base, start, length = np.concatenate(by_lookup, axis=2)
    runs = np.pad(-(-length // _RUN), ((0, 0), (1, 0))).cumsum(1, np.int32)
    return pool, Addresses(base, start, length, runs)


def _aligned_zeros(size: int, dtype: type) -> np.ndarray:
    """Allocates zeros that JAX can use without a copy. Pages that are never written take no memory."""
    buffer: np.ndarray = np.zeros(size + _ALIGNMENT, dtype)
    return buffer[-buffer.ctypes.data % _ALIGNMENT // buffer.itemsize :][:size]


def _moved(array: np.ndarray, pool: Any, start: int) -> np.ndarray:
    view = pool[start : start + array.size].reshape(array.shape)
    view[...] = array
    return view
