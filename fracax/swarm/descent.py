"""What `gradient=True` adds between batches: HMC under the true force, and L-BFGS in the box.

A new best point is followed down to the bottom of its basin. While evaluations are left over, an
HMC particle then flies from the best point and is followed down from where it lands. This only
ever offers points to the tally, so a useless gradient costs evaluations and nothing else.
Gradients and steps are measured in radii of the starting region.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from fracax.swarm import random, tally
from fracax.swarm.batching import any_problem
from fracax.swarm.objective import Objective
from fracax.swarm.ranking import Scored, beats, select, take
from fracax.swarm.step import State, record

_SHARE = 0.15  # Of all evaluations, past the first descent.
# A long memory makes L-BFGS nearly BFGS, which ill-conditioned problems need.
MEMORY = 200
_TRIALS_PER_DIMENSION, _EXTRA_TRIALS = 60, 200
_MAX_LINE_TRIALS = 20
_SUFFICIENT_DECREASE, _FLATTENING = 1e-4, 0.9
_FLIGHT_STEPS = 8
_SLOWEST_FLIGHT, _FASTEST_FLIGHT = 0.01, 0.5


class Schedule(NamedTuple):
    """Descents run at the same iterations in every problem, so that a `vmap` rarely waits."""

    tick: jax.Array
    due: jax.Array
    polished: Scored  # The best point when the last descent ended.


class _Probe(NamedTuple):
    point: jax.Array
    value: jax.Array  # Infinite where the point is infeasible or its gradient is not finite.
    slope: jax.Array


class _Line(NamedTuple):
    """A search along `direction` for a step that meets the weak Wolfe conditions."""

    origin: _Probe
    direction: jax.Array
    step: jax.Array
    too_short: jax.Array
    too_long: jax.Array
    trials: jax.Array


def schedule(state: State) -> Schedule:
    return Schedule(jnp.int32(0), jnp.int32(1), state.tally.best)


def refine(state: State, plan: Schedule, objective: Objective) -> tuple[State, Schedule]:
    plan = plan._replace(tick=plan.tick + 1)

    def episode() -> tuple[tally.Tally, Schedule]:
        books, polished = _Explorer(state, objective).explore(plan.polished)
        return books, Schedule(plan.tick, plan.tick + 8 + plan.tick // 4, polished)

    books, plan = jax.lax.cond(
        any_problem(plan.tick >= plan.due), episode, lambda: (state.tally, plan)
    )
    return record(state._replace(tally=books), state), plan


class _Explorer:
    def __init__(self, state: State, objective: Objective):
        self.state, self.objective = state, objective
        self.setup, self.space = state.setup, state.setup.space

    def explore(self, polished: Scored) -> tuple[tally.Tally, Scored]:
        def wanted(carry: tuple) -> jax.Array:
            books = carry[0]
            in_credit = 2 * books.njev.astype(float) < _SHARE * books.spent.astype(float)
            return self._may_probe(books) & in_credit

        def visit(carry: tuple) -> tuple:
            books, polished, seed = carry
            steps = jnp.where(beats(books.best, polished), 0, _FLIGHT_STEPS)
            books, landing = self._fly(books, seed, steps)
            books = self._descend(books, landing)
            return books, books.best, random.next_seed(seed)

        seed = random.bits(self.state.seed, "flights", (2,))
        books, polished, _ = jax.lax.while_loop(wanted, visit, (self.state.tally, polished, seed))
        return books, polished

    def _may_probe(self, books: tally.Tally) -> jax.Array:
        return books.running & tally.starts_are_done(self.setup, books)

    def _probe(self, books: tally.Tally, point: jax.Array) -> tuple[tally.Tally, _Probe]:
        point = self.space.confine(point[:, None])
        (value, constraints), gradient = jax.value_and_grad(
            self.objective.evaluate, 1, has_aux=True
        )(self.setup, point[:, 0])
        columns = None if constraints is None else constraints[:, None]
        batch, breach = tally.score(point, value[None], columns, self.state.units)
        books, _ = tally.count(tally.charge(books, njev=1), batch, breach)
        books = tally.judge(self.setup, books, books.best, books.breach)
        slope = gradient * self.space.radius
        usable = jnp.isfinite(slope).all() & (breach[0] == 0)
        probe = take(batch, 0)
        return books, _Probe(
            probe.point, jnp.where(usable, probe.value, jnp.inf), jnp.where(usable, slope, 0)
        )

    def _fly(
        self, books: tally.Tally, seed: random.Seed, steps: jax.Array
    ) -> tuple[tally.Tally, _Probe]:
        """Leapfrog from the best point, with the time step set by the stiffest stretch so far."""
        space = self.space
        speed = random.uniform(seed, "speed", (), space.dtype)
        speed = random.log_uniform(speed, _SLOWEST_FLIGHT, _FASTEST_FLIGHT)
        stride = speed * random.normal(seed, "heading", (space.dims,), space.dtype)
        zero = jnp.zeros([], space.dtype)
        here = _Probe(books.best.point, books.best.value, jnp.zeros_like(stride))

        def leap(carry: tuple) -> tuple:
            books, here, stride, stiffness, done = carry
            stride = jnp.where(steps > 0, stride, 0)
            books, there = self._probe(books, here.point + space.radius * stride)
            stiffness = jnp.fmax(stiffness, _norm(there.slope - here.slope) / _norm(stride))
            kick = jnp.where(stiffness > 0, there.slope / stiffness / 2, 0)
            at_wall = (there.point <= space.lower) | (there.point >= space.upper)
            return books, there, jnp.where(at_wall, -stride, stride) - kick, stiffness, done + 1

        def flying(carry: tuple) -> jax.Array:
            return self._may_probe(carry[0]) & (carry[-1] < jnp.maximum(steps, 1))

        return jax.lax.while_loop(flying, leap, (books, here, stride, zero, jnp.int32(0)))[:2]

    def _descend(self, books: tally.Tally, start: _Probe) -> tally.Tally:
        space = self.space
        lbfgs = optax.scale_by_lbfgs(memory_size=min(MEMORY, 4 * space.dims))
        # Dividing by the first slope keeps products of slopes in range at any scale of objective.
        unit = _norm(start.slope)
        inverse_radius = jnp.where(space.radius > 0, 1 / space.radius, 0)

        def aim(origin: _Probe, memory: Any) -> tuple[_Line, Any]:
            blocked = jnp.where(
                origin.slope > 0, origin.point <= space.lower, origin.point >= space.upper
            )
            slope = jnp.where(blocked, 0, origin.slope / unit)
            uphill, memory = lbfgs.update(
                slope, memory, (origin.point - start.point) * inverse_radius
            )
            uphill = jnp.where(blocked, 0, uphill)
            direction = -jnp.where(jnp.sum(uphill * slope) > 0, uphill, slope)
            step = jnp.minimum(1, 0.5 / jnp.abs(direction).max())
            return _Line(
                origin, direction, step, 0 * step, jnp.inf + 0 * step, jnp.int32(0)
            ), memory

        def trial(carry: tuple) -> tuple:
            books, line, memory, left = carry
            line, memory = jax.lax.cond(
                line.trials < 0, lambda: aim(line.origin, memory), lambda: (line, memory)
            )
            origin = line.origin
            books, there = self._probe(
                books, origin.point + space.radius * line.step * line.direction
            )
            moved = (there.point - origin.point) * inverse_radius
            before, after = jnp.sum(origin.slope * moved), jnp.sum(there.slope * moved)
            change = there.value - origin.value
            lower = change < jnp.minimum(0, _SUFFICIENT_DECREASE * before.astype(float))
            accepted = lower & ((after >= _FLATTENING * before) | (line.trials >= 4))
            line = select(
                accepted,
                line._replace(origin=there, trials=jnp.int32(-1)),
                _bracket(line, lower, before, change.astype(before.dtype)),
            )
            stuck = (line.trials >= _MAX_LINE_TRIALS) | (
                ~lower
                & (
                    jnp.abs(before)
                    <= jnp.finfo(space.dtype).eps * jnp.abs(origin.value).astype(before.dtype)
                )
            )
            return books, line, memory, jnp.where(stuck, 0, left - 1)

        def descending(carry: tuple) -> jax.Array:
            return self._may_probe(carry[0]) & (carry[-1] > 0)

        zero = jnp.zeros([], space.dtype)
        line = _Line(start, start.slope, zero, zero, zero, jnp.int32(-1))
        trials = jnp.where(unit > 0, _EXTRA_TRIALS + _TRIALS_PER_DIMENSION * space.dims, 0)
        return jax.lax.while_loop(
            descending, trial, (books, line, lbfgs.init(start.point), trials)
        )[0]


def _bracket(line: _Line, lower: jax.Array, promised: jax.Array, change: jax.Array) -> _Line:
    """Narrows in on a step, after one that was too short if `lower` and too long if not."""
    too_short = jnp.where(lower, line.step, line.too_short)
    too_long = jnp.where(lower, line.too_long, line.step)
    # The minimum of the parabola through the origin, its slope and the last trial.
    back = line.step * jnp.clip(jnp.nan_to_num(promised / (promised - change) / 2), 0.05, 0.5)
    step = jnp.where(too_short > 0, (too_short + too_long) / 2, back)
    step = jnp.where(too_long < jnp.inf, step, 4 * line.step)
    return line._replace(step=step, too_short=too_short, too_long=too_long, trials=line.trials + 1)


def _norm(vector: jax.Array) -> jax.Array:
    largest = jnp.abs(vector).max()
    return jnp.where(largest > 0, largest * jnp.linalg.norm(vector / largest), 0)
