"""Meets equalities whose tolerance is finer than their rounding, as it often is in float32.

A descent then ends just outside. Among the floats around its last point, some fall inside by luck.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from fracax.solver.methods.adaptive.descent import sqp
from fracax.solver.methods.adaptive.descent.local import Local, Verdict
from fracax.solver.methods.participant import Context
from fracax.solver.numerics import random
from fracax.solver.numerics.batching import when
from fracax.solver.numerics.trees import select
from fracax.solver.problem.evaluation import Evaluations
from fracax.solver.problem.space import Space

_POINTS = 1000
_GAIN = 0.3
_REACH = 2.0  # In rounding errors of a coordinate.
_LEAST_SIZE = 0.1  # Of a coordinate, in radii.


class Shake(NamedTuple):
    descent: Any  # It has a `line`.
    verdict: Verdict  # The descent's, which waits.
    centre: jax.Array
    points_left: jax.Array


@dataclasses.dataclass(frozen=True)
class Shaken(Local):
    """An SQP descent, and then the shaking if it needs any."""

    inner: Local

    def begin(self, context: Context, point: jax.Array, widths: jax.Array) -> Shake:
        verdict = Verdict(jnp.array(False), point, jnp.zeros([], float))
        descent = self.inner.begin(context, point, widths)
        return Shake(descent, verdict, point, jnp.int32(0))

    def points(self, run: Shake, context: Context) -> jax.Array:
        space, centre = context.space, run.centre
        points = self.inner.points(run.descent, context)
        sizes = jnp.where(space.continuous, jnp.abs(centre) + _LEAST_SIZE * space.radius, 0)
        noise = _REACH * (2 * random.uniform(context.seed, "shake", points.shape, space.dtype) - 1)
        shaken = centre[:, None] + jnp.finfo(space.dtype).eps * sizes[:, None] * noise
        return jnp.where(run.points_left > 0, shaken, points)

    def learn(
        self, run: Shake, context: Context, evaluations: Evaluations
    ) -> tuple[Shake, Verdict]:
        descent, verdict = self.inner.learn(run.descent, context, evaluations)
        just_missed = verdict.is_over & descent.line.is_just_outside(context.space)
        left = jnp.where(just_missed, jnp.int32(_POINTS), 0)
        descending = Shake(descent, verdict, descent.line.origin, left)

        left = run.points_left - len(evaluations.scored.value)
        shaking = run._replace(
            centre=when(
                run.points_left > 0,
                lambda _: self._recentre(run, context.space, evaluations),
                run.centre,
            ),
            points_left=jnp.where(evaluations.max_violation.min() > 0, left, 0),
        )
        run = select(run.points_left > 0, shaking, descending)
        return run, run.verdict._replace(is_over=run.verdict.is_over & (run.points_left <= 0))

    def _recentre(self, run: Shake, space: Space, evaluations: Evaluations) -> jax.Array:
        """Part of a Newton step on the equalities' mean errors, in coordinates off the walls."""
        first, count = 1 + self.method.num_constraints, self.method.num_equalities
        above, below = sqp.outputs_of(evaluations)[first:].reshape(2, count, -1).mean(axis=2)
        margin = 10 * space.tolerance(space.radius)
        is_free = (run.centre > space.lower + margin) & (run.centre < space.upper - margin)
        slopes = jnp.where(is_free[None], run.descent.line.slopes[first : first + count], 0)
        step = jnp.linalg.lstsq(slopes, (below - above) / 2)[0].astype(space.dtype)
        return run.centre + _GAIN * space.radius * jnp.nan_to_num(step)


def with_shaking(local: Local) -> Local:
    return Shaken(local.method, local) if local.method.num_equalities else local
