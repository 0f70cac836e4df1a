"""What `least_squares` adds: one Levenberg-Marquardt descent after another.

A poor fit is usually right in part, such as in two peaks of three. So most descents begin at the
best fit with some of its parameters drawn anew, above all those that the data hardly determine.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from fracax.solver.methods.adaptive.descent.levenberg import Levenberg, Run
from fracax.solver.methods.adaptive.descent.local import Local
from fracax.solver.methods.adaptive.descent.shaking import Shake, with_shaking
from fracax.solver.methods.archive import Archive
from fracax.solver.methods.basins import Ending
from fracax.solver.methods.participant import Context, Participant
from fracax.solver.numerics import random
from fracax.solver.numerics.packing import Number, as_floats
from fracax.solver.numerics.statistics import ranks
from fracax.solver.numerics.trees import select
from fracax.solver.problem.evaluation import Evaluations

# Its evaluations for each one of the batches. It has fewer if, after a trial, no descent has
# converged, as among steps or kinks. So few ways to share keep the problems of a `vmap` in step.
_SHARE, _LEAST_SHARE, _TRIAL_BATCHES = 30.0, 1.0, 4
_REDRAWN = 0.2, 0.6  # The least and the most of the coordinates.
# How often a start is wholly new, favours loose coordinates, stays near the best point, is drawn
# towards zero, or goes on from a best point at which no descent has converged.
_FRESH, _LOOSE, _NEAR, _SMALL, _RESUME = 0.15, 0.85, 0.15, 0.6, 0.1
_LOOSENESS = 2.0
_NEAR_DECADES, _SMALL_DECADES = 2.0, 3.0
_LAST_STRETCH = 0.05  # Of the budget, in which such a best point always comes first.
_AT_BEST = 1e-4  # A relative difference in value that may be luck in rounding.


class Plan(NamedTuple):
    is_independent: Number  # Of the current descent.
    known: Number  # The search's best value after this participant's last turn.
    has_converged: Number  # Any descent, anywhere.


class State(NamedTuple):
    run: Any
    plan: jax.Array
    variances: jax.Array  # At the best point.


class Fitting(Participant):
    name = "fitting"
    uses_gradients = True

    def applies(self) -> bool:
        return self.method.fits

    def init(self, context: Context) -> State:
        space = context.space
        point = space.confine(space.start(context.seed, "fit", 1.0)[:, None])[:, 0]
        plan = as_floats(Plan(1, jnp.inf, 0))
        return State(self._local.begin(context, point, space.radius), plan, jnp.zeros(space.dims))

    def claim(self, state: State, context: Context, since_improvement: jax.Array) -> jax.Array:
        spent, batches = context.nfev + context.njev, context.nit * self.method.batch_size
        is_trusted = (Plan(*state.plan).has_converged > 0) | (context.nit <= _TRIAL_BATCHES)
        share = jnp.where(is_trusted, _SHARE, _LEAST_SHARE)
        is_due = (spent - batches).astype(float) < share * batches.astype(float)
        fits = context.max_evals - spent >= sum(self.method.cost_of_gradient)
        return (is_due & fits & context.space.continuous.any()).astype(float)

    def propose(self, state: State, context: Context) -> tuple[State, jax.Array]:
        """A batch's new best point, unless it is from the first, is followed down at once."""
        plan, best = Plan(*state.plan), context.best
        is_new = (jnp.abs(best.value - plan.known) > _AT_BEST * best.value) & (context.nit > 1)
        polish = self._local.begin(context, best.point, jnp.zeros_like(best.point))
        run, flag = select(is_new, (polish, 0.0), (state.run, plan.is_independent))
        state = State(run, as_floats(plan._replace(is_independent=flag)), state.variances)
        return state, self._local.points(run, context)

    def update(
        self, state: State, context: Context, evaluations: Evaluations, since_improvement: jax.Array
    ) -> tuple[State, Archive]:
        run, verdict = self._local.learn(state.run, context, evaluations)
        plan, best, space = Plan(*state.plan), context.best, context.space
        descent: Run = run.descent if isinstance(run, Shake) else run
        converged = verdict.is_over & descent.has_converged
        value = jnp.where(converged, verdict.value, jnp.inf)
        archive = context.archive.record(
            space, Ending(verdict.point, value, plan.is_independent, True)
        )
        scatter = jnp.maximum(_AT_BEST * best.value, 4 * descent.rounding(self.method, space))
        archive = archive.confirm(value <= best.value + scatter, best, scatter)

        variances = jnp.where(verdict.value <= best.value, descent.variances, state.variances)
        following, is_independent = self._next(context._replace(archive=archive), variances)
        run, flag = select(verdict.is_over, (following, is_independent), (run, plan.is_independent))
        plan = Plan(flag, best.value, jnp.where(converged, 1, plan.has_converged))
        return State(run, as_floats(plan), variances), archive

    @property
    def _local(self) -> Local:
        return with_shaking(Levenberg(self.method))

    def _next(self, context: Context, variances: jax.Array) -> tuple[Any, jax.Array]:
        """The next descent, and whether it is independent."""
        space, best, seed = context.space, context.best, context.seed
        fresh, loose, near, small, resume, share = random.uniform(seed, "fit", (6,), float)
        order, decades, picks = random.uniform(seed, "fit axes", (3, space.dims), space.dtype)
        drawn = space.somewhere(seed, "fit start", 1.0)

        # A wide box says little about a parameter's size.
        zero = jnp.clip(0, space.middle - space.radius, space.middle + space.radius)
        shrunk = zero + (drawn - zero) * 10 ** (-_SMALL_DECADES * decades * small / _SMALL)
        nearby = best.point + (drawn - best.point) * 10 ** (-_NEAR_DECADES * decades)
        is_known = best.value < jnp.inf
        is_near, is_ordered = (near < _NEAR) & is_known, space.radius > 0
        drawn = jnp.where((small < _SMALL) & (picks < _SMALL) & is_ordered, shrunk, drawn)
        drawn = jnp.where(is_near & is_ordered, nearby, drawn)

        is_free = space.upper > space.lower
        tightness = ranks(-variances).astype(float) / space.dims
        order += jnp.where(loose < _LOOSE, _LOOSENESS * tightness, 0).astype(space.dtype)
        places = ranks(jnp.where(is_free, order, jnp.inf)).astype(float)
        least, most = _REDRAWN
        count = is_free.sum(dtype=float) * (least + (most - least) * share)
        point = jnp.where((places < count) | (fresh < _FRESH) | ~is_known, drawn, best.point)

        left = 1 - (context.nfev + context.njev).astype(float) / context.max_evals.astype(float)
        resumes = ((resume < _RESUME) | (left < _LAST_STRETCH)) & is_known
        resumes &= ~context.archive.has_converged(best)
        point = space.confine(jnp.where(resumes, best.point, point).astype(space.dtype)[:, None])
        run = self._local.begin(context, point[:, 0], jnp.where(resumes, 0, space.radius))
        return run, (~resumes & ~is_near).astype(float)
