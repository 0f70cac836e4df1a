"""Leapfrog under a linear force, in closed form."""

import jax
import jax.numpy as jnp

from fracax.solver.numerics.precision import matmul

# From 1 on, leapfrog is unstable and no longer oscillates.
_MAX_HALF_SINE = 0.99
# Small enough to be free flight, large enough to divide by.
_MIN_HALF_SINE = 1e-15


def trajectory(
    start: jax.Array,
    momentum: jax.Array,
    to_centre: jax.Array,
    stiffness: jax.Array,
    step_size: float,
    steps: int,
) -> tuple[jax.Array, jax.Array]:
    """Follows a unit mass under the force `stiffness * (start + to_centre - q)`.

    Each leapfrog step turns such an oscillator by one angle, so the points need no serial loop.
    A stiffness at which leapfrog would diverge is lowered to just inside the stable range.

    Returns:
        The position after each step, as columns, and the last momentum.
    """
    half_sine = jnp.clip(step_size * jnp.sqrt(stiffness) / 2, _MIN_HALF_SINE, _MAX_HALF_SINE)
    turn_sine = 2 * half_sine * jnp.sqrt(1 - half_sine**2)
    # Half angles, because `1 - cos` would cancel on short arcs.
    half_angles = jnp.arange(1, steps + 1, dtype=start.dtype) * jnp.arcsin(half_sine)
    sines, cosines = jnp.sin(half_angles), jnp.cos(half_angles)
    inward, along = 2 * sines**2, 2 * sines * cosines
    # As a product, which keeps XLA from recomputing both factors for every element.
    displacements = matmul(
        jnp.stack([to_centre, momentum], axis=1),
        jnp.stack([inward, along * (step_size / turn_sine)]),
    )
    last_momentum = momentum * (1 - inward[-1]) + to_centre * (along[-1] * turn_sine / step_size)
    return start[:, None] + displacements, last_momentum
