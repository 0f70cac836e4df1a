"""Random numbers from a counter hash.

On small problems `jax.random` would cost more than the rest of an iteration. A hash of each
element's index fuses into the arithmetic that reads it.
"""

import math
import zlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import DTypeLike

# Two 32-bit words. Draws from one seed are independent if their names differ.
Seed = jax.Array


def check_key(key: Any) -> jax.Array:
    """Accepts one key of either kind."""
    if isinstance(key, jax.Array | np.ndarray):
        is_typed = jnp.issubdtype(key.dtype, jax.dtypes.prng_key)
        if key.ndim == 0 if is_typed else key.ndim == 1 and key.dtype == np.uint32:
            return key  # type: ignore[return-value]
    raise TypeError(
        f"`key` must be one JAX key, such as `jax.random.key(0)`; got {key!r}. For several, use "
        "`jax.vmap`."
    )


def seed_from_key(key: jax.Array) -> Seed:
    return jax.random.bits(key, (2,), jnp.uint32)


def next_seed(seed: Seed) -> Seed:
    return bits(seed, "next", (2,))


def bits(seed: Seed, name: str, shape: tuple[int, ...]) -> jax.Array:
    """Wellons's `triple32` hash of the index, with a word of the seed before two of its rounds."""
    x = lax.iota(jnp.uint32, math.prod(shape)).reshape(shape) + seed[0]
    x = (x ^ x >> 17) * np.uint32(0xED5AD4BB) ^ seed[1] ^ np.uint32(zlib.crc32(name.encode()))
    x = (x ^ x >> 11) * np.uint32(0xAC4C1B51)
    x = (x ^ x >> 15) * np.uint32(0x31848BAB)
    return x ^ x >> 14


def uniform(seed: Seed, name: str, shape: tuple[int, ...], dtype: DTypeLike) -> jax.Array:
    """Uniform strictly between 0 and 1, with 23 random bits."""
    return ((bits(seed, name, shape) >> 9).astype(jnp.int32).astype(dtype) + 0.5) * 2.0**-23


def normal(seed: Seed, name: str, shape: tuple[int, ...], dtype: DTypeLike) -> jax.Array:
    return (math.sqrt(2) * lax.erf_inv(2 * uniform(seed, name, shape, jnp.float32) - 1)).astype(
        dtype
    )


def below(fraction: jax.Array, count: int | jax.Array) -> jax.Array:
    """Turns uniform numbers into indices below `count`."""
    return (fraction * count).astype(jnp.int32)


def log_uniform(fraction: jax.Array, low: float, high: float) -> jax.Array:
    """Turns uniform numbers into ones whose logarithm is uniform between the limits."""
    return low * jnp.exp(math.log(high / low) * fraction)
