"""One run of CMA-ES after another."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from fracax.solver.methods.adaptive.cma import lagrangian, restarts
from fracax.solver.methods.adaptive.cma.distribution import Distribution, learn, rank
from fracax.solver.methods.adaptive.cma.termination import Trend, observe
from fracax.solver.methods.archive import Archive
from fracax.solver.methods.basins import Ending
from fracax.solver.methods.participant import Context, Participant
from fracax.solver.numerics.batching import when
from fracax.solver.numerics.packing import join
from fracax.solver.problem.evaluation import Evaluations
from fracax.solver.problem.ranking import Scored, best_of

# Its claim rises when it improves the best point, then fades over evaluations for each dimension.
_CLAIM, _BONUS, _FADE = 1.0, 9.0, 20.0
# Most problems are solved by the first run, so it is hardly interrupted.
_FIRST_RUN_BONUS = 400.0
# A better value is no new optimum unless it gains this many times the converged run's scatter.
_LUCK = 3.0


class Run(NamedTuple):
    distribution: Distribution
    multipliers: jax.Array | None
    # A `Trend` and a `Plan`, as vectors: XLA would copy each scalar at every branch on its way.
    trend: jax.Array
    plan: jax.Array


class State(NamedTuple):
    run: Run
    whitened: jax.Array  # How the pending points were made.
    unconfined: jax.Array


class Cma(Participant):
    name = "cma"

    def applies(self) -> bool:
        return self.method.adapt and self.method.hmc

    def init(self, context: Context) -> State:
        blank = jnp.zeros((context.space.dims, self.method.batch_size), context.space.dtype)
        return State(self._begin(*restarts.first_run(context)), blank, blank)

    def claim(self, state: State, context: Context, since_improvement: jax.Array) -> jax.Array:
        # A run keeps the categories that it began with, and the first's are only a guess.
        space, is_first = context.space, restarts.Plan(*state.run.plan).runs == 0
        bonus = jnp.where(is_first & space.is_ordered, _FIRST_RUN_BONUS, _BONUS)
        claim = _CLAIM + bonus / (1 + (since_improvement.astype(float) / space.dims / _FADE) ** 2)
        return jnp.where(space.is_ordered | jnp.any(space.radius > 0), claim, 0)

    def propose(self, state: State, context: Context) -> tuple[State, jax.Array]:
        whitened = state.run.distribution.whiten(context.noise.reshape(state.whitened.shape))
        points = state.run.distribution.place(whitened)
        return State(state.run, whitened, points), points

    def update(
        self, state: State, context: Context, evaluations: Evaluations, since_improvement: jax.Array
    ) -> tuple[State, Archive]:
        (distribution, multipliers, trend, plan), batch = state.run, evaluations.scored
        merit = batch.value
        if evaluations.inequalities is not None and multipliers is not None:
            batches = distribution.batches_per_update.astype(float)
            merit, multipliers = lagrangian.merit(
                merit, evaluations.inequalities, multipliers, batches
            )
        places = rank(distribution, merit, state.unconfined - batch.point)
        distribution = learn(distribution, context.space, state.whitened, places)
        observed, verdict = observe(
            Trend(*trend), distribution, context, batch, merit, places, since_improvement == 0
        )
        archive = context.archive.confirm(verdict.converged, context.best, _LUCK * verdict.scatter)
        run, archive = when(
            verdict.is_over,
            lambda ended: self._restart(*ended, context, batch, verdict.is_at_optimum),
            (Run(distribution, multipliers, join(observed), plan), archive),
        )
        return state._replace(run=run), archive

    def candidates(self, state: State) -> list[jax.Array]:
        return [state.run.distribution.mean]

    def on_orbit(self) -> bool:
        return True

    def _begin(self, distribution: Distribution, plan: restarts.Plan) -> Run:
        count = self.method.num_inequalities
        multipliers = jnp.zeros(count, float) if count else None
        return Run(distribution, multipliers, jnp.stack(Trend.new()), jnp.stack(plan))

    def _restart(
        self,
        ended: Run,
        archive: Archive,
        context: Context,
        batch: Scored,
        is_at_optimum: jax.Array,
    ) -> tuple[Run, Archive]:
        trend, plan, last = Trend(*ended.trend), restarts.Plan(*ended.plan), best_of(batch)
        if last.violation is not None:
            is_at_optimum &= last.violation == 0
        is_independent = (plan.kind == restarts.ANYWHERE) | (plan.kind == restarts.WIDE)
        value = jnp.where(is_at_optimum, last.value, jnp.inf)
        archive = archive.record(context.space, Ending(last.point, value, is_independent, False))
        # A whole run around the best point that finds nothing better has converged there too.
        in_vain = (plan.kind == restarts.POLISH) & (context.best.value == plan.value_to_beat)
        archive = archive.add(ended.distribution.mean, trend.level)
        archive = archive.confirm(in_vain, context.best)
        context = context._replace(archive=archive)
        following = restarts.next_run(plan, trend, context, self.method.batch_size)
        return self._begin(*following), archive
