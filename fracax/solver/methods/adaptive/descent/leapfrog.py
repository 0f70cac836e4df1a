"""An HMC particle under the true force, which carries it along valleys to nearby basins."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from fracax.solver.methods.adaptive.descent.probe import Probe
from fracax.solver.methods.participant import Context
from fracax.solver.numerics import random
from fracax.solver.numerics.statistics import norm
from fracax.solver.problem.space import Space

_STEPS = 8
_SLOWEST, _FASTEST = 0.01, 0.5


class Trajectory(NamedTuple):
    here: Probe
    velocity: jax.Array
    stiffness: jax.Array  # The most so far. It sets the time step, which keeps leapfrog stable.
    steps_left: jax.Array

    def next_point(self, space: Space) -> jax.Array:
        return self.here.point + space.radius * self.velocity


def launch(context: Context, stay: jax.Array) -> Trajectory:
    """From the best point. With `stay`, it only probes that point."""
    space, seed, best = context.space, context.seed, context.best
    speed = random.log_uniform(random.uniform(seed, "speed", (), space.dtype), _SLOWEST, _FASTEST)
    velocity = jnp.where(stay, 0, speed) * random.normal(
        seed, "heading", (space.dims,), space.dtype
    )
    here = Probe(best.point, best.value, jnp.zeros_like(velocity))
    steps = jnp.where(stay, jnp.int32(1), _STEPS)
    return Trajectory(here, velocity, jnp.zeros_like(speed), steps)


def step(trajectory: Trajectory, space: Space, there: Probe) -> Trajectory:
    here, velocity, stiffness, steps_left = trajectory
    stiffness = jnp.fmax(stiffness, norm(there.gradient - here.gradient) / norm(velocity))
    kick = jnp.where(stiffness > 0, there.gradient / stiffness / 2, 0)
    at_wall = (there.point <= space.lower) | (there.point >= space.upper)
    velocity = jnp.where(at_wall, -velocity, velocity) - kick
    return Trajectory(there, velocity, stiffness, steps_left - 1)
