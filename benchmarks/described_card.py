"""Compiles a program for an RTX 3090 that is only described. It needs JAX's CUDA plugin, and no GPU."""

import os
import re
from functools import cache
from importlib.util import find_spec
from typing import Any, NamedTuple

from jax._src import compiler
from jax._src.interpreters import mlir
from jax._src.lib import xla_client
from jax.experimental import topologies

MEMORY_BYTES = 24e9

_RTX_3090 = """
gpu_device_info {
  threads_per_block_limit: 1024 threads_per_warp: 32 threads_per_core_limit: 1536
  core_count: 82 fpus_per_core: 128 clock_rate_ghz: 1.7
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 101376 shared_memory_per_core: 102400
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  registers_per_core_limit: 65536 registers_per_block_limit: 65536
  memory_bandwidth: 936096000000 l2_cache_size: 6291456 device_memory_size: 25400000000
  cuda_compute_capability { major: 8 minor: 6 }
}
platform_name: "CUDA" dnn_version_info { major: 9 minor: 10 patch: 4 }
device_description_str: "NVIDIA RTX 3090"
"""
_KERNEL = re.compile(r" (?:fusion|custom-call|sort)\(")
_FLOAT_SCATTER = re.compile(r"= \(?b?f\d+\[.* scatter\(")


class Compiled(NamedTuple):
    cpu_seconds: float  # Of all threads, and of the assembler's processes.
    peak_bytes: int  # Arguments, results and temporaries.
    kernels: int  # One in a loop counts once.
    float_scatters: int


def has_plugin() -> bool:
    return any(find_spec(f"jax_cuda{major}_plugin") for major in (12, 13))


@cache
def card() -> Any:
    return topologies.get_topology_desc("card", "cuda", target_config=_RTX_3090, topology="1x1x1").devices[0]


def compile_module(stablehlo: str) -> Compiled:
    devices, options = xla_client.DeviceList((card(),)), compiler.get_compile_options(1, 1)
    module = mlir.ir.Module.parse(stablehlo, mlir.make_ir_context())
    start = sum(os.times()[:4])
    executable = card().client.compile(module, executable_devices=devices, compile_options=options)
    seconds = sum(os.times()[:4]) - start
    memory, text = executable.get_compiled_memory_stats(), executable.hlo_modules()[0].to_string()
    held = memory.argument_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes
    kernels, scatters = (len(pattern.findall(text)) for pattern in (_KERNEL, _FLOAT_SCATTER))
    return Compiled(seconds, held + memory.temp_size_in_bytes, kernels, scatters)
