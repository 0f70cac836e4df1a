"""HMC-PSO as published: EM-PSO particles and one HMC particle that share their best point."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from fracax.solver.methods.archive import Archive
from fracax.solver.methods.participant import Context, Participant
from fracax.solver.methods.particles import Particles, at_rest, average_momentum, have_gathered
from fracax.solver.methods.published import leapfrog
from fracax.solver.numerics import random
from fracax.solver.numerics.trees import select, take
from fracax.solver.problem.evaluation import Evaluations
from fracax.solver.problem.ranking import (
    Scored,
    argbest,
    beats,
    best_of,
    keep_better,
    order,
    unscored,
)
from fracax.solver.problem.space import Space

OWN_PULL, SWARM_PULL = 0.9, 0.8
HMC_PULL = 2.0
LEAPFROG_STEPS, STEP_SIZE = 100, 1e-3
# After this many iterations with no better point, the swarm has converged even if it is spread out.
_PATIENCE = 50
_LEADERS = 6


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


class State(NamedTuple):
    positions: jax.Array  # Also part of the batch, but reading them there makes XLA copy it.
    particles: Particles
    hmc: HmcParticle | None
    draws: Draws


class Published(Participant):
    """A batch is the particles, then the trajectory. With no trajectory this is EM-PSO."""

    name = "published"
    stays_inside = True

    @property
    def leapfrog_steps(self) -> int:
        return self.method.batch_size - self.method.swarm_size

    def applies(self) -> bool:
        return not self.method.adapt

    def opens(self, space: Space) -> bool:
        return True

    def init(self, context: Context) -> State:
        constrained = self.method.constrained
        points = context.space.first_points(context.seed, self.method.swarm_size + 1)
        origin = unscored(points[:, -1], constrained)
        hmc = HmcParticle(origin, origin, jnp.zeros([], float)) if self.leapfrog_steps else None
        return State(points[:, :-1], at_rest(points[:, :-1], constrained), hmc, self._draw(context))

    def propose(self, state: State, context: Context) -> tuple[State, jax.Array]:
        if context.is_start:
            return state, self._first_batch(state, context)
        positions, particles, hmc, draws = state
        size, swarm_best = self.method.swarm_size, context.best.point
        # Stopping at a wall instead would let the swarm collapse onto it.
        moved = points = context.space.reflect(
            positions
            + particles.momentum
            + OWN_PULL * draws.pulls[None, :size] * (particles.best.point - positions)
            + SWARM_PULL * draws.pulls[None, size:] * (swarm_best[:, None] - positions)
        )
        # The step really taken, so that a particle does not keep pressing on a wall.
        momentum = average_momentum(particles.momentum, moved - positions)
        if hmc is not None:
            leader = argbest(particles.best)
            kick = take(moved, leader) - take(positions, leader) + draws.momentum
            hmc, path = self._launch(hmc, kick, swarm_best, draws.hmc)
            points = jnp.concatenate([moved, context.space.confine(path)], axis=1)
        return State(moved, Particles(particles.best, momentum), hmc, self._draw(context)), points

    def update(
        self, state: State, context: Context, evaluations: Evaluations, since_improvement: jax.Array
    ) -> tuple[State, Archive]:
        size, batch, hmc = self.method.swarm_size, evaluations.scored, state.hmc
        current = take(batch, slice(size))._replace(point=state.positions)
        particles = state.particles._replace(best=keep_better(state.particles.best, current))
        if hmc is not None:
            hmc = _metropolis(hmc, take(batch, slice(size, None)))
        converged = since_improvement >= min(_PATIENCE * self.method.batch_size, 2**30)
        converged |= have_gathered(particles, context.space, context.best) & (context.nit > 1)
        archive = context.archive.confirm(converged, context.best)
        return state._replace(particles=particles, hmc=hmc), archive

    def candidates(self, state: State) -> list[jax.Array]:
        # Once the swarm has gathered, its mean averages out the luck in each best point.
        best = state.particles.best
        return [best.point.mean(axis=1), take(best.point, order(best)[:_LEADERS])]

    def on_orbit(self) -> jax.Array:
        return jnp.arange(self.method.batch_size) >= self.method.swarm_size

    def _first_batch(self, state: State, context: Context) -> jax.Array:
        if state.hmc is None:
            return state.positions
        # No point is known yet to pull towards, so the first trajectory is free flight.
        space, steps = context.space, self.leapfrog_steps
        momentum = random.normal(context.seed, "first momentum", (space.dims,), space.dtype)
        times = self.method.step_size * jnp.arange(1, steps + 1, dtype=space.dtype)
        path = state.hmc.current.point[:, None] + jnp.outer(momentum, times)
        return jnp.concatenate([state.positions, space.confine(path)], axis=1)

    def _draw(self, context: Context) -> Draws:
        seed, space = context.seed, context.space
        return Draws(
            random.uniform(seed, "pulls", (2 * self.method.swarm_size,), space.dtype),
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
            stiffness=HMC_PULL * (r1 + r2) / (self.leapfrog_steps * self.method.step_size),
            step_size=self.method.step_size,
            steps=self.leapfrog_steps,
        )
        handicap = jnp.sum(last_momentum**2 - momentum**2) / 2 + jnp.log(luck)
        return hmc._replace(handicap=handicap.astype(float)), path


def _metropolis(hmc: HmcParticle, path: Scored) -> HmcParticle:
    end = take(path, -1)
    rejected = beats(hmc.current, end._replace(value=end.value + hmc.handicap))
    return hmc._replace(
        current=select(rejected, hmc.current, end), best=keep_better(hmc.best, best_of(path))
    )
