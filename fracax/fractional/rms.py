"""A running root mean square of each element of the gradient."""

import math
from typing import Any

import jax
import jax.numpy as jnp

from fracax.fractional.precision import is_inexact, widen

DECAY = 0.999


def blank(param: Any) -> jax.Array | None:
    """At least float32, since a narrower float would not feel a thousandth."""
    if not is_inexact(param):
        return None
    return jnp.zeros_like(param, jnp.promote_types(jnp.finfo(jnp.result_type(param)).dtype, "f"))


def newest_weight(count: jax.Array) -> jax.Array:
    """Of the latest square in the mean after `count` earlier ones, with Adam's bias correction."""
    return (DECAY - 1) / jnp.expm1((count.astype(float) + 1) * math.log(DECAY))


@jax.jit
def update(rms: jax.Array, gradient: jax.Array, weight: jax.Array) -> jax.Array:
    """A gradient that is not finite leaves no trace."""
    size, weight = jnp.abs(widen(gradient)).astype(rms.dtype), weight.astype(rms.dtype)
    # A power of two keeps the squares in range, and changes no digit.
    limit, largest = 2.0 ** (jnp.finfo(rms.dtype).maxexp // 3), jnp.maximum(rms, size)
    shrink, grow = (
        jnp.where(largest > limit, factor, jnp.where(largest < 1 / limit, 1 / factor, 1))
        for factor in (limit**-2, limit**2)
    )
    square = (1 - weight) * (shrink * rms) ** 2 + weight * (shrink * size) ** 2
    root = grow * jnp.sqrt(jnp.where(square > 0, square, 1))  # With a derivative at zero.
    return jnp.where(size < jnp.inf, jnp.where(square > 0, root, 0), rms)
