"""JAX's precision settings."""

import contextlib
import functools

import jax
import jax.experimental
import jax.numpy as jnp
import numpy as np

# It left `jax.experimental` in jax 0.8.
enable_x64 = (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64

# GPUs and TPUs would otherwise round the operands to about three digits.
matmul = functools.partial(jnp.matmul, precision="highest")


def full_matmul_precision() -> contextlib.AbstractContextManager:
    """The same for the user's code, unless they have chosen a precision."""
    return jax.default_matmul_precision(jax.default_matmul_precision.value or "highest")


def default_float() -> np.dtype:
    return jax.dtypes.canonicalize_dtype(float)


def rounding_error(value: jax.Array) -> jax.Array:
    """By how much two computations of a value may differ through rounding alone."""
    return 16 * jnp.finfo(value.dtype).eps * jnp.abs(value)
