"""Spreads arrays over devices, and runs a function over many rows in bounded chunks on this host's."""

from collections.abc import Callable
from functools import cache
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from .choices import options_for_one_core_each

AXIS = "rows"


def put(arrays: Any, mesh: Mesh, spec: PartitionSpec) -> Any:
    """Does what `jax.device_put` does. Each of several hosts passes whole arrays and keeps its shards."""
    sharding = NamedSharding(mesh, spec)
    if sharding.is_fully_addressable:
        return jax.device_put(arrays, sharding)
    # `device_put` would compare the hosts' arrays, which needs as many devices on each.
    return jax.tree.map(
        lambda array: jax.make_array_from_callback(array.shape, sharding, lambda index: array[index]),
        jax.tree.map(np.asarray, arrays),
    )


def _local_mesh() -> Mesh:
    return Mesh(np.array(jax.local_devices()), (AXIS,))


def on_every_device(arrays: Any) -> Any:
    """Copies arrays to every device, so that `map_rows` need not move what its rows share again."""
    return jax.device_put(arrays, NamedSharding(_local_mesh(), PartitionSpec()))


def map_rows(function: Callable[..., Any], shared: Any, rows: Any, chunk: int, loops: int = 16) -> Any:
    """Returns `function(shared, row)` for each row of a pytree, vmapped over `chunk` rows at a time.

    Each device takes an equal share of the rows, `loops` chunks in a call. Give 1 for wide rows: slicing
    them inside the program costs XLA's CPU code its vector instructions. The result holds NumPy arrays.
    """
    mesh = _local_mesh()
    size = len(jax.tree.leaves(rows)[0])
    chunk = min(chunk, size)
    # Every call has one shape, whatever `size` is, and so one compiled program.
    call = mesh.size * chunk * (loops if size > chunk else 1)
    shared = on_every_device(shared)
    parts = []
    for start in range(0, size, call):
        index = np.arange(start, start + call).clip(max=size - 1)
        block = jax.tree.map(lambda field: field[index], rows)  # noqa: B023
        block = jax.device_put(block, NamedSharding(mesh, PartitionSpec(AXIS)))
        parts.append(_compiled(function, mesh, chunk)(shared, block))
        # The host makes the next block meanwhile, and gets no further ahead.
        jax.block_until_ready(parts[-2:-1])
    return jax.tree.map(lambda *fields: np.concatenate(fields)[:size], *parts)


@cache
def _compiled(function: Callable[..., Any], mesh: Mesh, chunk: int) -> Callable[..., Any]:
    def on_device(shared: Any, rows: Any) -> Any:
        return jax.lax.map(lambda row: function(shared, row), rows, batch_size=chunk if chunk > 1 else None)

    split = PartitionSpec(AXIS)
    return jax.jit(
        jax.shard_map(
            on_device, mesh=mesh, in_specs=(PartitionSpec(), split), out_specs=split, check_vma=False
        ),
        compiler_options=options_for_one_core_each(mesh.size),
    )
