"""The swarm: differential evolution with momentum, mostly along a few coordinates.

A particle steps from its best point towards a leader, plus the difference of two other best
points, as in JADE's current-to-pbest/1, plus its momentum. Some sit a turn out and scout instead:
they jump from the best point of the whole search along one coordinate or two, at a random scale.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from fracax.solver.methods.archive import Archive
from fracax.solver.methods.participant import Context, Participant
from fracax.solver.methods.particles import Particles, at_rest, average_momentum, have_gathered
from fracax.solver.numerics import random
from fracax.solver.numerics.batching import when
from fracax.solver.numerics.trees import select, take
from fracax.solver.problem.evaluation import Evaluations
from fracax.solver.problem.ranking import Scored, beats, best_of, keep_better
from fracax.solver.problem.space import Space

# Its claim rises when it improves the best point, then fades over evaluations for each dimension.
_CLAIM, _BONUS, _FADE = 0.05, 3.0, 110.0
_RIVALS = 4  # The best of this many leads a particle.
_CHOICES = 9 + _RIVALS
_WEAKEST_PULL, _STRONGEST_PULL = 0.36, 0.9
_MOMENTUM = 0.25
# A particle keeps the crossover rate that last worked for it, and sometimes tries another.
_RETRY_RATE = 0.08
_FEW, _MOST = 0.1, 0.8
_SCOUTS, _SCOUTS_WITH_DESCENTS = 0.65, 0.85
_SHORTEST_JUMP, _LONGEST_JUMP = 0.012, 1.3
_EXTRA_COORDINATES = 0.17
_ANY_CATEGORY = 0.5
_PATIENCE = 200  # Evaluations for each dimension.
_SAME_VALUE = 1e-6


class Population(NamedTuple):
    """A queue: the first batch of particles moves, then goes to the back."""

    particles: Particles
    crossover: jax.Array  # The share of coordinates that each particle changes.
    unseen: jax.Array  # How many at the front have not been evaluated yet.
    stalled: jax.Array  # Evaluations since the best particle improved.


class State(NamedTuple):
    population: Population
    tried: jax.Array  # The crossover rate of each pending point; -1 for a scout.
    choices: jax.Array  # Uniform numbers for the next batch. Drawn ahead, so that XLA vectorizes.


class Swarm(Participant):
    """Its size is a multiple of the batch's. With `swarm=False` it only evaluates the starts."""

    name = "swarm"

    def applies(self) -> bool:
        return self.method.adapt

    def opens(self, space: Space) -> bool:
        return True

    def init(self, context: Context) -> State:
        points = context.space.first_points(context.seed, self.method.swarm_size)
        population = self._populate(points, context.seed)
        return State(
            population, population.crossover[: self.method.batch_size], self._draw(context)
        )

    def claim(self, state: State, context: Context, since_improvement: jax.Array) -> jax.Array:
        space, wait = context.space, since_improvement.astype(float) / context.space.dims
        claim = _CLAIM + _BONUS / (1 + (wait / _FADE) ** 2) if self.method.swarm else 0.0
        # The user's points come before anything else.
        starts = 0 if space.starts is None else space.starts.shape[1]
        return jnp.where(context.nit < -(-starts // self.method.batch_size), jnp.inf, claim)

    def propose(self, state: State, context: Context) -> tuple[State, jax.Array]:
        population, space, count = state.population, context.space, self.method.batch_size
        own = population.particles.best.point[:, :count]
        if context.is_start:
            return state, own
        retry, sparse, share, axis, role, reach, *rest = state.choices.reshape(-1, count)
        fresh = jnp.where(sparse < 0.5, _FEW * share, _MOST + (1 - _MOST) * share)
        crossover = jnp.where(retry < _RETRY_RATE, fresh, population.crossover[:count])

        jump = jnp.outer(space.radius, random.log_uniform(reach, _SHORTEST_JUMP, _LONGEST_JUMP))
        jump *= context.noise.reshape(jump.shape)
        if (integer := space.coordinates.integer) is not None:
            jump = jnp.where(integer[:, None], jnp.sign(jump) * jnp.ceil(jnp.abs(jump)), jump)

        is_new = population.unseen > 0
        scouts = (role < (_SCOUTS_WITH_DESCENTS if self.method.descends else _SCOUTS)) & ~is_new
        chance = jnp.where(scouts, _EXTRA_COORDINATES / space.dims, crossover)
        changes = random.uniform(context.seed, "changes", own.shape, space.dtype) < chance[None]
        axes = jnp.arange(space.dims, dtype=jnp.int32)
        changes |= axes[:, None] == random.below(axis, space.dims)[None]
        origin = jnp.where(scouts, context.best.point[:, None], own)
        step = jnp.where(scouts, jump, _velocity(population.particles, *rest))
        points = origin + jnp.where(changes & ~is_new, step, 0)
        if (categorical := space.coordinates.categorical) is not None:
            # A category is the best point's, or any.
            drawn = space.draw_categories(context.seed, "swarm", points)
            drawn = jnp.where(scouts | (reach < _ANY_CATEGORY), drawn, context.best.point[:, None])
            points = jnp.where(categorical[:, None] & changes & ~is_new, drawn, points)
        # Halfway to a wall rather than onto it, or the swarm would lose its spread there.
        inside = space.confine(points)
        points = jnp.where(inside == points, points, origin / 2 + inside / 2)
        return State(population, jnp.where(scouts, -1, crossover), self._draw(context)), points

    def update(
        self, state: State, context: Context, evaluations: Evaluations, since_improvement: jax.Array
    ) -> tuple[State, Archive]:
        space, best = context.space, context.best
        population = _select(state.population, evaluations.scored, state.tried)
        particles, is_known = population.particles, population.unseen == 0
        values, violations = particles.best.value, particles.best.violation
        is_over = values.max() - values.min() <= _SAME_VALUE * jnp.abs(values.min())
        if violations is not None:
            is_over &= violations.max() == 0
        patience = _PATIENCE * space.dims + 20 * len(values)
        is_over |= population.stalled > patience

        archive = context.archive
        if not self.method.hmc or space.coordinates.categorical is not None:
            converged = have_gathered(particles, space, best) & is_known
            # Otherwise CMA-ES polishes what the swarm finds.
            is_alone = jnp.all(space.radius == 0) | (not self.method.hmc)
            archive = archive.confirm(is_alone & (converged | (since_improvement > patience)), best)

        def restart(_: Population) -> Population:
            points = space.scatter(context.seed, "swarm restart", len(values))
            return self._populate(points, context.seed)

        return state._replace(population=when(is_over & is_known, restart, population)), archive

    def candidates(self, state: State) -> list[jax.Array]:
        best = state.population.particles.best
        return [best.point.mean(axis=1), best_of(best).point]

    def _populate(self, points: jax.Array, seed: random.Seed) -> Population:
        size = points.shape[1]
        crossover = random.uniform(seed, "crossover", (size,), points.dtype)
        particles = at_rest(points, self.method.constrained)
        return Population(particles, crossover, jnp.int32(size), jnp.int32(0))

    def _draw(self, context: Context) -> jax.Array:
        shape = (_CHOICES * self.method.batch_size,)
        return random.uniform(context.seed, "choices", shape, context.space.dtype)


def _velocity(
    particles: Particles, pull: jax.Array, first: jax.Array, second: jax.Array, *rivals: jax.Array
) -> jax.Array:
    """For the particles at the front of the queue, from a uniform number for each choice."""
    best, size, count = particles.best, len(particles.best.value), len(pull)
    first = random.below(first, size)
    second = first + 1 + random.below(second, size - 1)
    second = jnp.where(second < size, second, second - size)
    # A tournament rather than a sort, which XLA does slowly.
    entrants = best._replace(point=jnp.arange(size, dtype=jnp.int32))
    drawn = [take(entrants, random.below(rival, size)) for rival in rivals]
    leader = functools.reduce(keep_better, drawn).point
    leader, first, second = jnp.unstack(
        take(best.point, jnp.stack([leader, first, second])), axis=1
    )
    pull = _WEAKEST_PULL + (_STRONGEST_PULL - _WEAKEST_PULL) * pull
    difference = leader - best.point[:, :count] + (first - second)
    return _MOMENTUM * particles.momentum[:, :count] + pull[None] * difference


def _select(population: Population, batch: Scored, tried: jax.Array) -> Population:
    """Each particle at the front keeps the better of its two points, and goes to the back."""
    count, queue = len(tried), (population.particles, population.crossover)
    (own, momentum), crossover = take(queue, slice(count))
    # A tie moves the particle, which lets the swarm cross a plateau.
    moved = (tried >= 0) & ~beats(own, batch)
    new_best = select(moved, batch, own)
    momentum = jnp.where(
        tried >= 0, average_momentum(momentum, new_best.point - own.point), momentum
    )
    particles, crossover = jax.tree.map(
        lambda waiting, done: jnp.concatenate([waiting, done], axis=-1),
        take(queue, slice(count, None)),
        (Particles(new_best, momentum), jnp.where(moved, tried, crossover)),
    )
    improved = beats(best_of(new_best), best_of(population.particles.best))
    stalled = jnp.where(improved, 0, population.stalled + count)
    return Population(particles, crossover, jnp.maximum(population.unseen - count, 0), stalled)
