"""HMC-PSO as published: EM-PSO particles and one HMC particle that share their best point."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp

from fracax.swarm import leapfrog, random
from fracax.swarm.method import Feedback
from fracax.swarm.particles import Particles, at_rest, average_momentum
from fracax.swarm.ranking import (
    Scored,
    argbest,
    beats,
    best_of,
    keep_better,
    order,
    select,
    take,
    unscored,
)
from fracax.swarm.space import Space

OWN_PULL, SWARM_PULL = 0.9, 0.8
HMC_PULL = 2.0
LEAPFROG_STEPS, STEP_SIZE = 100, 1e-3


class Draws(NamedTuple):
    """One iteration's random numbers. In the state, so that XLA computes each only once."""

    pulls: jax.Array  # Every particle's `r1`, then every particle's `r2`.
    hmc: jax.Array  # The HMC particle's `r1` and `r2`, and its Metropolis test's number.
    momentum: jax.Array


class HmcParticle(NamedTuple):
    current: Scored
    best: Scored
    # The end point is accepted unless its value plus this exceeds the current one: the gain in
    # kinetic energy plus the log of a uniform number.
    handicap: jax.Array


class Search(NamedTuple):
    positions: jax.Array  # Also part of the batch, but reading them there makes XLA copy it.
    particles: Particles
    hmc: HmcParticle | None
    draws: Draws


@dataclasses.dataclass(frozen=True)
class Published:
    """A batch is the particles, then the trajectory. With no leapfrog steps this is EM-PSO."""

    swarm_size: int
    leapfrog_steps: int
    step_size: float

    @property
    def batch_size(self) -> int:
        return self.swarm_size + self.leapfrog_steps

    def start(
        self, space: Space, seed: random.Seed, num_constraints: int
    ) -> tuple[Search, jax.Array]:
        constrained = num_constraints > 0
        points = space.first_points(seed, self.swarm_size + 1)
        search = Search(
            points[:, :-1], at_rest(points[:, :-1], constrained), None, self._draw(space, seed)
        )
        if not self.leapfrog_steps:
            return search, points[:, :-1]
        # No point is known yet to pull towards, so the first trajectory is free flight.
        origin = unscored(points[:, -1], constrained)
        momentum = random.normal(seed, "first momentum", (space.dims,), space.dtype)
        times = self.step_size * jnp.arange(1, self.leapfrog_steps + 1, dtype=space.dtype)
        path = space.confine(points[:, -1:] + jnp.outer(momentum, times))
        search = search._replace(hmc=HmcParticle(origin, origin, jnp.zeros([], float)))
        return search, jnp.concatenate([points[:, :-1], path], axis=1)

    def step(
        self, space: Space, seed: random.Seed, search: Search, feedback: Feedback
    ) -> tuple[Search, jax.Array]:
        positions, particles, hmc, draws = search
        current = take(feedback.batch, slice(self.swarm_size))._replace(point=positions)
        own_best, swarm_best = keep_better(particles.best, current), feedback.best.point
        # Stopping at a wall instead would let the swarm collapse onto it.
        points = space.reflect(
            current.point
            + particles.momentum
            + OWN_PULL * draws.pulls[None, : self.swarm_size] * (own_best.point - current.point)
            + SWARM_PULL
            * draws.pulls[None, self.swarm_size :]
            * (swarm_best[:, None] - current.point)
        )
        # The step really taken, so that a particle does not keep pressing on a wall.
        velocity = points - current.point
        particles = Particles(own_best, average_momentum(particles.momentum, velocity))
        positions = points
        if hmc is not None:
            hmc = _land(hmc, take(feedback.batch, slice(self.swarm_size, None)))
            leader = argbest(own_best)
            momentum = take(points, leader) - take(current.point, leader) + draws.momentum
            hmc, path = self._launch(hmc, momentum, swarm_best, draws.hmc)
            points = jnp.concatenate([points, space.confine(path)], axis=1)
        return Search(positions, particles, hmc, self._draw(space, seed)), points

    def on_orbit(self, search: Search) -> jax.Array:
        return jnp.arange(self.batch_size) >= self.swarm_size

    def candidates(self, search: Search, count: int) -> jax.Array:
        # Once the swarm has gathered, its mean averages out the luck in each best point.
        best = search.particles.best
        leaders = take(best.point, jnp.resize(order(best), (count - 1,)))
        return jnp.concatenate([best.point.mean(axis=1, keepdims=True), leaders], axis=1)

    def _draw(self, space: Space, seed: random.Seed) -> Draws:
        return Draws(
            random.uniform(seed, "pulls", (2 * self.swarm_size,), space.dtype),
            random.uniform(seed, "hmc", (3,), space.dtype),
            random.normal(seed, "momentum", (space.dims,), space.dtype),
        )

    def _launch(
        self, hmc: HmcParticle, momentum: jax.Array, swarm_best: jax.Array, draws: jax.Array
    ) -> tuple[HmcParticle, jax.Array]:
        r1, r2, luck = draws
        start = hmc.current.point
        path, last_momentum = leapfrog.trajectory(
            start,
            momentum,
            to_centre=(r1 * (hmc.best.point - start) + r2 * (swarm_best - start)) / (r1 + r2),
            stiffness=HMC_PULL * (r1 + r2) / (self.leapfrog_steps * self.step_size),
            step_size=self.step_size,
            steps=self.leapfrog_steps,
        )
        handicap = jnp.sum(last_momentum**2 - momentum**2) / 2 + jnp.log(luck)
        return hmc._replace(handicap=handicap.astype(float)), path


def _land(hmc: HmcParticle, path: Scored) -> HmcParticle:
    end = take(path, -1)
    rejected = beats(hmc.current, end._replace(value=end.value + hmc.handicap))
    return hmc._replace(
        current=select(rejected, hmc.current, end), best=keep_better(hmc.best, best_of(path))
    )
