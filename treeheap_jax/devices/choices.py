"""Makes every choice that depends on the kind of device. None changes a result by more than rounding."""

import os
import platform
from importlib.util import find_spec
from typing import NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh

from .. import allocator
from ..errors import InputError

_MOST_CPU_DEVICES = 8
_WIDE_VECTORS = "--xla_cpu_prefer_vector_width"
_TRITON_PRODUCTS = "--xla_gpu_enable_triton_gemm"
# No atomic float additions, and no choice of kernels by timing them.
_DETERMINISTIC = "--xla_gpu_deterministic_ops=true", "--xla_gpu_autotune_level=0"


class Tuning(NamedTuple):
    """Holds the schedules that suit a kind of device. The defaults are a CPU's."""

    chunks_per_call: int = 16  # The loops of `map_rows`. On a GPU more than one would be padding.
    seeds_at_once: int = 1  # Under one `vmap`, unless the user says otherwise.
    tree_schedule: str = "node"  # A walk that stays in a CPU's cache. `tile` fills a GPU.
    one_row_at_a_time: bool = True  # A CPU's cache holds one event's rows, one draw or one part of a batch.
    fills_large_calls: bool = False  # A GPU scores a fixed, large number of posteriors in each call.
    keeps_levels_apart: bool = False  # A GPU fails to compile the gradient's sums over all levels, if fused.
    collectives_notice_a_death: bool = True  # Gloo raises an error, whereas NCCL needs the coordinator.


_GPU = Tuning(
    chunks_per_call=1,
    seeds_at_once=8,
    tree_schedule="tile",
    one_row_at_a_time=False,
    fills_large_calls=True,
    keeps_levels_apart=True,
    collectives_notice_a_death=False,
)


def tuning() -> Tuning:
    return Tuning() if _on_cpu() else _GPU


def configure_devices(deterministic: bool = False) -> None:
    """Sets JAX up as the commands do. Call it before JAX computes anything. The environment wins.

    With `deterministic`, a GPU gives the same bytes on every run, as a CPU always does.
    """
    allocator.allow_tuning()
    if deterministic:
        make_deterministic()
    xla_flags = os.environ.get("XLA_FLAGS", "")
    if platform.machine() == "x86_64" and _WIDE_VECTORS not in xla_flags:
        _add_xla_flags(f"{_WIDE_VECTORS}=512")
    if _TRITON_PRODUCTS not in xla_flags and any(find_spec(f"jax_cuda{major}_plugin") for major in (12, 13)):
        # XLA would compile kernels for each product. In full precision they use no tensor cores anyway.
        _add_xla_flags(f"{_TRITON_PRODUCTS}=false")
    if "JAX_NUM_CPU_DEVICES" not in os.environ and "host_platform_device_count" not in xla_flags:
        # The programs here are many small operations, which XLA does not spread over cores by itself.
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        jax.config.update("jax_num_cpu_devices", min(cores, _MOST_CPU_DEVICES))


def make_deterministic() -> None:
    """Adds XLA's flags for equal bytes. On a GPU this must come before JAX computes anything."""
    if _is_deterministic():
        return
    from jax._src.xla_bridge import backends_are_initialized  # It is private, so no other mode needs it.

    flags = " ".join(_DETERMINISTIC)
    if not backends_are_initialized():
        _add_xla_flags(flags)
    elif not _on_cpu():
        raise InputError(
            "It is too late for `deterministic`: JAX has already started, perhaps in a plugin. "
            f'Set XLA_FLAGS="{flags}" before Python starts.'
        )


def _add_xla_flags(flags: str) -> None:
    os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} {flags}".strip()


def _is_deterministic() -> bool:
    return set(_DETERMINISTIC) <= set(os.environ.get("XLA_FLAGS", "").split())


def _on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def chunk_rows(row_size: int) -> int:
    """Returns how many rows of `row_size` numbers fit a CPU's cache, or fill a GPU."""
    budget = 1 << 18 if _on_cpu() else 1 << 24
    return max(1, budget // row_size)


def wide_chunk_rows(row_size: int) -> int:
    """Returns a larger `chunk_rows` for `map_rows` with one loop, so that a call is worth its dispatch."""
    return chunk_rows(row_size) * (4 if _on_cpu() else 1)


def options_for_one_core_each(devices: int) -> dict[str, str] | None:
    """Returns the compiler's options for a program that runs on so many devices at once.

    If those are all, each core is busy with one device, and lending it to another's loop only costs a wait.
    """
    if _on_cpu() and devices >= max(jax.local_device_count(), 2):
        return {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
    return None


def avoids_float_scatters() -> bool:
    """Is true on a GPU in deterministic mode, since only a CPU adds a scatter's updates in order."""
    return _is_deterministic() and not _on_cpu()


def training_mesh(seeds: int, parts: int) -> Mesh:
    """Returns a mesh with the axes `seeds` and `parts`. Devices go to seeds first, and then to parts."""
    devices = jax.local_devices()
    for_seeds = max(n for n in range(1, len(devices) + 1) if seeds % n == 0)
    for_parts = max(n for n in (1, 2, 4, 8) if n * for_seeds <= len(devices) and parts % n == 0)
    return Mesh(np.array(devices[: for_seeds * for_parts]).reshape(for_seeds, for_parts), ("seeds", "parts"))


def parts_for_speed(mesh: Mesh, rows: int) -> int:
    """Returns the parts of a batch that suit the mesh. A CPU takes at most half at once, to stay in cache."""
    wanted = max(mesh.shape["parts"], 2 if _on_cpu() and rows % 2 == 0 else 1)
    return next((parts for parts in range(wanted, rows) if rows % parts == 0), rows)
