"""EM-PSO particles: a best point each, and an exponentially averaged momentum."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from fracax.solver.problem.ranking import Scored, unscored
from fracax.solver.problem.space import Space

BETA = 0.5
_SAMPLE = 8


class Particles(NamedTuple):
    best: Scored
    momentum: jax.Array


def at_rest(points: jax.Array, constrained: bool) -> Particles:
    return Particles(unscored(points, constrained), jnp.zeros_like(points))


def average_momentum(momentum: jax.Array, velocity: jax.Array) -> jax.Array:
    return BETA * momentum + (1 - BETA) * velocity


def have_gathered(particles: Particles, space: Space, best: Scored) -> jax.Array:
    """Whether half the particles have their best point at `best`. A few stand for them all."""
    distances = jnp.abs(particles.best.point[:, :_SAMPLE] - best.point[:, None])
    is_near = jnp.all(distances <= space.tolerance(best.point)[:, None], axis=0)
    return 2 * is_near.sum() > len(is_near)
