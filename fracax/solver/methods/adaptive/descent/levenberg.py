"""Levenberg-Marquardt: a step minimizes `|r + J p|^2 + |D p|^2`, within walls and constraints."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from fracax.solver.methods.adaptive.descent import bfgs, sqp
from fracax.solver.methods.adaptive.descent.local import Local, Verdict, is_futile
from fracax.solver.methods.method import Method
from fracax.solver.methods.participant import Context
from fracax.solver.numerics import random
from fracax.solver.numerics.packing import Number, as_floats
from fracax.solver.numerics.precision import matmul
from fracax.solver.numerics.trees import select
from fracax.solver.problem.evaluation import Evaluations
from fracax.solver.problem.residuals import rounding_of_sum
from fracax.solver.problem.space import Space

# `D^2` is the damping times the sum of squares, for steps in radii.
_FIRST_DAMPING, _LEAST_SHRINKING, _GROWTH = 0.5, 0.1, 2.0
# A share of the descents also damp each coordinate by this power of its curvature, where Marquardt
# has 1. Those move every parameter alike, and the others first the ones that matter most.
_SCALED, _SCALING = 0.35, 0.6
# Early steps go only this share of the way to a wall. On it, an amplitude of 0 ends its term.
_EARLY, _TO_WALL = 8, 0.8
_FEWEST_STEPS, _MOST_STEPS, _STEPS_PER_DIMENSION = 5, 60, 5
_CONVERGED = 1e3  # In rounding errors: the most that the first step from an optimum promises.


class Progress(NamedTuple):
    damping: Number
    scaling: Number
    age: Number
    failures: Number  # In a row.
    gain: Number  # A running mean for each step.
    promise: Number  # What the pending point should gain.
    first_promise: Number  # Likewise, of the first step from this origin, in rounding errors.


class Run(NamedTuple):
    line: sqp.Line
    triangle: jax.Array  # At the line's origin, in radii.
    curvatures: jax.Array  # The highest of late, over the sum of squares.
    trial: jax.Array
    progress: jax.Array

    @property
    def has_converged(self) -> jax.Array:
        """For a run that is over. It may instead have run out of steps, or into a kink."""
        is_sloped = jnp.any(self.triangle[:, :-1] != 0)
        is_feasible = jnp.all(self.line.outputs[1:] <= 0)
        return (Progress(*self.progress).first_promise <= _CONVERGED) & is_sloped & is_feasible

    @property
    def variances(self) -> jax.Array:
        """How loosely the data hold each coordinate, in radii."""
        assert isinstance(self.line.factor, bfgs.Dense)
        return jnp.sum(self.line.factor.matrix**2, axis=1)

    def rounding(self, method: Method, space: Space) -> jax.Array:
        point, value = space.in_radii(self.line.origin), self.line.outputs[0]
        own = rounding_of_sum(value, self.triangle, point, method.num_residuals)
        return own + self.line.rounding(space) if method.constrained else own


class Levenberg(Local):
    def begin(self, context: Context, point: jax.Array, widths: jax.Array) -> Run:
        """With no `widths` it goes on from where a descent has stopped, so it damps little."""
        dims, zeros = self.method.dims, jnp.zeros(self.method.dims, float)
        line = sqp.Line.towards(self.method, point, zeros)
        line = line._replace(factor=bfgs.Dense(jnp.eye(dims, dtype=float)))
        damping = jnp.where(widths.any(), _FIRST_DAMPING, 1e-6)
        is_scaled = random.uniform(context.seed, "scaling", (), float) < _SCALED
        progress = Progress(damping, jnp.where(is_scaled, _SCALING, 0), 0, 0, 0, 0, jnp.inf)
        return Run(line, jnp.zeros((dims, dims + 1), float), zeros, point, as_floats(progress))

    def points(self, run: Run, context: Context) -> jax.Array:
        return run.trial[:, None]

    def learn(self, run: Run, context: Context, evaluations: Evaluations) -> tuple[Run, Verdict]:
        assert evaluations.triangle is not None
        space, line, before = context.space, run.line, Progress(*run.progress)
        outputs, slopes = (
            sqp.outputs_of(evaluations),
            sqp.slopes_of(self.method, evaluations, space),
        )
        triangle = evaluations.triangle * jnp.append(space.radius.astype(float), 1)[None]
        gain = line.merit - line.merits(outputs)[0]
        moved = (gain > 0) & jnp.isfinite(triangle).all() & jnp.isfinite(slopes).all()
        *here, triangle = select(
            moved,
            (evaluations.scored.point[:, 0], outputs[:, 0], slopes, triangle),
            (line.origin, line.outputs, line.slopes, run.triangle),
        )
        progress = _review(before, moved, gain)
        run = self._aim(run._replace(triangle=triangle), space, progress, *here)

        progress, value = Progress(*run.progress), run.line.outputs[0]
        is_over = ~(progress.promise > run.rounding(self.method, space))
        is_over |= progress.age > _MOST_STEPS + _STEPS_PER_DIMENSION * space.dims
        is_futile_now = is_futile(context, run.line.merit, progress.gain, progress.age)
        is_over |= (progress.age > _FEWEST_STEPS) & is_futile_now
        return run, Verdict(is_over, run.line.origin, value)

    def _aim(
        self,
        run: Run,
        space: Space,
        progress: Progress,
        point: jax.Array,
        outputs: jax.Array,
        slopes: jax.Array,
    ) -> Run:
        jacobian, value, step = run.triangle[:, :-1], outputs[0], 0.5**progress.failures
        if not self.method.constrained:
            jacobian, step = jnp.where(space.is_blocked(point, slopes[0])[None], 0, jacobian), 1.0
        # In units of the residuals' length, so that nothing underflows as the fit becomes exact.
        length = jnp.sqrt(jnp.maximum(value, jnp.finfo(value.dtype).tiny))
        curvatures = jnp.fmax(run.curvatures / 2, jnp.sum((jacobian / length) ** 2, axis=0))
        dampings = jnp.sqrt(progress.damping * (1 + curvatures) ** progress.scaling)
        root = jnp.linalg.qr(jnp.vstack([jacobian / length, jnp.diag(dampings)]), mode="r")
        inverse = jax.scipy.linalg.solve_triangular(root, jnp.eye(space.dims, dtype=float))
        factor = bfgs.Dense(inverse / length * 0.5**0.5)
        line = sqp.aim(self.method, space, run.line, point, outputs, slopes, factor)

        trial = line.points(space, jnp.full(1, step, float))[:, 0]
        if not self.method.constrained:
            is_early = (progress.age < _EARLY) & ((trial <= space.lower) | (trial >= space.upper))
            trial = jnp.where(is_early, point + _TO_WALL * (trial - point), trial)
        move = space.in_radii(trial - point).astype(float)
        promise = -jnp.sum(slopes[0] * move) - jnp.sum(matmul(jacobian, move) ** 2)
        promise += step * (line.merit - value)
        run = run._replace(line=line, curvatures=curvatures, trial=trial)
        # A step that a wall has cut short may promise nothing, where a shorter one would gain.
        promise = jnp.where(move.any(), jnp.maximum(promise, -step * line.slope / 2), 0)
        first = jnp.where(
            progress.failures == 0,
            promise / run.rounding(self.method, space),
            progress.first_promise,
        )
        after = progress._replace(promise=promise, first_promise=first)
        return run._replace(progress=as_floats(after))


def _review(progress: Progress, moved: jax.Array, gain: jax.Array) -> Progress:
    """Nielsen's rule: the damping follows how much of its promise a step has kept."""
    kept = jnp.minimum(gain / progress.promise, 1)
    failures = jnp.where(moved, 0, progress.failures + 1)
    change = jnp.where(
        moved, jnp.maximum(_LEAST_SHRINKING, 1 - (2 * kept - 1) ** 3), _GROWTH * failures
    )
    mean = jnp.where(moved, (progress.gain + gain) / 2, 0.8 * progress.gain)
    is_first, least = progress.age == 0, jnp.finfo(gain.dtype).eps ** 2
    return progress._replace(
        damping=jnp.maximum(progress.damping * jnp.where(is_first, 1, change), least),
        age=progress.age + 1,
        failures=failures,
        gain=jnp.where(is_first, 0, mean),
    )
