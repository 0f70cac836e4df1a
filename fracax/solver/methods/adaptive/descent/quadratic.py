"""Newton descents on a quadratic that is fitted to the latest points.

Points are drawn from an ellipsoid around the Newton step, whose axes follow the fitted Hessian. The
fit is made in those axes, which keeps it well conditioned.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from fracax.solver.methods.adaptive.descent import regression
from fracax.solver.methods.adaptive.descent.local import Local, Verdict, is_futile
from fracax.solver.methods.participant import Context
from fracax.solver.numerics.packing import Number, as_floats
from fracax.solver.numerics.precision import matmul, rounding_error
from fracax.solver.numerics.statistics import deviation
from fracax.solver.numerics.trees import select, take
from fracax.solver.problem.evaluation import Evaluations
from fracax.solver.problem.space import Space

_MEMORY = 2.5  # Points for each coefficient.
_FADE = 1.25  # A batch's weight falls by this with each newer one.
_TRUST = 0.88  # The longest step along an axis, in lengths of that axis.
_BACKWARD, _FORWARD = 0.55, 1.25  # How far the points spread along the step, in steps.
# The model rises over an axis by these shares of the gain that it promises, and of the last one.
_PROMISED_SHARE, _GAINED_SHARE = 0.5, 1.0
_SHAPE_RATE, _MOST_STRETCH = 0.82, 10.0
_LEAST_GROWTH, _MOST_GROWTH, _GROWTH_AFTER_FAILURE = 0.24, 1.5, 0.6
_MOMENTUM = 2.1  # An axis is at least this many times the last move along it.
_WALL_STIFFNESS, _WALL_REACH = 10.0, 0.3  # A wall counts from this share of the points' extent.
_FAILURES = 10.0
# The objective is rugged once a running mean of the model's misfit, at this rate, passes this.
_MISFIT_RATE, _RUGGED = 0.1, 0.15


class Progress(NamedTuple):
    value: Number
    failures: Number
    misfit: Number
    age: Number


class Run(NamedTuple):
    points: jax.Array  # The newest first.
    values: jax.Array
    centre: jax.Array  # The best of the descent.
    step: jax.Array
    axes: jax.Array
    inverse: jax.Array  # Of `axes`.
    progress: jax.Array


class Quadratic(Local):
    def begin(self, context: Context, point: jax.Array, widths: jax.Array) -> Run:
        dims, batch = self.method.dims, self.method.batch_size
        size = batch * math.ceil(_MEMORY * regression.coefficients(dims) / batch)
        lengths = jnp.where(widths > 0, widths * math.sqrt(dims), 1)
        return Run(
            points=jnp.tile(point[:, None], size),
            values=jnp.full(size, jnp.inf, float),
            centre=point,
            step=jnp.zeros_like(point),
            axes=jnp.diag(lengths),
            inverse=jnp.diag(1 / lengths),
            progress=as_floats(Progress(jnp.inf, 0, 0, 0)),
        )

    def points(self, run: Run, context: Context) -> jax.Array:
        """The Newton step, a step back, and points on the ellipsoid around others between."""
        count, dtype = self.method.batch_size, run.axes.dtype
        noise = context.noise.reshape(-1, count)
        offsets = noise / jnp.linalg.norm(noise, axis=0, keepdims=True)
        offsets *= (np.arange(count) > 0).astype(dtype)[None]
        spread = np.linspace(0, 1, count - 1)
        along = jnp.append(1, (_FORWARD + _BACKWARD) * spread - _BACKWARD).astype(dtype)
        moves = jnp.outer(run.step, along) + matmul(run.axes, offsets)
        return run.centre[:, None] + jnp.where(context.space.radius[:, None] > 0, moves, 0)

    def learn(self, run: Run, context: Context, evaluations: Evaluations) -> tuple[Run, Verdict]:
        space, batch, before = context.space, evaluations.scored, Progress(*run.progress)
        count, dtype = len(batch.value), space.dtype
        challenger = take((batch.point, batch.value), jnp.argmin(batch.value))
        improved = challenger[1] < before.value
        centre, value = select(improved, challenger, (run.centre, before.value))
        points = jnp.concatenate([batch.point, run.points[:, :-count]], axis=1)
        values = jnp.concatenate([batch.value, run.values[:-count]])

        unit = deviation(batch.value)
        gained = (jnp.where(before.age > 0, before.value - value, 0) / unit).astype(dtype)
        model = regression.fit(
            matmul(run.inverse, points - centre[:, None]),
            ((values - value) / unit).astype(dtype),
            (_FADE ** -(np.arange(len(values)) // count).astype(dtype)),
        )
        hessian = _with_walls(model, run, space, centre)
        curvatures, turn = jnp.linalg.eigh(hessian, symmetrize_input=False)
        slopes, axes = matmul(model.gradient, turn), matmul(run.axes, turn)
        damped = jnp.maximum(curvatures, jnp.abs(slopes) / _TRUST)
        newton = -slopes / damped
        promised = -jnp.sum(newton * (slopes + curvatures * newton / 2))

        inverse = matmul(turn.T, run.inverse)
        lengths = jnp.maximum(
            _lengths(
                jnp.maximum(jnp.abs(curvatures), damped),
                _PROMISED_SHARE * promised + _GAINED_SHARE * gained,
                jnp.where(improved, _MOST_GROWTH, _GROWTH_AFTER_FAILURE).astype(dtype),
            ),
            jnp.where(before.age > 0, _MOMENTUM * jnp.abs(matmul(inverse, centre - run.centre)), 0),
        )
        step = matmul(axes, newton)
        failures = jnp.maximum(0, before.failures + jnp.where(improved, -1, 1))
        misfit = before.misfit + _MISFIT_RATE * (model.misfit - before.misfit)
        progress = as_floats(Progress(value, failures, misfit, before.age + 1))
        after = Run(
            points, values, centre, step, axes * lengths[None], inverse / lengths[:, None], progress
        )

        rounding = rounding_error(value.astype(dtype))
        is_over = (failures >= _FAILURES) | ~(unit > rounding) | ~jnp.isfinite(step).all()
        is_over |= is_futile(context, value, (promised + 1) * unit, before.age)
        is_over |= (promised * unit <= rounding) & (values[-1] < jnp.inf)
        return after, Verdict(is_over | (misfit > _RUGGED), centre, value, misfit > _RUGGED)


def _with_walls(model: regression.Model, run: Run, space: Space, centre: jax.Array) -> jax.Array:
    """The Hessian, stiffened across each wall that the slope pushes against."""
    extents = jnp.abs(run.axes).sum(axis=1)
    gradient = matmul(model.gradient, run.inverse)
    blocked = space.is_blocked(centre - _WALL_REACH * jnp.sign(gradient) * extents, gradient)
    # A fixed coordinate is blocked just often enough to keep its extent in range.
    is_stiff = jnp.where(space.radius > 0, blocked, extents > 1)
    normals = jnp.where(is_stiff[:, None], run.axes / extents[:, None], 0)
    stiffness = _WALL_STIFFNESS * (jnp.abs(model.hessian).max() + jnp.abs(model.gradient).max())
    return model.hessian + stiffness * matmul(normals.T, normals)


def _lengths(curvatures: jax.Array, rise: jax.Array, most_growth: jax.Array) -> jax.Array:
    """The next axes as multiples of the last: towards those over which the model rises alike."""
    logs = -jnp.log(jnp.maximum(curvatures, jnp.finfo(rise.dtype).eps * curvatures.max())) / 2
    shape = jnp.exp(_SHAPE_RATE * (logs - logs.mean()))
    size = jnp.clip(jnp.sqrt(rise) * jnp.exp(logs.mean()), _LEAST_GROWTH, most_growth)
    return size * jnp.clip(shape, 1 / _MOST_STRETCH, _MOST_STRETCH)
