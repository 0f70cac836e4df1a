"""Compiles for an H100 on a machine that has none. It needs JAX's CUDA plugin: see the Makefile."""

from collections.abc import Callable
from typing import Any

import jax
from jax.experimental import topologies
from jax.sharding import SingleDeviceSharding

# The SXM model, in the terms of XLA's `GpuDeviceInfoProto`.
_CARD = {
    "cuda_compute_capability": "{major: 9}",
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "shared_memory_per_block": 48 * 1024,
    "shared_memory_per_block_optin": 227 * 1024,
    "shared_memory_per_core": 228 * 1024,
    "l2_cache_size": 50 * 2**20,
    "device_memory_size": 79 * 2**30,
    "memory_bandwidth": 3352 * 10**9,
}
_TARGET = {
    "platform_name": '"CUDA"',
    "device_description_str": '"NVIDIA H100 80GB HBM3"',
    "runtime_version": "{major: 12 minor: 9}",
    "dnn_version_info": "{major: 9 minor: 22}",
}


def _as_proto(fields: dict[str, Any]) -> str:
    return " ".join(f"{name}: {value}" for name, value in fields.items())


def compile_for_h100(function: Callable, *arguments: Any, donated: tuple[int, ...] = ()) -> Any:
    """Only the shapes and dtypes of the arguments count."""
    target = _as_proto(_TARGET | {"gpu_device_info": f"{{{_as_proto(_CARD)}}}"})
    topology = topologies.get_topology_desc("", "cuda", target_config=target, topology="1x1x1")
    place = SingleDeviceSharding(topology.devices[0])
    blanks = jax.tree.map(
        lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=place), arguments
    )
    return jax.jit(function, donate_argnums=donated).lower(*blanks).compile()
