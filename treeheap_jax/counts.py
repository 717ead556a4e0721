"""Exact co-occurrence counts: bounded int32 tables on the device, int64 totals on the host."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int
from scipy import sparse

from .corpus import Chunk, Vocabulary

WINDOW = 4

_BLOCK_TOKENS = 1 << 17
_DEVICE_LIMIT = 2**31 - 1


def count_pairs(chunks: Iterable[Chunk], vocabulary: Vocabulary) -> Int[np.ndarray, "targets contexts"]:
    """n(t, c): how often context c stands within four positions of target t, in one line."""
    narrow, wide = sorted((vocabulary.targets, vocabulary.contexts))
    ranks = vocabulary.ranks
    total = np.zeros((wide, narrow), np.int64)
    table, pending = jnp.zeros((wide, narrow), jnp.int32), 0
    for chunk in chunks:
        for block in _blocks(ranks[chunk.tokens], chunk.lines, wide):
            if pending + WINDOW * _BLOCK_TOKENS > _DEVICE_LIMIT:
                total += np.asarray(table)
                table, pending = jnp.zeros_like(table), 0
            table, pending = _add_block(table, *block), pending + WINDOW * _BLOCK_TOKENS
    total += np.asarray(table)
    # Each pair was counted once, under (later rank, earlier rank). The mirror image is the other half.
    total[:narrow] += total[:narrow].T.copy()
    return total if vocabulary.targets == wide else np.ascontiguousarray(total.T)


def _blocks(
    ranks: Int[np.ndarray, " tokens"], lines: Int[np.ndarray, " tokens"], outside: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Pieces of one fixed length that overlap by the window, padded with a rank past the table's end."""
    padding = -len(ranks) % _BLOCK_TOKENS + WINDOW
    padded_ranks, padded_lines = (
        np.pad(ranks, (0, padding), constant_values=outside),
        np.pad(lines, (0, padding)),
    )
    for start in range(0, len(ranks), _BLOCK_TOKENS):
        block = slice(start, start + _BLOCK_TOKENS + WINDOW)
        yield padded_ranks[block], padded_lines[block]


@partial(jax.jit, donate_argnums=0)
def _add_block(
    table: Int[Array, "wide narrow"], ranks: Int[Array, " block"], lines: Int[Array, " block"]
) -> Int[Array, "wide narrow"]:
    wide, narrow = table.shape
    size = len(ranks) - WINDOW
    flat = table.reshape(-1)
    for offset in range(1, WINDOW + 1):
        here, there = ranks[:size], ranks[offset : offset + size]
        high, low = jnp.maximum(here, there), jnp.minimum(here, there)
        valid = (lines[:size] == lines[offset : offset + size]) & (high < wide) & (low < narrow)
        flat = flat.at[jnp.where(valid, high * narrow + low, flat.size)].add(1, mode="drop")
    return flat.reshape(wide, narrow)


def count_offsets(
    chunks: Iterable[Chunk], ranks: Int[np.ndarray, " pieces"], shape: tuple[int, int], offsets: Sequence[int]
) -> list[sparse.csr_array]:
    """For each offset, the sparse [contexts, targets] counts of a context that far from a target."""
    tables = [sparse.csr_array(shape, dtype=np.int64) for _ in offsets]
    for chunk in chunks:
        rank = ranks[chunk.tokens]
        for i, offset in enumerate(offsets):
            early, late = slice(None, -abs(offset)), slice(abs(offset), None)
            target, context = (rank[early], rank[late]) if offset > 0 else (rank[late], rank[early])
            valid = (chunk.lines[early] == chunk.lines[late]) & (context < shape[0]) & (target < shape[1])
            ones = np.ones(valid.sum(), np.int64)
            tables[i] += sparse.csr_array((ones, (context[valid], target[valid])), shape=shape)
    return tables


def pool_counts(
    counts: Int[np.ndarray, "targets contexts"], bins: Int[np.ndarray, " contexts"], size: int
) -> Int[np.ndarray, "targets {size}"]:
    """n_K(t, b): adds up each bin's contexts exactly."""
    membership = sparse.csr_array(
        (np.ones(len(bins), np.int64), (bins, np.arange(len(bins)))), (size, len(bins))
    )
    blocks = np.array_split(counts, -(-len(counts) // 64))  # Each is transposed, so it should fit the cache.
    return np.concatenate([(membership @ block.T).T for block in blocks])
