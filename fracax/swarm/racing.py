"""Picks the answer when the objective is random.

The lowest of many noisy values is mostly luck. So candidates race on repeated evaluations, the
worse half dropping out after each of three rounds, and a last round measures the winner afresh.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from fracax.swarm.ranking import Scored, order, select, take, unscored

CANDIDATES = 8
SHORTEST = 4  # Batches: one for each round.


class Race(NamedTuple):
    runners: Scored  # The leader first. Values are sums.
    draws: jax.Array
    breach: jax.Array  # Each runner's violation in the user's units.
    elapsed: jax.Array
    length: jax.Array
    rest_until: jax.Array  # The first iteration at which a race may check the target again.

    @property
    def is_on(self) -> jax.Array:
        return self.elapsed < self.length

    @property
    def standings(self) -> Scored:
        means = self.runners.value / self.draws
        return self.runners._replace(value=jnp.where(self.draws > 0, means, jnp.inf))


def begin(candidates: jax.Array, constrained: bool, length: jax.Array, nit: jax.Array) -> Race:
    zeros = jnp.zeros(CANDIDATES, float)
    runners = unscored(candidates, constrained)._replace(value=zeros)
    return Race(runners, zeros, zeros, jnp.int32(0), length, nit + 5 * length)


def length_to_start(
    race: Race, nit: jax.Array, batches_left: jax.Array, hopeful: jax.Array, stalled: jax.Array
) -> jax.Array:
    """The length of the race to start now, or 0. One always ends just as the budget does."""
    length = jnp.maximum(SHORTEST, nit // 8)
    due = (batches_left <= length) | stalled | (hopeful & (nit >= race.rest_until))
    return jnp.where(due, jnp.where(batches_left <= 2 * length, batches_left, length), 0)


def lanes(race: Race, count: int) -> jax.Array:
    """The runner that each point of the pending batch stands for."""
    return (jnp.arange(count, dtype=jnp.int32) + race.elapsed * count) % (
        CANDIDATES >> _round(race)
    )


def advance(race: Race, batch: Scored, breach: jax.Array) -> Race:
    lane, counted = lanes(race, len(batch.value)), batch.value < jnp.inf
    runners = race.runners._replace(
        value=race.runners.value.at[lane].add(jnp.where(counted, batch.value, 0))
    )
    if runners.violation is not None:
        runners = runners._replace(violation=runners.violation.at[lane].min(batch.violation))
    after = race._replace(
        runners=runners,
        draws=race.draws.at[lane].add(counted.astype(float)),
        breach=race.breach.at[lane].set(breach),
        elapsed=race.elapsed + 1,
    )
    runners, draws, breach = take(
        (after.runners, after.draws, after.breach), order(after.standings)
    )
    # The winner's earlier draws helped it to win, so they would flatter it.
    sums, draws = select(_round(after) == SHORTEST - 1, (0.0, 0.0), (runners.value, draws))
    regrouped = after._replace(runners=runners._replace(value=sums), draws=draws, breach=breach)
    return select(_round(after) > _round(race), regrouped, after)


def _round(race: Race) -> jax.Array:
    return jnp.minimum(SHORTEST * race.elapsed // jnp.maximum(race.length, 1), SHORTEST - 1)
