"""Shares the batches between the orbits and the swarm, by which is finding better points."""

import dataclasses
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

from fracax.swarm import random
from fracax.swarm.adaptive import multipliers, orbits, restarts, swarm, watch
from fracax.swarm.batching import when
from fracax.swarm.method import Feedback
from fracax.swarm.ranking import Scored, best_of, order, select, take, unscored
from fracax.swarm.space import Space

# Each part's claim on the budget rises after it improves the best point, then fades over a number
# of evaluations for each dimension.
_SWARM_CLAIM, _SWARM_BONUS, _SWARM_FADE = 0.05, 3.0, 110.0
_ORBITS_CLAIM, _ORBITS_BONUS, _ORBITS_FADE = 1.0, 9.0, 20.0
# Most problems are solved by the first run, so it is hardly interrupted.
_FIRST_RUN_BONUS = 400.0
_REMEMBERED_RUNS = 4


class Run(NamedTuple):
    orbits: orbits.Orbits
    watch: watch.Watch
    multipliers: jax.Array | None


class Turns(NamedTuple):
    is_swarms: jax.Array  # Whose batch is pending.
    swarm_credit: jax.Array
    swarm_drought: jax.Array  # Its evaluations for each dimension since it improved the best.
    orbits_drought: jax.Array
    swarm_leads: jax.Array  # It found the best point, and no run has started there yet.


class Pending(NamedTuple):
    """How the pending batch was made."""

    whitened: jax.Array
    unconfined: jax.Array
    crossover: jax.Array


class Draws(NamedTuple):
    """The next batch's random numbers. Flat and in the state, so that XLA vectorizes them."""

    noise: jax.Array
    choices: jax.Array


class Search(NamedTuple):
    run: Run
    plan: restarts.Plan
    finished: Scored  # The centres of the best runs so far, with their levels.
    swarm: swarm.Swarm
    turns: Turns
    pending: Pending
    draws: Draws


def default_batch_size(dims: int) -> int:
    return 2 * round(2 + 1.5 * math.log(dims))


def default_swarm_size(dims: int) -> int:
    return max(24, 3 * default_batch_size(dims))


@dataclasses.dataclass(frozen=True)
class Adaptive:
    """Each batch goes whole to one part. The swarm's size is a multiple of the batch's."""

    batch_size: int
    swarm_size: int
    use_orbits: bool
    use_swarm: bool

    def start(
        self, space: Space, seed: random.Seed, num_constraints: int
    ) -> tuple[Search, jax.Array]:
        everyone = swarm.gather(
            space.first_points(seed, self.swarm_size), seed, num_constraints > 0
        )
        points, crossover = take(
            (everyone.particles.best.point, everyone.crossover), slice(self.batch_size)
        )
        first, plan = restarts.first_run(space, seed)
        prices = jnp.zeros(num_constraints, float) if num_constraints else None
        zero = jnp.zeros([], float)
        search = Search(
            run=Run(first, watch.new_watch(), prices),
            plan=plan,
            finished=unscored(jnp.tile(first.centre[:, None], _REMEMBERED_RUNS), False),
            swarm=everyone,
            turns=Turns(jnp.array(True), zero, zero, zero, jnp.array(False)),
            pending=Pending(jnp.zeros_like(points), points, crossover),
            draws=self._draw(space, seed),
        )
        return search, points

    def step(
        self, space: Space, seed: random.Seed, search: Search, feedback: Feedback
    ) -> tuple[Search, jax.Array]:
        run, everyone, pending, best = search.run, search.swarm, search.pending, feedback.best.point
        run, is_over, everyone = jax.lax.cond(
            search.turns.is_swarms,
            lambda: (
                run,
                False,
                swarm.learn(everyone, space, seed, feedback.batch, pending.crossover),
            ),
            lambda: (*_learn_orbits(run, space, feedback, pending), everyone),
        )
        turns = self._next_turn(space, search._replace(swarm=everyone), feedback.improved)
        run, plan, finished, leads = when(
            is_over,
            lambda old: _restart(*old, space, seed, feedback.best),
            (run, search.plan, search.finished, turns.swarm_leads),
        )
        noise = search.draws.noise.reshape(space.dims, self.batch_size)

        def propose_swarm() -> Pending:
            points, crossover = swarm.propose(
                everyone, space, seed, best, search.draws.choices, noise
            )
            return Pending(pending.whitened, points, crossover)

        def propose_orbits() -> Pending:
            whitened = orbits.pair_up(run.orbits, noise)
            return Pending(whitened, orbits.place(run.orbits, whitened), pending.crossover)

        pending = jax.lax.cond(turns.is_swarms, propose_swarm, propose_orbits)
        turns = turns._replace(swarm_leads=leads)
        search = Search(run, plan, finished, everyone, turns, pending, self._draw(space, seed))
        return search, space.confine(pending.unconfined)

    def on_orbit(self, search: Search) -> jax.Array:
        return jnp.full(self.batch_size, ~search.turns.is_swarms)

    def candidates(self, search: Search, count: int) -> jax.Array:
        particles = search.swarm.particles.best
        columns = [search.run.orbits.centre, particles.point.mean(axis=1), best_of(particles).point]
        finished = take(search.finished.point, order(search.finished))
        return jnp.column_stack([*columns, finished])[:, :count]

    def _draw(self, space: Space, seed: random.Seed) -> Draws:
        noise = random.normal(seed, "noise", (space.dims * self.batch_size,), space.dtype)
        return Draws(noise, swarm.draw_choices(space, seed, self.batch_size))

    def _next_turn(self, space: Space, search: Search, improved: jax.Array) -> Turns:
        turns, cost = search.turns, self.batch_size / space.dims
        swarm_drought, orbits_drought = select(
            turns.is_swarms,
            (jnp.where(improved, 0, turns.swarm_drought + cost), turns.orbits_drought),
            (turns.swarm_drought, jnp.where(improved, 0, turns.orbits_drought + cost)),
        )
        bonus = jnp.where(search.plan.runs == 0, _FIRST_RUN_BONUS, _ORBITS_BONUS)
        swarm_claim = _SWARM_CLAIM + _SWARM_BONUS / (1 + (swarm_drought / _SWARM_FADE) ** 2)
        orbits_claim = _ORBITS_CLAIM + bonus / (1 + (orbits_drought / _ORBITS_FADE) ** 2)
        share = swarm_claim / (swarm_claim + orbits_claim)
        if not (self.use_swarm and self.use_orbits):
            share = jnp.full_like(share, self.use_swarm)
        credit = turns.swarm_credit + share
        is_swarms = credit >= 1
        if space.starts is not None:
            # The user's points come before anything else.
            unseen_starts = search.swarm.unseen > self.swarm_size - space.starts.shape[1]
            is_swarms |= unseen_starts & (search.run.watch.age == 0) & (search.plan.runs == 0)
        return Turns(
            is_swarms,
            jnp.where(credit >= 1, credit - 1, credit),
            swarm_drought,
            orbits_drought,
            jnp.where(improved, turns.is_swarms, turns.swarm_leads),
        )


def _learn_orbits(
    run: Run, space: Space, feedback: Feedback, pending: Pending
) -> tuple[Run, jax.Array]:
    merit, prices = feedback.batch.value, run.multipliers
    if feedback.constraints is not None and prices is not None:
        width = run.orbits.width.astype(float)
        merit, prices = multipliers.merit(merit, feedback.constraints, prices, width)
    places = orbits.rank(run.orbits, merit, pending.unconfined - feedback.batch.point)
    learned = orbits.learn(run.orbits, space, pending.whitened, places)
    trend, is_over = watch.observe(run.watch, learned, space, feedback, merit, places)
    return Run(learned, trend, prices), is_over


def _restart(
    run: Run,
    plan: restarts.Plan,
    finished: Scored,
    swarm_leads: jax.Array,
    space: Space,
    seed: random.Seed,
    best: Scored,
) -> tuple[Run, restarts.Plan, Scored, jax.Array]:
    ended = Scored(run.orbits.centre[:, None], run.watch.level, None)
    is_worst = jnp.arange(_REMEMBERED_RUNS) == jnp.argmax(finished.value)
    finished = select(is_worst & (ended.value < finished.value), ended, finished)
    launched, plan = restarts.next_run(plan, run.watch, space, seed, best, swarm_leads)
    run = Run(launched, watch.new_watch(), jax.tree.map(jnp.zeros_like, run.multipliers))
    return run, plan, finished, jnp.array(False)
