"""Coordinates that are searched on a log scale below a knee, and on a linear one above it.

Participants move `u`, where `x = knee * exp(u / knee - 1)` below the knee and `x = u` above. A log
coordinate has its knee at the upper bound.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from fracax.solver.problem.arrays import Array, namespace

# A positive range has both scales unless the user says otherwise, from this ratio of its bounds.
_WIDE_RATIO = 999.0
_LARGEST = 1e30  # Beyond this, `u` would leave float32's range.


class Logarithms(NamedTuple):
    knee: jax.Array  # 0 for a linear coordinate.
    # What rounding on the way to `u` and back must not change:
    lowest: jax.Array
    start: jax.Array
    lowest_in_float32: jax.Array  # For a search that passes into it.

    def decode(self, rows: jax.Array) -> jax.Array:
        knee, lowest, start = (jnp.broadcast_to(field, rows.shape) for field in self[:3])
        exponent = rows / knee - 1
        x = jnp.exp(exponent + jnp.log(knee))
        slack = 2 * jnp.finfo(rows.dtype).eps * (2 - exponent + jnp.abs(jnp.log(knee))) * x
        x = jnp.where(jnp.abs(x - start) <= slack, start, jnp.minimum(x, knee))
        return jnp.where(
            (knee > 0) & (rows < knee), jnp.where(x <= lowest + slack, lowest, x), rows
        )


@np.errstate(all="ignore")
def slope(knee: Array, x: Array) -> Array:
    """Of `x` in `u`."""
    return namespace(knee, x).where((knee > 0) & (x < knee), x / knee, 1)


@np.errstate(all="ignore")
def encode(knee: Array, x: Array) -> Array:
    xp = namespace(knee, x)
    knee = xp.broadcast_to(knee, x.shape)
    return xp.where((knee > 0) & (x < knee), knee * (1 + xp.log(x) - xp.log(knee)), x)


def is_possible(lower: Array, upper: Array) -> Array:
    return (lower > 0) & (upper <= _LARGEST)


@np.errstate(all="ignore")
def automatic_knee(lower: Array, upper: Array) -> Array:
    """It gives each scale about half of the range of `u`."""
    xp = namespace(lower, upper)
    is_wide = is_possible(lower, upper) & (upper >= _WIDE_RATIO * lower)
    return xp.where(is_wide, upper / (xp.log(upper) - xp.log(lower) - 1), 0)
