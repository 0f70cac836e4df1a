"""Picks the answer when the objective is random.

The lowest of many noisy values is mostly luck. So candidates race on repeated evaluations, the
worse half dropping out after each of three rounds, and a last round measures the winner afresh.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from fracax.solver.numerics.trees import select, take
from fracax.solver.problem.evaluation import Evaluations
from fracax.solver.problem.ranking import Scored, order, unscored

CANDIDATES = 8
SHORTEST = 4  # Batches: one for each round.
_REST = 4  # Lengths of a race that pass before another checks the target.


class Race(NamedTuple):
    runners: Scored  # The leader first. Values are sums.
    draws: jax.Array
    max_violation: jax.Array
    elapsed: jax.Array
    length: jax.Array
    end: jax.Array  # The iteration at which it ends.

    @property
    def is_on(self) -> jax.Array:
        return self.elapsed < self.length

    def has_just_ended(self, nit: jax.Array) -> jax.Array:
        return (self.length > 0) & (nit == self.end)

    @property
    def standings(self) -> Scored:
        means = self.runners.value / self.draws
        return self.runners._replace(value=jnp.where(self.draws > 0, means, jnp.inf))


def begin(candidates: jax.Array, constrained: bool, length: jax.Array, nit: jax.Array) -> Race:
    zeros = jnp.zeros(CANDIDATES, float)
    runners = unscored(candidates, constrained)._replace(value=zeros)
    return Race(runners, zeros, zeros, jnp.int32(0), length, nit + length)


def length_to_start(
    race: Race, nit: jax.Array, batches_left: jax.Array, hopeful: jax.Array, stalled: jax.Array
) -> jax.Array:
    """The length of the race to start now, or 0. One always ends just as the budget does."""
    length = jnp.maximum(SHORTEST, nit // 8)
    due = (batches_left <= length) | stalled | (hopeful & (nit >= race.end + _REST * race.length))
    return jnp.where(due, jnp.where(batches_left <= 2 * length, batches_left, length), 0)


def lanes(race: Race, count: int) -> jax.Array:
    """The runner that each point of the pending batch stands for."""
    return (jnp.arange(count, dtype=jnp.int32) + race.elapsed * count) % (
        CANDIDATES >> _round(race)
    )


def advance(race: Race, evaluations: Evaluations) -> Race:
    batch = evaluations.scored
    lane, counted = lanes(race, len(batch.value)), batch.value < jnp.inf
    # A mask, because a GPU's scatter adds floats in another order each time.
    is_own = counted[None] & (lane[None] == jnp.arange(CANDIDATES, dtype=jnp.int32)[:, None])
    runners = race.runners._replace(
        value=race.runners.value + jnp.where(is_own, batch.value[None], 0).sum(axis=1)
    )
    if runners.violation is not None:
        runners = runners._replace(violation=runners.violation.at[lane].min(batch.violation))
    after = race._replace(
        runners=runners,
        draws=race.draws + is_own.sum(axis=1, dtype=float),
        max_violation=race.max_violation.at[lane].set(evaluations.max_violation),
        elapsed=race.elapsed + 1,
    )
    runners, draws, largest = take(
        (after.runners, after.draws, after.max_violation), order(after.standings)
    )
    # The winner's earlier draws helped it to win, so they would flatter it.
    sums, draws = select(_round(after) == SHORTEST - 1, (0.0, 0.0), (runners.value, draws))
    regrouped = after._replace(
        runners=runners._replace(value=sums), draws=draws, max_violation=largest
    )
    return select(_round(after) > _round(race), regrouped, after)


def _round(race: Race) -> jax.Array:
    return jnp.minimum(SHORTEST * race.elapsed // jnp.maximum(race.length, 1), SHORTEST - 1)
