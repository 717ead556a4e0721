"""Every choice that depends on the kind of device. None changes a result by more than rounding."""

import os
import platform

import jax
import numpy as np
from jax.sharding import Mesh

_MOST_CPU_DEVICES = 8
_WIDE_VECTORS = "--xla_cpu_prefer_vector_width"


def configure_devices() -> None:
    """Sets JAX up as the commands do. Call it before JAX computes anything. The environment wins."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    xla_flags = os.environ.get("XLA_FLAGS", "")
    if platform.machine() == "x86_64" and _WIDE_VECTORS not in xla_flags:
        os.environ["XLA_FLAGS"] = f"{xla_flags} {_WIDE_VECTORS}=512".strip()
    if "JAX_NUM_CPU_DEVICES" not in os.environ and "host_platform_device_count" not in xla_flags:
        # The programs here are many small operations, which XLA does not spread over cores by itself.
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        jax.config.update("jax_num_cpu_devices", min(cores, _MOST_CPU_DEVICES))


def _on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def chunk_rows(row_size: int) -> int:
    """How many rows of `row_size` numbers to take at once: within a CPU's cache, or enough to fill a GPU."""
    budget = 1 << 18 if _on_cpu() else 1 << 24
    return max(1, budget // row_size)


def wide_chunk_rows(row_size: int) -> int:
    """As `chunk_rows`, for `map_rows` with one loop: on a CPU a call must be worth its dispatch."""
    return chunk_rows(row_size) * (4 if _on_cpu() else 1)


def options_for_one_core_each() -> dict[str, str] | None:
    """Compiler options for a program that runs on all devices at once.

    Each core is then busy with its own device, and lending it to another's loop only costs a wait.
    """
    if _on_cpu() and jax.local_device_count() > 1:
        return {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
    return None


def draws_one_resample_at_a_time() -> bool:
    """A single draw of the bootstrap stays in a CPU's cache. A GPU draws a whole chunk."""
    return _on_cpu()


def takes_one_event_at_a_time() -> bool:
    """One event's rows over all targets stay in a CPU's cache. A GPU takes a whole chunk of events."""
    return _on_cpu()


def collectives_notice_a_death() -> bool:
    """Between CPUs, Gloo raises an error when another host's process dies. NCCL needs the coordinator."""
    return _on_cpu()


def tree_schedule() -> str:
    """A walk by `node` stays in a CPU's cache, and one by `level` fills a GPU."""
    return "node" if _on_cpu() else "level"


def seeds_at_once() -> int:
    """How many seeds train under one `vmap`, unless the user says otherwise."""
    return 1 if _on_cpu() else 8


def avoids_float_scatters() -> bool:
    """A CPU adds a scatter's updates in order, and a GPU does not."""
    return not _on_cpu()


def training_layout(seeds: int, batch: int) -> tuple[Mesh, int]:
    """A mesh with the axes `seeds` and `parts`, and the number of parts into which a batch is cut.

    Devices go to seeds first, and then to parts. A CPU takes at most half a batch at once, to stay in cache.
    """
    devices = jax.local_devices()
    for_seeds = max(n for n in range(1, len(devices) + 1) if seeds % n == 0)
    for_parts = max(n for n in (1, 2, 4, 8) if n * for_seeds <= len(devices) and batch % n == 0)
    fewest_parts = 2 if _on_cpu() and batch % 2 == 0 else 1
    grid = np.array(devices[: for_seeds * for_parts]).reshape(for_seeds, for_parts)
    return Mesh(grid, ("seeds", "parts")), max(for_parts, fewest_parts)
