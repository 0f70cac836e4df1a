"""Quasi-Newton descents on finite differences.

The first differences are wide and central, and give each coordinate's curvature. Forward ones
follow at half the price. When their line search is stuck, central ones take over.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from fracax.solver.methods.adaptive.descent import bfgs, sqp, stencil
from fracax.solver.methods.adaptive.descent.local import Local, Verdict, is_futile
from fracax.solver.methods.participant import Context
from fracax.solver.numerics import random
from fracax.solver.numerics.batching import when
from fracax.solver.numerics.packing import Number, as_floats
from fracax.solver.numerics.statistics import norm
from fracax.solver.numerics.trees import select, take
from fracax.solver.problem.evaluation import Evaluations
from fracax.solver.problem.space import Space

WIDE, FORWARD, CENTRAL, OVER, RUGGED = range(5)
_ON_LINE = -1

# In widths over which the curvature adds one rounding error.
_FORWARD_WIDTH, _CENTRAL_WIDTH = 1.5, 50.0
_WIDEST = 0.01  # In radii.
_PROBE = 1.5  # The first line's length, in first widths.
_HEAD_START = 0.8  # A gain counts for this share if its point has no stencil under way.
_TRIALS = 3
# The first step takes the Hessian for diagonal. It is not, if that leaves this share of the slope
# or must be cut to this length. With this many times the slope left, the objective is rugged.
_SLOPE_LEFT, _SHORT_STEP, _RUGGED = 0.3, 0.55, 2.5
_ALIKE = 3.0  # The most by which the logarithms of a rotated Hessian's diagonal deviate.
_SOFT_BELOW_DIMS, _SOFTNESS_POWER, _SOFTEST = 64.0, 4.0, 500.0


class Progress(NamedTuple):
    phase: Number
    known: Number  # How many places of the stencil, or `_ON_LINE`.
    step: Number  # Along the line: the next to try, or the one taken, which may be 0.
    trials: Number
    age: Number  # Lines aimed so far.


class Run(NamedTuple):
    line: sqp.Line
    curvatures: jax.Array
    widths: jax.Array
    centre: jax.Array  # Of the stencil.
    outputs: jax.Array  # There.
    samples: jax.Array
    progress: jax.Array


class Differences(Local):
    @property
    def lanes(self) -> stencil.Lanes:
        return stencil.Lanes(self.method.dims, self.method.batch_size)

    def begin(self, context: Context, point: jax.Array, widths: jax.Array) -> Run:
        """The first line is a random one through `point`, whose outputs are not known yet."""
        space, widths = context.space, jnp.where(context.space.continuous, widths, 0)
        heading = 2 * random.uniform(context.seed, "line", point.shape, point.dtype) - 1
        offset = _PROBE * widths * heading
        line = sqp.Line.towards(self.method, point - offset, space.in_radii(offset))
        samples = jnp.zeros((1 + len(line.outputs), 2 * space.dims), float)
        progress = as_floats(Progress(WIDE, _ON_LINE, 1, 0, 0))
        return Run(
            line, jnp.ones_like(line.direction), widths, point, line.outputs, samples, progress
        )

    def points(self, run: Run, context: Context) -> jax.Array:
        progress, (points, places) = Progress(*run.progress), self.lanes.on_line()
        on_line = run.line.points(context.space, progress.step * self.lanes.steps()[points])
        following = progress.known.astype(jnp.int32) + jnp.arange(len(places), dtype=jnp.int32)
        centres, places = select(
            progress.known == _ON_LINE, (on_line, places), (run.centre[:, None], following)
        )
        return stencil.displace(context.space, centres, run.widths, places)

    def learn(self, run: Run, context: Context, evaluations: Evaluations) -> tuple[Run, Verdict]:
        run = self._measure(run, context.space, evaluations)
        progress = Progress(*run.progress)
        needed = jnp.where(progress.phase == FORWARD, 1, 2) * self.method.dims
        run = when(
            context.is_wanted & (progress.known >= needed), lambda run: self._aim(run, context), run
        )
        phase = Progress(*run.progress).phase
        return run, Verdict(phase >= OVER, run.centre, run.outputs[0], phase == RUGGED)

    def _measure(self, run: Run, space: Space, evaluations: Evaluations) -> Run:
        """Takes a line's batch, or more of a stencil."""
        line, progress, lanes = run.line, Progress(*run.progress), self.lanes
        points, outputs = evaluations.scored.point, sqp.outputs_of(evaluations)
        merits, steps = line.merits(outputs[:, : lanes.line_size]), progress.step * lanes.steps()
        has_stencil = jnp.arange(lanes.line_size) < (lanes.stencils if lanes.head_start else 0)
        gains = jnp.where(progress.age > 0, line.merit - merits, (merits < jnp.inf).astype(float))
        chosen = jnp.argmax(gains * jnp.where(has_stencil, 1, _HEAD_START)).astype(jnp.int32)

        is_line = progress.known == _ON_LINE
        moved = is_line & (merits[chosen] < line.merit)
        failed, step = is_line & ~moved, steps[lanes.shortest]
        is_stuck = failed & ((progress.trials + 1 >= _TRIALS) | ~line.promises(space, step))
        phase = jnp.where(
            is_stuck, jnp.where(progress.age > 0, progress.phase + 1, OVER), progress.phase
        )
        known = jnp.where(moved & has_stencil[chosen], lanes.head_start, 0)
        known = jnp.where(failed & ~is_stuck, _ON_LINE, known)
        step = jnp.where(moved, steps[chosen], line.shorter(step, merits[lanes.shortest]))
        after = progress._replace(
            phase=phase,
            known=jnp.where(is_line, known, progress.known + lanes.batch_size),
            step=jnp.where(is_line, jnp.where(is_stuck, 0, step), progress.step),
            trials=progress.trials + failed.astype(float),
        )
        centre, at_centre = select(
            moved, take((points, outputs), chosen), (run.centre, run.outputs)
        )
        first_lane = jnp.where(is_line, lanes.line_size + chosen * lanes.stencil_size, 0)
        first_place = jnp.maximum(progress.known, 0).astype(jnp.int32)
        return run._replace(
            widths=jnp.where(is_stuck, _widths(space, line, run.curvatures, phase), run.widths),
            centre=centre,
            outputs=at_centre,
            samples=stencil.record(run.samples, points, outputs, first_lane, first_place),
            progress=as_floats(after),
        )

    def _aim(self, run: Run, context: Context) -> Run:
        """Takes a whole stencil."""
        space, last, progress = context.space, run.line, Progress(*run.progress)
        slopes, measured = stencil.differentiate(
            space,
            run.centre,
            run.outputs,
            run.samples,
            progress.known >= 2 * space.dims,
            run.curvatures,
        )
        is_first = progress.phase == WIDE
        curvatures = jnp.where(
            is_first,
            sqp.first_curvatures(space, slopes[0], measured),
            jnp.where(
                progress.phase == CENTRAL, jnp.fmax(run.curvatures, measured), run.curvatures
            ),
        )
        # Wide differences are too coarse to be compared with the next.
        has_secant = (progress.step > 0) & (progress.age > 1)
        learned = sqp.learn(last, space, progress.step, run.centre, slopes)
        factor = select(has_secant, learned, last.factor)
        here, assumed = (run.centre, run.outputs, slopes), curvatures
        phase = jnp.where(is_first, FORWARD, progress.phase)
        if not self.method.constrained:
            here = select(has_secant, sqp.slide(last, space, *here), here)
            # How much of the slope the first step has left. Ripples add to it.
            left = norm(last.factor.whiten(slopes[0])) / norm(last.whitened)
            failed = ~is_first & ((left > _SLOPE_LEFT) | (progress.step < _SHORT_STEP))
            assumed = jnp.where(failed, _softened(space, curvatures), curvatures)
            phase = jnp.where((progress.age == 1) & (left > _RUGGED), RUGGED, phase)
        factor = select(progress.age <= 1, bfgs.from_curvatures(assumed), factor)
        line = sqp.aim(self.method, space, last, *here, factor)

        gain = jnp.abs(last.merit - line.merit) - line.slope
        is_over = is_futile(context, line.merit, gain, progress.age) | ~(gain > 0)
        after = Progress(
            jnp.where(is_over, jnp.maximum(phase, OVER), phase),
            _ON_LINE,
            line.first_step,
            0,
            progress.age + 1,
        )
        widths = _widths(space, line, curvatures, phase)
        return run._replace(
            line=line, curvatures=curvatures, widths=widths, progress=as_floats(after)
        )


def _softened(space: Space, curvatures: jax.Array) -> jax.Array:
    """For a Hessian that is not diagonal, whose diagonal then shows only its stiffest directions.

    BFGS learns a stiff direction in one step but a soft one slowly, so with few dimensions it is
    best to take them all for soft. Curvatures that differ more than a rotation explains are kept.
    """
    logs, free = jnp.log(curvatures), space.continuous
    softness = jnp.clip((_SOFT_BELOW_DIMS / space.dims) ** _SOFTNESS_POWER, 1, _SOFTEST)
    are_alike = logs.std(where=free) < _ALIKE
    return jnp.where(are_alike & free, jnp.exp(logs.mean(where=free)) / softness, curvatures)


def _widths(space: Space, line: sqp.Line, curvatures: jax.Array, phase: jax.Array) -> jax.Array:
    widths = jnp.sqrt(line.rounding(space) / curvatures)
    widths *= jnp.where(phase == FORWARD, _FORWARD_WIDTH, _CENTRAL_WIDTH)
    widths = space.radius * jnp.minimum(widths, _WIDEST).astype(space.dtype)
    resolution = 4 * jnp.finfo(space.dtype).eps * jnp.abs(line.origin)
    return jnp.where(space.continuous, jnp.maximum(widths, resolution), 0)
