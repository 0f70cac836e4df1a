"""What `gradient=True` adds under constraints: SQP on exact derivatives, one point a turn."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from fracax.solver.methods.adaptive.descent import bfgs, sqp
from fracax.solver.methods.adaptive.descent.local import Local, Verdict, is_futile
from fracax.solver.methods.participant import Context
from fracax.solver.numerics.batching import when
from fracax.solver.numerics.packing import Number, as_floats
from fracax.solver.numerics.statistics import norm
from fracax.solver.numerics.trees import select
from fracax.solver.problem.evaluation import Evaluations

_TRIALS = 8


class Progress(NamedTuple):
    step: Number
    trials: Number
    age: Number


class Run(NamedTuple):
    line: sqp.Line
    progress: jax.Array


class Jacobians(Local):
    def begin(self, context: Context, point: jax.Array, widths: jax.Array) -> Run:
        line = sqp.Line.towards(self.method, point, jnp.zeros_like(point))
        return Run(line, as_floats(Progress(0, 0, 0)))

    def points(self, run: Run, context: Context) -> jax.Array:
        return run.line.points(context.space, Progress(*run.progress).step[None])

    def learn(self, run: Run, context: Context, evaluations: Evaluations) -> tuple[Run, Verdict]:
        space, last, progress = context.space, run.line, Progress(*run.progress)
        point, outputs = evaluations.scored.point[:, 0], sqp.outputs_of(evaluations)
        slopes = sqp.slopes_of(self.method, evaluations, space)
        merit, is_first = last.merits(outputs)[0], progress.age == 0
        moved = (merit < last.merit) & jnp.isfinite(slopes).all()

        def aim(run: Run) -> Run:
            first = sqp.first_curvatures(space, slopes[0], norm(slopes[0]))
            learned = sqp.learn(last, space, progress.step, point, slopes)
            factor = select(is_first, bfgs.from_curvatures(first), learned)
            line = sqp.aim(self.method, space, last, point, outputs[:, 0], slopes, factor)
            after = as_floats(Progress(line.first_step, 0, progress.age + 1))
            return Run(line, after)

        retry = Progress(last.shorter(progress.step, merit), progress.trials + 1, progress.age)
        run = when(moved, aim, run._replace(progress=as_floats(retry)))
        line, progress = run.line, Progress(*run.progress)
        is_stuck = (progress.trials >= _TRIALS) | ~line.promises(space, progress.step)
        gain = jnp.abs(last.merit - line.merit) - line.slope
        is_over = is_stuck | is_futile(context, line.merit, gain, progress.age)
        return run, Verdict(is_over, line.origin, line.outputs[0])
