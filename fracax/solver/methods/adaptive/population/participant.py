"""The population's moves.

Trials start from the newest points that beat their parents, and are pulled towards the best points
of all. The success rate sets how far, and how few of the best count.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from fracax.solver.methods.adaptive.population import stretches
from fracax.solver.methods.archive import Archive
from fracax.solver.methods.participant import Context, Participant
from fracax.solver.numerics import random
from fracax.solver.numerics.batching import when
from fracax.solver.numerics.packing import Number, as_floats
from fracax.solver.problem.evaluation import Evaluations
from fracax.solver.problem.ranking import Scored, keep_better

# Its first size: at most this for each dimension and in all, and at least this or it stays out.
_MOST_PER_DIMENSION, _MOST, _LEAST_PER_DIMENSION = 20, 600, 3
_LAST_SIZE = 4
_PULL, _PULL_RANGE, _PULL_SPREAD = 0.4, 0.25, 0.07
_ELITE, _ELITE_DECAY = 0.7, 7.0
_RIVALS = 3  # The best of this many members gives a difference its head.
_FIRST_CROSSOVER, _CROSSOVER_SPREAD, _CROSSOVER_RATE = 0.9, 0.17, 0.1


class Plan(NamedTuple):
    end: Number  # Of the stretch that this population belongs to.
    size: Number  # 0 once its values can no longer be told apart.
    is_new: Number
    success_rate: Number
    crossover: Number
    oldest: Number  # The member that the next success replaces.
    hits: Number  # Batches that held the search's best point.
    # Sums over the current generation:
    trials: Number
    successes: Number
    gain_by_share: Number
    gain_by_square: Number


class State(NamedTuple):
    points: jax.Array  # Rows, which gather faster: the members, and then a pool of past successes.
    values: jax.Array
    ranked: jax.Array  # The pool's rows, best first. Those past the size are free.
    plan: jax.Array
    parents: jax.Array  # For each pending trial: the value to beat, and the share that changed.
    shares: jax.Array


class Population(Participant):
    name = "population"

    def applies(self) -> bool:
        is_small = _LEAST_PER_DIMENSION * self.method.dims <= _MOST
        # A larger batch would spend several generations' trials on one.
        fits = is_small and self.method.batch_size <= self.capacity
        return self.method.descends and fits and not self.method.constrained

    @property
    def capacity(self) -> int:
        return min(_MOST_PER_DIMENSION * self.method.dims, _MOST)

    def init(self, context: Context) -> State:
        count, rows = self.method.batch_size, 3 * self.capacity + self.method.batch_size
        return State(
            points=jnp.zeros((rows, self.method.dims), context.space.dtype),
            values=jnp.zeros(rows, float),
            ranked=jnp.arange(self.capacity, rows, dtype=jnp.int32),
            plan=jnp.zeros(len(Plan._fields), float),
            parents=jnp.zeros(count, float),
            shares=jnp.zeros(count, float),
        )

    def claim(self, state: State, context: Context, since_improvement: jax.Array) -> jax.Array:
        plan, stretch = Plan(*state.plan), stretches.current(context)
        is_due = (stretch.progress >= 0) & (stretch.progress < 1) & context.space.continuous.any()
        is_due &= stretch.affordable_size >= _LEAST_PER_DIMENSION * self.method.dims
        is_due &= context.space.is_ordered
        is_due &= jnp.where(
            _is_in(plan, stretch), plan.size > 0, stretch.is_trial | (plan.hits > 0)
        )
        return jnp.where(is_due, jnp.inf, 0)

    def propose(self, state: State, context: Context) -> tuple[State, jax.Array]:
        space, stretch = context.space, stretches.current(context)
        size = jnp.minimum(self.capacity, stretch.affordable_size)
        fresh = as_floats(Plan(stretch.end, size, 1, 0.5, _FIRST_CROSSOVER, *[0] * 6))
        goes_on = _is_in(Plan(*state.plan), stretch)
        state = state._replace(
            plan=jnp.where(goes_on, state.plan, fresh),
            values=jnp.where(goes_on, state.values, jnp.inf),
        )
        plan = Plan(*state.plan)

        shape = (5 + _RIVALS, self.method.batch_size)
        pull, crossover, *draws = random.uniform(context.seed, "members", shape, float)
        rows = _choose(state, *draws)
        start, leader, head, tail = state.points[rows]
        pull = _PULL + _PULL_RANGE * jnp.tanh(5 * plan.success_rate) + _PULL_SPREAD * (pull - 0.5)
        trials = start + pull.astype(space.dtype)[:, None] * (leader - start + head - tail)

        chances, places = random.uniform(context.seed, "trials", (2, *start.shape), space.dtype)
        crossover = (plan.crossover + _CROSSOVER_SPREAD * (crossover - 0.5)).astype(space.dtype)
        changes = chances <= jnp.maximum(crossover[:, None], chances.min(axis=1, keepdims=True))
        trials = jnp.where(changes, trials, start)
        is_inside = (trials >= space.lower[None]) & (trials <= space.upper[None])
        anywhere = space.middle[None] + space.radius[None] * (2 * places - 1)
        trials = jnp.where(is_inside & (plan.is_new == 0), trials, anywhere)
        parents = jnp.where(plan.is_new > 0, jnp.inf, state.values[rows[0]])
        return state._replace(parents=parents, shares=changes.astype(float).mean(axis=1)), trials.T

    def update(
        self, state: State, context: Context, evaluations: Evaluations, since_improvement: jax.Array
    ) -> tuple[State, Archive]:
        plan, batch = Plan(*state.plan), evaluations.scored
        size, oldest, successes = jnp.int32([plan.size, plan.oldest, plan.successes])
        wins = batch.value <= state.parents
        order = jnp.cumsum(wins, dtype=jnp.int32) - 1
        # A large batch may hold more successes than there are members. The last of them stay.
        is_member = wins & (order > order[-1] - size)
        rows = jnp.stack([(oldest + order) % size, state.ranked[size + successes + order]])
        rows = jnp.where(jnp.stack([is_member, wins]) & context.is_wanted, rows, len(state.values))
        values = state.values.at[rows].set(batch.value[None], mode="drop")

        gains = jnp.nan_to_num(jnp.maximum(state.parents - batch.value, 0), posinf=0)
        sums = jnp.stack([wins.astype(float), gains * state.shares, gains * state.shares**2]).sum(1)
        plan = plan._replace(
            oldest=(plan.oldest + sums[0]) % plan.size,
            hits=plan.hits + (since_improvement == 0).astype(float),
            trials=plan.trials + len(wins),
            successes=plan.successes + sums[0],
            gain_by_share=plan.gain_by_share + sums[1],
            gain_by_square=plan.gain_by_square + sums[2],
        )
        ranked, after = when(
            context.is_wanted & (plan.trials >= plan.size),
            lambda before: self._next_generation(values, Plan(*before[1]), context),
            (state.ranked, as_floats(plan)),
        )
        points = state.points.at[rows].set(batch.point.T[None], mode="drop")
        return state._replace(
            points=points, values=values, ranked=ranked, plan=after
        ), context.archive

    def undo_unless(self, is_wanted: jax.Array, new: State, old: State) -> State:
        """The points are too many to copy, so `update` writes them only where it is wanted."""
        return State(new.points, *super().undo_unless(is_wanted, new[1:], old[1:]))

    def _next_generation(
        self, values: jax.Array, plan: Plan, context: Context
    ) -> tuple[jax.Array, jax.Array]:
        rows = jnp.arange(self.capacity, len(values), dtype=jnp.int32)
        values, ranked = jax.lax.sort((values[self.capacity :], rows), num_keys=1)
        stretch = stretches.current(context)
        spare = jnp.minimum(self.capacity, stretch.affordable_size) - _LAST_SIZE
        size = jnp.clip(
            _LAST_SIZE + jnp.floor(spare * (1 - stretch.progress)), _LAST_SIZE, plan.size
        )
        spread = values[size.astype(jnp.int32) - 1] - values[0]
        # The shares of coordinates that gained most, as a Lehmer mean.
        drift = jnp.nan_to_num(plan.gain_by_square / plan.gain_by_share - plan.crossover)
        after = (
            plan.end,
            jnp.where(spread > jnp.finfo(float).eps * jnp.abs(values[0]), size, 0),
            0,
            jnp.where(plan.is_new > 0, plan.success_rate, plan.successes / plan.trials),
            plan.crossover + _CROSSOVER_RATE * drift,
        )
        return ranked, as_floats(Plan(*after, plan.oldest, plan.hits, 0, 0, 0, 0))


def _is_in(plan: Plan, stretch: stretches.Stretch) -> jax.Array:
    """Up to rounding, since a search may pass through float32."""
    return jnp.abs(plan.end - stretch.end) <= 1e-6 * stretch.end


def _choose(
    state: State, own: jax.Array, leader: jax.Array, tail: jax.Array, *rivals: jax.Array
) -> jax.Array:
    """For each trial, from uniform numbers: the rows of its start, leader, head and tail."""
    plan = Plan(*state.plan)
    elite = jnp.maximum(2, plan.size * _ELITE * jnp.exp(-_ELITE_DECAY * plan.success_rate))
    leader, tail = state.ranked[
        jnp.stack([random.below(leader, elite), random.below(tail, plan.size)])
    ]
    entrants = random.below(jnp.stack(rivals), plan.size)
    drawn = [Scored(*pair, None) for pair in zip(entrants, state.values[entrants], strict=True)]
    head = functools.reduce(keep_better, drawn).point
    return jnp.stack([random.below(own, plan.size), leader, head, tail])
