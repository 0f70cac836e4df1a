"""The linear algebra of `implicit`: what is active at a solution, and how the rest responds."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from fracax.solver.methods.adaptive.descent.projection import project
from fracax.solver.numerics.precision import rounding_error
from fracax.solver.numerics.statistics import null_projector
from fracax.solver.search.setup import Setup

_SINGULAR = 30.0  # In errors of the largest eigenvalue.
# A point is stationary if a Newton step stays within this share of each coordinate's size, or
# gains no more than this many rounding errors.
_NEAR, _LEVEL = 1e-2, 10.0


class Active(NamedTuple):
    walls: jax.Array  # A row for the lower ones, and one for the upper.
    constraints: jax.Array


class Maps(NamedTuple):
    weights: jax.Array  # Of the outputs in the Lagrangian: 1, and then the multipliers.
    gradient: jax.Array  # The Lagrangian's.
    walls: jax.Array
    # How `x` follows the Lagrangian's slopes, the constraints' values, and the active walls.
    by_slopes: jax.Array
    by_constraints: jax.Array
    by_walls: jax.Array
    is_stationary: jax.Array
    is_regular: jax.Array

    def apply(
        self, d_slopes: jax.Array, d_outputs: jax.Array, d_walls: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """The changes of `x` and of the minimum."""
        pinned = jnp.where(self.walls, d_walls, 0).sum(axis=0)
        dx = (
            self.by_slopes @ d_slopes + self.by_constraints @ d_outputs[1:] + self.by_walls @ pinned
        )
        return dx, self.weights @ d_outputs + self.gradient @ pinned


def analyse(
    setup: Setup,
    x: jax.Array,
    outputs: jax.Array,
    slopes: jax.Array,
    hessian: Callable[[jax.Array], jax.Array],
    error: float,
) -> Maps:
    """`hessian(weights)` is that of a weighted sum of the outputs, to the relative `error`."""
    weights = jnp.zeros(len(outputs), float).at[0].set(1)
    curvature = hessian(weights)
    active = _find_active(setup, *jax.lax.stop_gradient((x, outputs, slopes, curvature)))
    if len(outputs) > 1:
        weights = _weights(setup, x, slopes, active)
        curvature = hessian(weights)
    return _maps(setup, x, outputs, slopes, curvature, weights, active, error)


@jax.jit
def _find_active(
    setup: Setup, x: jax.Array, outputs: jax.Array, slopes: jax.Array, hessian: jax.Array
) -> Active:
    """What stops a step to the bottom of a diagonal model. A wall that is only near does not."""
    space, count = setup.space, setup.method.num_constraints
    (lower, upper), radius = space.decoded_walls, space.decoded_radius(x).astype(float)
    # An infinite slope at a wall, as of a square root, only has to press against it.
    gradient = jnp.nan_to_num(slopes[0] * radius, posinf=1e18, neginf=-1e18)
    curvatures = jnp.nan_to_num(jnp.abs(jnp.diag(hessian)) * radius**2, posinf=0)
    curvatures = jnp.maximum(curvatures, jnp.abs(gradient))
    scales = jnp.where(curvatures > 0, curvatures, jnp.where(curvatures.any(), curvatures.max(), 1))
    scales = jnp.where(space.continuous, jax.lax.rsqrt(scales), 0)
    axes, normals = jnp.diag(scales * radius), slopes[1:] * (scales * radius)[None]
    equalities = normals[count:]
    rooms = [x - lower, upper - x, -outputs[1 : 1 + count], jnp.zeros(2 * len(equalities))]
    _, multipliers = project(
        -gradient * scales,
        jnp.vstack([-axes, axes, normals[:count], equalities, -equalities]),
        jnp.maximum(jnp.concatenate(rooms, dtype=float), 0),
    )
    walls, rest = jnp.split(multipliers > 0, [2 * space.dims])
    is_fixed, presses_down = lower == upper, slopes[0] > 0
    walls = walls.reshape(2, -1) | (is_fixed[None] & jnp.stack([presses_down, ~presses_down]))
    return Active(walls, jnp.append(rest[:count], jnp.ones(len(equalities), bool)))


def _moves(setup: Setup, active: Active) -> jax.Array:
    return setup.space.continuous & ~active.walls.any(axis=0)


def _unit_normals(
    slopes: jax.Array, units: jax.Array, active: Active
) -> tuple[jax.Array, jax.Array]:
    """Of the active constraints, for steps in `units`, and the factors that made them so."""
    normals = (
        jnp.where(active.constraints[:, None] & (units > 0)[None], slopes[1:], 0) * units[None]
    )
    lengths = jax.lax.stop_gradient(jnp.linalg.norm(normals, axis=1))
    factors = jnp.where(lengths > 0, 1 / lengths, 0)
    return normals * factors[:, None], factors


@jax.jit
def _weights(setup: Setup, x: jax.Array, slopes: jax.Array, active: Active) -> jax.Array:
    radius = jax.lax.stop_gradient(setup.space.decoded_radius(x)).astype(float)
    units = jnp.where(_moves(setup, active), radius, 0)
    normals, factors = _unit_normals(slopes, units, active)
    gradient = jnp.where(units > 0, slopes[0], 0) * units
    return jnp.append(1, jnp.nan_to_num(-factors * (gradient @ jnp.linalg.pinv(normals))))


@jax.jit
def _maps(
    setup: Setup,
    x: jax.Array,
    outputs: jax.Array,
    slopes: jax.Array,
    hessian: jax.Array,
    weights: jax.Array,
    active: Active,
    error: float,
) -> Maps:
    space, moves, eye = setup.space, _moves(setup, active), jnp.eye(len(x), dtype=float)
    gradient = jnp.sum(jnp.where(weights[:, None] != 0, weights[:, None] * slopes, 0), axis=0)
    inner = jnp.where(moves[:, None] & moves[None], hessian, 0)
    # Units in which the curvatures are about 1, so that only a true degeneracy looks singular.
    radius = space.decoded_radius(x).astype(float)
    curvatures = jnp.max(jnp.abs(inner) * radius[None], axis=1) * radius
    curvatures = jnp.where(jnp.diag(inner) > 0, jnp.diag(inner) * radius**2, curvatures)
    curvatures = jnp.where(curvatures > 0, curvatures, jnp.maximum(curvatures.max(), 1e-30))
    units = jax.lax.stop_gradient(jnp.where(moves, radius * jax.lax.rsqrt(curvatures), 0))

    normals, factors = _unit_normals(slopes, units, active)
    free = null_projector(normals, moves)
    reduced = free @ (inner * jnp.outer(units, units)) @ free + eye - free
    eigenvalues = jnp.linalg.eigvalsh(jax.lax.stop_gradient(jnp.nan_to_num(reduced)))
    noise = _SINGULAR * error * jnp.maximum(eigenvalues[-1], 1)
    is_regular = (eigenvalues[0] > noise) & jnp.isfinite(reduced).all()
    inverse = jnp.linalg.inv(jnp.where(is_regular, reduced, reduced + 2 * noise * eye))
    by_slopes = -jnp.outer(units, units) * (free @ inverse @ free)

    # A forced move is followed by the best free one.
    settle = eye + by_slopes @ jnp.nan_to_num(jnp.where(moves[:, None], hessian, 0))
    restore = -units[:, None] * jnp.linalg.pinv(normals) * factors[None]
    by_constraints = settle @ restore
    by_walls = settle @ (eye + restore @ jnp.nan_to_num(slopes[1:]))

    gaps = jnp.where(active.walls, jnp.stack(space.decoded_walls) - x[None], 0).sum(axis=0)
    free_step = by_slopes @ jnp.where(moves, gradient, 0)
    step = free_step + by_constraints @ jnp.where(active.constraints, outputs[1:], 0) + gaps
    gain = -jnp.where(moves, gradient, 0) @ free_step
    step -= jnp.where(jnp.abs(gain) <= _LEVEL * rounding_error(outputs[0]), free_step, 0)
    is_stationary = jnp.all(jnp.abs(step) <= _NEAR * space.size(x))
    matrices = map(jnp.nan_to_num, (by_slopes, by_constraints, by_walls))
    gradient = jnp.nan_to_num(jnp.where(active.walls.any(axis=0), gradient, 0))
    return Maps(weights, gradient, active.walls, *matrices, is_stationary, is_regular)  # type: ignore[call-arg]
