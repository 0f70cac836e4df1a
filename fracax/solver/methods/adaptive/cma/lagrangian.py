"""Folds constraints into one smooth merit for CMA-ES: an augmented Lagrangian.

Ranking by feasibility alone would corner the search where several constraints meet. Here each
constraint is measured in its own spread over the batch, and each penalty in the Lagrangian's, so
no scale has to be tuned and the margin inside the boundary shrinks as the distribution does.
"""

import jax
import jax.numpy as jnp

from fracax.solver.numerics.statistics import deviation, finite_mean

_STIFFNESS = 1.0
_RATE = 0.2
_MARGIN = 0.5


def merit(
    values: jax.Array, constraints: jax.Array, multipliers: jax.Array, batches: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Returns each point's merit and the next multipliers."""
    usable = jnp.isfinite(values) & jnp.isfinite(constraints).all(axis=0)
    units = deviation(constraints)
    has_units = units > 0
    units = jnp.where(has_units, units, 1)
    levels = constraints / units[:, None] + jnp.where(has_units, _MARGIN, 0)[:, None]

    scaled = multipliers * units
    lagrangian = values + jnp.sum(scaled[:, None] * levels, axis=0)
    stiffness = _STIFFNESS * deviation(lagrangian)
    stiffness = jnp.where(stiffness > 0, stiffness, 1)
    # Far enough inside, a constraint stops pulling.
    levels = jnp.maximum(levels, -scaled[:, None] / stiffness)
    merits = values + jnp.sum(levels * (scaled[:, None] + stiffness / 2 * levels), axis=0)

    drift = jnp.clip(finite_mean(constraints) / units + _MARGIN, -1, 1)
    updated = jnp.maximum(0, multipliers + _RATE / batches * stiffness * drift / units)
    # Where the objective is undefined, the constraints alone still point the way back.
    shortfall = jnp.sum(jnp.maximum(constraints / units[:, None], 0), axis=0)
    merits = jnp.where(usable.any(), jnp.where(usable, merits, jnp.inf), shortfall)
    return jnp.nan_to_num(merits, nan=jnp.inf), jnp.where(has_units, updated, multipliers)
