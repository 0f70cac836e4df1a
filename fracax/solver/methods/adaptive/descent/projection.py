"""The nearest point that meets linear inequalities, by Goldfarb and Idnani's dual method."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from fracax.solver.numerics.precision import matmul
from fracax.solver.numerics.statistics import norm

_NONE = -1


class _Search(NamedTuple):
    point: jax.Array
    multipliers: jax.Array
    inverse: jax.Array  # The pseudo-inverse of the active normals, with a zero row for the others.
    free: jax.Array  # Projects onto the directions that keep the active ones level.
    is_active: jax.Array
    is_ignored: jax.Array
    entering: jax.Array
    steps: jax.Array


def project(point: jax.Array, normals: jax.Array, limits: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns the nearest `z` with `normals @ z <= limits`, and the multipliers.

    An inequality that contradicts those already met is ignored.
    """
    (count, dims), eps = normals.shape, jnp.finfo(point.dtype).eps
    lengths = jax.vmap(norm)(normals)
    usable = (lengths > 0) & (jnp.abs(limits) < jnp.inf)
    lengths = jnp.where(usable, lengths, 1)
    normals = jnp.where(usable[:, None], normals / lengths[:, None], 0)
    limits, rows = jnp.where(usable, limits / lengths, 0), jnp.arange(count, dtype=jnp.int32)

    def most_violated(search: _Search) -> jax.Array:
        rounding = 4 * eps * (matmul(jnp.abs(normals), jnp.abs(search.point)) + jnp.abs(limits))
        excess = matmul(normals, search.point) - limits - rounding
        excess = jnp.where(search.is_active | search.is_ignored, 0, excess)
        return jnp.where(excess.max() > 0, jnp.argmax(excess).astype(jnp.int32), _NONE)

    def step(search: _Search) -> _Search:
        normal, is_entering = normals[search.entering], rows == search.entering
        heading = matmul(search.free, matmul(search.free, normal))
        shares, square = matmul(search.inverse, normal), jnp.sum(heading**2)
        excess = jnp.sum(normal * search.point) - limits[search.entering]
        to_meet = jnp.where(square > (100 * eps) ** 2, excess / square, jnp.inf)
        to_zero = jnp.where(
            search.is_active & (shares > 100 * eps), search.multipliers / shares, jnp.inf
        )
        leaving, length = jnp.argmin(to_zero).astype(jnp.int32), jnp.minimum(to_meet, to_zero.min())
        drops = to_zero.min() < to_meet
        adds = ~drops & (to_meet < jnp.inf)
        length, shares = (
            jnp.where(adds | drops, length, 0),
            shares - is_entering.astype(shares.dtype),
        )

        # Adding a normal and dropping one are both changes of rank one.
        vector = jnp.where(adds, heading, search.inverse[leaving])
        scaled = jnp.where(adds | drops, vector / jnp.sum(vector**2), 0)
        is_active = (search.is_active | (adds & is_entering)) & ~(drops & (rows == leaving))
        inverse = search.inverse - jnp.outer(
            jnp.where(adds, shares, matmul(search.inverse, vector)), scaled
        )
        after = _Search(
            point=search.point - jnp.where(to_meet < jnp.inf, length, 0) * heading,
            multipliers=jnp.maximum(search.multipliers - length * shares, 0),
            inverse=jnp.where(is_active[:, None], inverse, 0),
            free=search.free + jnp.outer(jnp.where(adds, -vector, vector), scaled),
            is_active=is_active,
            is_ignored=~drops & (search.is_ignored | (~adds & is_entering)),
            entering=search.entering,
            steps=search.steps + 1,
        )
        return after._replace(entering=jnp.where(drops, search.entering, most_violated(after)))

    none, zero = jnp.zeros(count, bool), jnp.int32(0)
    free = jnp.eye(dims, dtype=point.dtype)
    first = _Search(point, 0 * limits, 0 * normals, free, none, none, zero, zero)
    last = jax.lax.while_loop(
        lambda search: (search.entering != _NONE) & (search.steps < 10 * dims + 10),
        step,
        first._replace(entering=most_violated(first)),
    )
    # A start far outside leaves its rounding error in the active rows, which this removes.
    point = last.point - matmul(matmul(normals, last.point) - limits, last.inverse)
    return point, last.multipliers / lengths
