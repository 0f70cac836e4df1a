"""An HMC particle under the true force, which carries it along valleys to nearby basins."""

import jax
import jax.numpy as jnp

from fracax.swarm import random
from fracax.swarm.gradient.probe import Probe, Prober, norm
from fracax.swarm.tally import Tally

_STEPS = 8
_SLOWEST, _FASTEST = 0.01, 0.5


def fly(prober: Prober, books: Tally, seed: random.Seed, stay: jax.Array) -> tuple[Tally, Probe]:
    """Leapfrogs from the best point and returns the landing. With `stay`, only probes that point.

    The time step follows the stiffest stretch of the flight so far, which keeps leapfrog stable.
    """
    space = prober.setup.space
    speed = random.log_uniform(random.uniform(seed, "speed", (), space.dtype), _SLOWEST, _FASTEST)
    stride = jnp.where(stay, 0, speed) * random.normal(seed, "heading", (space.dims,), space.dtype)

    def leap(carry: tuple) -> tuple:
        books, here, stride, stiffness, left = carry
        books, there = prober(books, here.point + space.radius * stride)
        stiffness = jnp.fmax(stiffness, norm(there.slope - here.slope) / norm(stride))
        kick = jnp.where(stiffness > 0, there.slope / stiffness / 2, 0)
        at_wall = (there.point <= space.lower) | (there.point >= space.upper)
        return books, there, jnp.where(at_wall, -stride, stride) - kick, stiffness, left - 1

    start = Probe(books.best.point, books.best.value, jnp.zeros_like(stride))
    carry = (books, start, stride, jnp.zeros_like(speed), jnp.where(stay, 1, _STEPS))
    return jax.lax.while_loop(lambda c: prober.may_run(c[0]) & (c[-1] > 0), leap, carry)[:2]
