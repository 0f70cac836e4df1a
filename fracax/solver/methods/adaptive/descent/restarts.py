"""When and where descents begin.

The first comes before anything else, since it solves a smooth problem soonest. Each later one
follows a rest, which grows while descents find nothing. It starts from the best point if that is
new, and otherwise anywhere.
"""

import abc
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from fracax.solver.methods.adaptive.descent.local import Local, Verdict
from fracax.solver.methods.archive import Archive
from fracax.solver.methods.basins import Ending
from fracax.solver.methods.participant import Context, Participant
from fracax.solver.numerics.batching import when
from fracax.solver.numerics.packing import Number, as_floats
from fracax.solver.numerics.precision import rounding_error
from fracax.solver.numerics.trees import select
from fracax.solver.problem.evaluation import Evaluations
from fracax.solver.problem.space import Space

# In radii: how widely a descent first looks, and how far from the region's middle it starts.
_FIRST_WIDTH, FRESH_WIDTH, _POLISH_WIDTH = 0.4, 0.1, 0.01
_FIRST_REACH, FRESH_REACH = 0.1, 0.8
# A rest lasts this many times the descent, and that much more for each miss in a row.
_REST, _REST_AFTER_MISS, _LONGEST_REST = 4.0, 2.0, 14.0
_ROOM = 1.5  # For the second descent, in lengths of the first.
_REST_FOR_OPTIMA = 0.1  # Of that, since each descent may find one.
# Two points are the same within this many tolerances, or this many radii if their values are.
_SAME_POINT, _SAME_FLOOR = 10.0, 0.01
_LEAST_BUDGET = 4  # For each dimension. With less, differences would not get past their first step.
_NOW = -1


class Plan(NamedTuple):
    resume: Number  # The iteration of the next descent, or `_NOW` during one.
    turns: Number  # Of the current descent.
    value_to_beat: Number  # The search's best when the last descent began or ended.
    misses: Number


class State(NamedTuple):
    run: Any
    plan: jax.Array
    rival: jax.Array  # The best point when the descent began elsewhere, or else infinite.


class Restarted(Participant):
    """A participant that makes one descent after another."""

    @property
    @abc.abstractmethod
    def local(self) -> Local: ...

    def opens(self, space: Space) -> bool:
        # Constraints take their scales from the first batch, which must then cover the box.
        is_plain = space.coordinates.integer is None and not self.method.constrained
        return is_plain and space.starts is None

    def init(self, context: Context) -> State:
        space, widths = context.space, _FIRST_WIDTH * context.space.linear_part().radius
        point = space.start(context.seed, "descent", _FIRST_REACH)
        widths = widths if space.scale is None else jnp.minimum(widths, space.scale)
        run = self.local.begin(context, point, widths)
        return State(run, as_floats(Plan(_NOW, 0, jnp.inf, 0)), jnp.full_like(point, jnp.inf))

    def claim(self, state: State, context: Context, since_improvement: jax.Array) -> jax.Array:
        is_due = (
            context.nit.astype(float) >= Plan(*state.plan).resume
        ) & context.space.continuous.any()
        is_due &= self.uses_gradients | (context.max_evals >= _LEAST_BUDGET * self.method.dims)
        return jnp.where(is_due & (self.uses_gradients == self.method.gradient), jnp.inf, 0)

    def propose(self, state: State, context: Context) -> tuple[State, jax.Array]:
        if not context.is_start:
            is_resting = Plan(*state.plan).resume != _NOW
            state = when(
                context.is_wanted & is_resting, lambda state: self._restart(state, context), state
            )
        return state, self.local.points(state.run, context)

    def update(
        self, state: State, context: Context, evaluations: Evaluations, since_improvement: jax.Array
    ) -> tuple[State, Archive]:
        run, verdict = self.local.learn(state.run, context, evaluations)
        plan, best, space = Plan(*state.plan), context.best, context.space
        plan = plan._replace(turns=plan.turns + 1)
        is_hit = jnp.abs(best.value - plan.value_to_beat) > rounding_error(best.value)
        misses = jnp.where(is_hit, 0, plan.misses + 1)
        rest = jnp.minimum(_REST + _REST_AFTER_MISS * misses, _LONGEST_REST)
        rest = jnp.where(verdict.is_rugged, _LONGEST_REST, rest) * plan.turns
        rest *= _REST_FOR_OPTIMA if self.method.optima > 1 else 1
        rest *= len(evaluations.scored.value) / self.method.batch_size
        # On a coarse grid, so that the problems of a `vmap` descend together.
        resume = context.nit + 1 + rest.astype(jnp.int32)
        resume |= 2**28 - 1 >> jax.lax.clz(resume)
        # The second descent confirms the first, so it begins early if only that lets it finish.
        latest = context.max_evals // self.method.batch_size - (_ROOM * plan.turns).astype(
            jnp.int32
        )
        is_hurried = (plan.value_to_beat == jnp.inf) & (latest > resume - resume // 4)
        resume = jnp.where(is_hurried, jnp.minimum(resume, latest), resume)
        converged = verdict.is_over & _agrees(verdict, state.rival, plan.value_to_beat, space)
        is_independent = jnp.isfinite(state.rival[0]) | (plan.value_to_beat == jnp.inf)
        ends_inside = verdict.is_over & (evaluations.max_violation.min() == 0)
        value = jnp.where(ends_inside, verdict.value, jnp.inf)
        archive = context.archive.record(space, Ending(verdict.point, value, is_independent, False))
        plan = select(verdict.is_over, Plan(resume.astype(float), 0, best.value, misses), plan)
        return State(run, as_floats(plan), state.rival), archive.confirm(converged, best)

    def _restart(self, state: State, context: Context) -> State:
        space, plan, best = context.space, Plan(*state.plan), context.best
        is_new = best.value != plan.value_to_beat
        point = jnp.where(is_new, best.point, space.somewhere(context.seed, "descent", FRESH_REACH))
        widths = jnp.where(is_new, _POLISH_WIDTH, FRESH_WIDTH).astype(space.dtype) * space.radius
        plan = plan._replace(resume=_NOW, value_to_beat=best.value)
        rival = jnp.where(is_new, jnp.inf, best.point)
        return State(self.local.begin(context, point, widths), as_floats(plan), rival)


def _agrees(verdict: Verdict, point: jax.Array, value: jax.Array, space: Space) -> jax.Array:
    """Whether a descent ended where an independent run had. One alone may only have been stuck."""
    is_level = jnp.abs(verdict.value - value) <= rounding_error(value)
    limits = jnp.maximum(
        _SAME_POINT * space.tolerance(point), jnp.where(is_level, _SAME_FLOOR * space.radius, 0)
    )
    is_near = jnp.all(jnp.abs(verdict.point - point) <= limits)
    return is_near & jnp.all(jnp.isfinite(point) & (space.continuous | (space.radius == 0)))
