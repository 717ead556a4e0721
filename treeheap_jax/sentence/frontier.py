"""Which nodes each position reads. It depends on the length alone, so it is worked out before compiling.

A pyramid's nodes are numbered level by level, from the leaves. Neighbouring positions read nearly the same
nodes, so a block of them gathers the union once, and each masks the nodes that it does not read.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

_BLOCK = 16
_ONE_BLOCK = 64  # A line up to this long reads all its nodes under a mask, with nothing to gather.


class Frontier(NamedTuple):
    nodes: Int[np.ndarray, "blocks width"]  # The nodes that each block gathers.
    levels: Int[np.ndarray, " width"]
    offsets: Int[np.ndarray, "block width"]  # From the node of that level which holds the position.
    reads: Bool[np.ndarray, "blocks block width"]


def level_sizes(length: int) -> list[int]:
    """Returns the number of nodes at each level, from the leaves to the root."""
    return [-(-length // 2**level) for level in range((length - 1).bit_length() + 1)]


def centres(sizes: tuple[int, ...]) -> Float[np.ndarray, " nodes"]:
    """Returns the middle of each node's span, in leaves."""
    return np.concatenate([(np.arange(size) + 0.5) * 2**level - 0.5 for level, size in enumerate(sizes)])


@cache
def frontier(sizes: tuple[int, ...], reach: int, both_sides: bool, leaves: int | None = None) -> Frontier:
    """Lists, at each level, the `reach` nearest nodes on a side that do not hold a position.

    `leaves` is another reach for the lowest level. A level of size 0 is passed over.
    """
    length = sizes[0]
    block = length if length <= _ONE_BLOCK else _BLOCK
    starts, within = np.arange(0, length, block), np.arange(block)
    parts = []
    for level, size in enumerate(sizes):
        most = leaves if leaves and not level else reach
        steps = np.arange(-most, ((block - 1) >> level) + most + 1)  # From the block's first node.
        nodes, offsets = (starts[:, None] >> level) + steps, steps - (within[:, None] >> level)
        exists = (nodes >= 0) & (nodes < size)
        wanted = (np.abs(offsets) <= most) & (offsets != 0 if both_sides else offsets < 0)
        reads = exists[:, None] & wanted
        used = exists[0] if len(starts) == 1 else reads.any((0, 1))
        numbers = sum(sizes[:level]) + nodes.clip(0, size - 1)
        parts.append([field[..., used] for field in (numbers, np.full_like(steps, level), offsets, reads)])
    *numbered, reads = (np.concatenate(field, -1) for field in zip(*parts, strict=True))
    # JAX remembers the type that it gave an int64 array, also after a switch to float64.
    nodes, levels, offsets = (field.astype(np.int32) for field in numbered)
    return Frontier(nodes, levels, offsets, reads)


def nodes_read(length: int, reach: int, both_sides: bool, levels: int | None = None) -> int:
    """Returns the sum over a line's positions of their frontiers' sizes, within the first `levels` levels."""
    total = 0
    for level, size in enumerate(level_sizes(length)[:levels]):
        node = np.arange(length) >> level
        total += np.minimum(node, reach).sum() + both_sides * np.minimum(size - 1 - node, reach).sum()
    return int(total)
