"""Counts co-occurrences exactly, with bounded int32 tables on the device and int64 totals on the host."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import islice

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int
from scipy import sparse

from ..errors import InputError
from ..threads import in_parallel
from .corpus import Chunk, Vocabulary

WINDOW = 4

_BLOCK_TOKENS = 1 << 16
_MIRROR_ROWS = 256
_DEVICE_LIMIT = 2**31 - 1

_Pairs = tuple[np.ndarray, np.ndarray, np.ndarray]  # The target, the context and the line of each.


def count_pairs(
    chunks: Iterable[Chunk], vocabulary: Vocabulary, window: int = WINDOW
) -> Int[np.ndarray, "targets contexts"]:
    """Returns n(t, c): how often context c occurs within `window` places of target t, in one line."""
    narrow, wide = sorted((vocabulary.targets, vocabulary.contexts))
    total = None
    blocks = (
        block
        for chunk in chunks
        for block in _blocks(chunk.known_ranks(vocabulary), chunk.lines, wide, window)
    )
    room = _DEVICE_LIMIT // (window * _BLOCK_TOKENS)  # The blocks that one table takes without overflow.
    while True:
        table, filled = jnp.zeros((wide, narrow), jnp.int32), 0
        for block in islice(blocks, room):
            table, filled = _add_block(table, *block, window), filled + 1
        if total is None:  # Zero the host's table while the device is still counting.
            total = np.full((wide, narrow), 0, np.int64)
        _add_mirrored(total, np.asarray(table))
        if filled < room:
            return total if vocabulary.targets == wide else np.ascontiguousarray(total.T)


def _add_mirrored(total: Int[np.ndarray, "wide narrow"], table: Int[np.ndarray, "wide narrow"]) -> None:
    """Adds a table and its mirror image, since each pair was counted once, by (later, earlier) rank."""
    wide, narrow = table.shape

    def add_rows(start: int) -> None:
        # Few cells are set, and a dense transpose would miss the cache on all of them.
        part = table[start : start + _MIRROR_ROWS, : start + _MIRROR_ROWS]
        rows, columns = np.divmod(np.flatnonzero(part != 0), part.shape[1])
        values, rows = part[rows, columns], rows + start
        total.reshape(-1)[rows * narrow + columns] += values
        square = slice(np.searchsorted(rows, narrow))
        total.reshape(-1)[columns[square] * narrow + rows[square]] += values[square]

    in_parallel(add_rows, range(0, wide, _MIRROR_ROWS))  # No two calls write one cell.


def _blocks(
    ranks: Int[np.ndarray, " tokens"], lines: Int[np.ndarray, " tokens"], outside: int, window: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields blocks of one length that overlap by the window, padded with a rank past the table's end."""
    padding = -len(ranks) % _BLOCK_TOKENS + window
    padded_ranks = np.pad(ranks, (0, padding), constant_values=outside)
    padded_lines = np.pad(lines, (0, padding))
    for start in range(0, len(ranks), _BLOCK_TOKENS):
        block = slice(start, start + _BLOCK_TOKENS + window)
        yield padded_ranks[block], padded_lines[block]


@partial(jax.jit, donate_argnums=0, static_argnums=3)
def _add_block(
    table: Int[Array, "wide narrow"], ranks: Int[Array, " block"], lines: Int[Array, " block"], window: int
) -> Int[Array, "wide narrow"]:
    wide, narrow = table.shape
    size = len(ranks) - window
    flat = table.reshape(-1)
    for offset in range(1, window + 1):
        here, there = ranks[:size], ranks[offset : offset + size]
        high, low = jnp.maximum(here, there), jnp.minimum(here, there)
        valid = (lines[:size] == lines[offset : offset + size]) & (high < wide) & (low < narrow)
        flat = flat.at[jnp.where(valid, high * narrow + low, flat.size)].add(1, mode="drop")
    return flat.reshape(wide, narrow)


def list_pairs(chunk: Chunk, vocabulary: Vocabulary, window: int = WINDOW) -> Iterator[_Pairs]:
    """Yields the targets, contexts and lines of the pairs that `count_pairs` counts, by offset."""
    ranks, shape = chunk.known_ranks(vocabulary), (vocabulary.contexts, vocabulary.targets)
    for distance in range(1, window + 1):
        yield from (_pairs_at(offset, ranks, chunk.lines, shape) for offset in (distance, -distance))


def _pairs_at(
    offset: int, ranks: Int[np.ndarray, " tokens"], lines: Int[np.ndarray, " tokens"], shape: tuple[int, int]
) -> _Pairs:
    """Returns the pairs within a [contexts, targets] table whose context is `offset` places later."""
    early, late = slice(None, -abs(offset)), slice(abs(offset), None)
    target, context = (ranks[early], ranks[late]) if offset > 0 else (ranks[late], ranks[early])
    valid = (lines[early] == lines[late]) & (context < shape[0]) & (target < shape[1])
    return target[valid], context[valid], lines[late][valid]


def count_offsets(
    chunks: Iterable[Chunk], ranks: Int[np.ndarray, " pieces"], shape: tuple[int, int], offsets: Sequence[int]
) -> list[sparse.csr_array]:
    """Returns, for each offset, the sparse [contexts, targets] counts of a context that far away."""
    tables = [sparse.csr_array(shape, dtype=np.int64) for _ in offsets]
    for chunk in chunks:
        rank = ranks[chunk.tokens]
        for i, offset in enumerate(offsets):
            target, context, _ = _pairs_at(offset, rank, chunk.lines, shape)
            tables[i] += sparse.csr_array((np.ones(len(target), np.int64), (context, target)), shape=shape)
    return tables


def pool_counts(
    counts: Int[np.ndarray, "targets contexts"], bins: Int[np.ndarray, " contexts"], size: int
) -> Int[np.ndarray, "targets {size}"]:
    """Returns n_K(t, b), the exact sum of the counts of each bin's contexts."""
    if ((bins < 0) | (bins >= size)).any():
        raise InputError(f"Bins must lie in 0..{size - 1}.")
    membership = sparse.csr_array(
        (np.ones(len(bins), np.int64), (bins, np.arange(len(bins)))), (size, len(bins))
    )
    blocks = np.array_split(counts, -(-len(counts) // 64))  # Each is transposed, so it should fit the cache.
    return np.concatenate([(membership @ block.T).T for block in blocks])
