"""Descents from the best point and from near it.

A new best point is followed down to the bottom of its basin. While evaluations are left over, an
HMC particle then leapfrogs from the best point, and is followed down from where it lands. A
useless gradient costs evaluations and nothing else.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from fracax.solver.methods.adaptive.descent import lbfgs, leapfrog, sqp
from fracax.solver.methods.adaptive.descent.probe import Probe
from fracax.solver.methods.archive import Archive
from fracax.solver.methods.participant import Context, Participant
from fracax.solver.numerics.precision import rounding_error
from fracax.solver.numerics.trees import select
from fracax.solver.problem.evaluation import Evaluations
from fracax.solver.problem.ranking import Scored, beats, unscored

_SHARE = 0.15  # Of all evaluations. A descent that has begun may overdraw it.
_LEAST_GAP = 8  # Batches between descents.


class State(NamedTuple):
    trajectory: leapfrog.Trajectory
    descent: lbfgs.Lbfgs
    memory: Any
    polished: Scored  # The best point at its last turn.

    @property
    def is_busy(self) -> jax.Array:
        return (self.trajectory.steps_left > 0) | (self.descent.probes_left > 0)


class GradientDescent(Participant):
    name = "descent"
    uses_gradients = True

    def applies(self) -> bool:
        return self.method.follows_gradient and not sqp.follows_constraints(self.method)

    def init(self, context: Context) -> State:
        at_rest = leapfrog.launch(context, jnp.array(True))._replace(steps_left=jnp.int32(0))
        polished = unscored(context.best.point, self.method.constrained)
        descent = lbfgs.begin(context.space, at_rest.here)
        return State(at_rest, descent, lbfgs.empty_memory(context.space), polished)

    def claim(self, state: State, context: Context, since_improvement: jax.Array) -> jax.Array:
        # Descents begin at the same iterations in every problem, so that a `vmap` rarely waits.
        gap = jnp.maximum(_LEAST_GAP, 2**29 >> jax.lax.clz(context.nit))
        is_due = (context.nit - 1) & (gap - 1) == 0
        spent, own = (context.nfev + context.njev).astype(float), 2 * context.njev.astype(float)
        return (state.is_busy | (is_due & (own < _SHARE * spent))).astype(float)

    def propose(self, state: State, context: Context) -> tuple[State, jax.Array]:
        space, launched = (
            context.space,
            leapfrog.launch(context, beats(context.best, state.polished)),
        )
        trajectory = select(state.is_busy, state.trajectory, launched)
        point = jnp.where(
            trajectory.steps_left > 0, trajectory.next_point(space), state.descent.next_point(space)
        )
        return state._replace(trajectory=trajectory), point[:, None]

    def update(
        self, state: State, context: Context, evaluations: Evaluations, since_improvement: jax.Array
    ) -> tuple[State, Archive]:
        space, best, probe = context.space, context.best, Probe.of(evaluations, context.space)
        trajectory, in_flight = state.trajectory, state.trajectory.steps_left > 0
        descent, converged = lbfgs.step(state.descent, space, probe)
        trajectory = select(in_flight, leapfrog.step(trajectory, space, probe), trajectory)
        descent = select(in_flight, lbfgs.begin(space, probe), descent)
        line, memory = jax.lax.cond(
            descent.needs_direction & (trajectory.steps_left == 0),
            lambda: lbfgs.aim(descent, state.memory, space, forget=in_flight),
            lambda: (descent.line, state.memory),
        )
        state = State(trajectory, descent._replace(line=line), memory, best)

        reached = descent.line.origin.value
        converged &= ~in_flight & (reached - best.value <= rounding_error(best.value))
        if space.coordinates.integer is not None:
            converged &= ~space.coordinates.integer.any()
        return state, context.archive.confirm(converged, best)
