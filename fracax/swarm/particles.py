"""EM-PSO particles: a best point each, and an exponentially averaged momentum."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from fracax.swarm.ranking import Scored, unscored

BETA = 0.5


class Particles(NamedTuple):
    best: Scored
    momentum: jax.Array


def at_rest(points: jax.Array, constrained: bool) -> Particles:
    return Particles(unscored(points, constrained), jnp.zeros_like(points))


def average_momentum(momentum: jax.Array, velocity: jax.Array) -> jax.Array:
    return BETA * momentum + (1 - BETA) * velocity
