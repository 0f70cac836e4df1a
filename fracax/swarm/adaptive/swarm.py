"""The swarm: particles that step from their own best points, mostly along a few coordinates.

A particle heads for one of the leaders and adds the difference of two other best points, as in
JADE, plus its momentum. Some sit a turn out and scout instead: they jump from the best point of
the whole solve along one coordinate or two, at a random scale.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from fracax.swarm import random
from fracax.swarm.batching import when
from fracax.swarm.particles import Particles, at_rest, average_momentum
from fracax.swarm.ranking import Scored, beats, best_of, keep_better, select, take
from fracax.swarm.space import Space

_RIVALS = 4  # The best of this many leads a particle.
_CHOICES = 9 + _RIVALS
_WEAKEST_PULL, _STRONGEST_PULL = 0.36, 0.9
_MOMENTUM = 0.25
# A particle keeps the share of coordinates that last worked for it, and sometimes tries another.
_RETRY_RATE = 0.08
_FEW, _MOST = 0.1, 0.8
_SCOUTS = 0.65
_SHORTEST_JUMP, _LONGEST_JUMP = 0.012, 1.3
_EXTRA_COORDINATES = 0.17
_PATIENCE = 200  # Evaluations for each dimension.
_GATHERED = 1e-6


class Swarm(NamedTuple):
    """A queue: the first batch of particles moves, then goes to the back."""

    particles: Particles
    crossover: jax.Array  # The share of coordinates that each particle changes.
    unseen: jax.Array  # How many at the front have not been evaluated yet.
    stalled: jax.Array


def gather(points: jax.Array, seed: random.Seed, constrained: bool) -> Swarm:
    size = points.shape[1]
    crossover = random.uniform(seed, "crossover", (size,), points.dtype)
    return Swarm(at_rest(points, constrained), crossover, jnp.int32(size), jnp.int32(0))


def draw_choices(space: Space, seed: random.Seed, count: int) -> jax.Array:
    """The uniform numbers that `propose` takes."""
    return random.uniform(seed, "choices", (_CHOICES * count,), space.dtype)


def propose(
    swarm: Swarm,
    space: Space,
    seed: random.Seed,
    best: jax.Array,
    choices: jax.Array,
    noise: jax.Array,
) -> tuple[jax.Array, jax.Array]:
    """Returns the points, and the crossover that each tried: -1 for a scout."""
    everyone, size, count = swarm.particles.best, len(swarm.crossover), noise.shape[1]
    own, momentum = everyone.point[:, :count], swarm.particles.momentum[:, :count]
    pull, retry, sparse, share, axis, role, reach, first, second, *rivals = choices.reshape(
        -1, count
    )
    first = random.below(first, size)
    second = first + 1 + random.below(second, size - 1)
    second = jnp.where(second < size, second, second - size)
    # A tournament rather than a sort, which XLA does slowly.
    entrants = everyone._replace(point=jnp.arange(size, dtype=jnp.int32))
    rivals = [take(entrants, random.below(rival, size)) for rival in rivals]
    leader = functools.reduce(keep_better, rivals).point
    leader, first, second = jnp.unstack(
        take(everyone.point, jnp.stack([leader, first, second])), axis=1
    )
    pull = _WEAKEST_PULL + (_STRONGEST_PULL - _WEAKEST_PULL) * pull
    velocity = _MOMENTUM * momentum + pull[None] * (leader - own + (first - second))

    fresh = jnp.where(sparse < 0.5, _FEW * share, _MOST + (1 - _MOST) * share)
    crossover = jnp.where(retry < _RETRY_RATE, fresh, swarm.crossover[:count])

    reach = random.log_uniform(reach, _SHORTEST_JUMP, _LONGEST_JUMP)
    jump = jnp.outer(space.radius, reach) * noise
    if space.integer is not None:
        jump = jnp.where(space.integer[:, None], jnp.sign(jump) * jnp.ceil(jnp.abs(jump)), jump)

    is_new = swarm.unseen > 0
    scouts = (role < _SCOUTS) & ~is_new
    chance = jnp.where(scouts, _EXTRA_COORDINATES / space.dims, crossover)
    changes = random.uniform(seed, "changes", own.shape, space.dtype) < chance[None]
    changes |= (
        jnp.arange(space.dims, dtype=jnp.int32)[:, None] == random.below(axis, space.dims)[None]
    )
    origin = jnp.where(scouts, best[:, None], own)
    points = origin + jnp.where(changes & ~is_new, jnp.where(scouts, jump, velocity), 0)
    # Halfway to a wall rather than onto it, or the swarm would lose its spread there.
    inside = space.confine(points)
    points = jnp.where(inside == points, points, origin / 2 + inside / 2)
    return points, jnp.where(scouts, -1, crossover)


def learn(swarm: Swarm, space: Space, seed: random.Seed, batch: Scored, tried: jax.Array) -> Swarm:
    count = len(tried)
    queue = (swarm.particles, swarm.crossover)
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

    improved = beats(best_of(new_best), best_of(swarm.particles.best))
    stalled = jnp.where(improved, 0, swarm.stalled + count)
    values = particles.best.value
    gathered = values.max() - values.min() <= _GATHERED * jnp.abs(values.min())
    if particles.best.violation is not None:
        gathered &= particles.best.violation.max() == 0
    unseen = jnp.maximum(swarm.unseen - count, 0)

    def scatter(_: Swarm) -> Swarm:
        points = space.scatter(seed, "swarm restart", len(values))
        return gather(points, seed, batch.violation is not None)

    spent = (unseen == 0) & (gathered | (stalled > _PATIENCE * space.dims + 20 * len(values)))
    return when(spent, scatter, Swarm(particles, crossover, unseen, stalled))
