"""Sequential quadratic programming: BFGS steps that follow the walls and the constraints.

`outputs` are a point's value and then its inequalities, and `slopes` their gradients in radii.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from fracax.solver.methods.adaptive.descent import bfgs
from fracax.solver.methods.adaptive.descent.projection import project
from fracax.solver.methods.method import MAX_DENSE_DIMS, Method
from fracax.solver.numerics.precision import matmul
from fracax.solver.numerics.trees import select
from fracax.solver.problem.evaluation import Evaluations
from fracax.solver.problem.space import Space

_PENALTY = 1.5  # In multipliers.
_MARGIN = 2.0  # How far inside an inequality to aim, in its rounding errors.
# Of the factor in a step. On a linear program it always grows, until rounding ruins the projection.
_MOST_GROWTH, _MOST_CONSTRAINED_GROWTH = 3.0, 1.5
_PARABOLIC, _LONGEST_SLIDE = 0.002, 10.0
_LONGEST_STEP = 0.5  # In radii.


class Line(NamedTuple):
    """Where to search next, and what is known at its origin."""

    origin: jax.Array
    outputs: jax.Array
    slopes: jax.Array
    direction: jax.Array  # In radii.
    whitened: jax.Array  # What `factor` maps to `direction`.
    factor: bfgs.Factor
    multipliers: jax.Array  # These three have a row for each output. The value's are 1, 1 and 0.
    penalties: jax.Array
    margins: jax.Array

    @classmethod
    def towards(cls, method: Method, origin: jax.Array, direction: jax.Array) -> "Line":
        """One on which any point with a value is an improvement."""
        rows, direction = 1 + method.num_inequalities, direction.astype(float)
        zeros, slopes = jnp.zeros(rows, float), jnp.zeros((rows, method.dims), float)
        first, factor = zeros.at[0].set(1), bfgs.from_curvatures(jnp.ones_like(direction))
        outputs = zeros.at[0].set(jnp.inf)
        return cls(origin, outputs, slopes, direction, direction, factor, first, first, zeros)

    def points(self, space: Space, steps: jax.Array) -> jax.Array:
        moves = jnp.outer(space.radius * self.direction, steps).astype(space.dtype)
        return space.confine(self.origin[:, None] + moves)

    def merits(self, outputs: jax.Array) -> jax.Array:
        """The value plus the weighted violations, for each column."""
        excess = jnp.maximum(outputs[1:] + self.margins[1:, None], 0)
        merits = outputs[0] + jnp.sum(self.penalties[1:, None] * excess, axis=0)
        return jnp.where(jnp.isnan(merits), jnp.inf, merits)

    @property
    def merit(self) -> jax.Array:
        return self.merits(self.outputs[:, None])[0]

    @property
    def slope(self) -> jax.Array:
        """Of the merit along the line, if a whole step meets the constraints."""
        return jnp.sum(self.slopes[0] * self.direction) - (self.merit - self.outputs[0])

    @property
    def first_step(self) -> jax.Array:
        return jnp.minimum(1, _LONGEST_STEP / jnp.abs(self.direction).max())

    def rounding(self, space: Space) -> jax.Array:
        """Of the merit."""
        return jnp.sum(self.multipliers * _rounding(space, self.origin, self.outputs, self.slopes))

    def promises(self, space: Space, step: jax.Array) -> jax.Array:
        """Whether that step should gain more than rounding."""
        return -step * self.slope > self.rounding(space)

    def is_just_outside(self, space: Space) -> jax.Array:
        """Whether the origin breaks a constraint, but none by more than rounding."""
        rounding = _rounding(space, self.origin, self.outputs, self.slopes)[1:]
        return jnp.any(self.outputs[1:] > 0) & jnp.all(self.outputs[1:] <= 4 * rounding)

    def shorter(self, step: jax.Array, merit: jax.Array) -> jax.Array:
        """The minimum of the parabola through the origin, its slope, and a step that failed."""
        promised = step * self.slope
        share = promised / (promised - (merit - self.merit)) / 2
        return step * jnp.clip(jnp.nan_to_num(share), 0.01, 0.5)


def follows_constraints(method: Method) -> bool:
    """Whether there are any, in few enough dimensions for a dense model."""
    return method.constrained and method.dims <= MAX_DENSE_DIMS


def outputs_of(evaluations: Evaluations) -> jax.Array:
    values, inequalities = evaluations.scored.value[None], evaluations.inequalities
    return values if inequalities is None else jnp.concatenate([values, inequalities])


def slopes_of(method: Method, evaluations: Evaluations, space: Space) -> jax.Array:
    """From a lone point's gradients. An equality is two rows."""
    assert evaluations.gradients is not None
    rows = evaluations.gradients.T.astype(float) * space.radius[None]
    return jnp.concatenate([rows, -rows[1 + method.num_constraints :]])


def first_curvatures(space: Space, slopes: jax.Array, measured: jax.Array) -> jax.Array:
    """Positive, and high enough that a step stays within the starting region's width."""
    curvatures = jnp.maximum(jnp.abs(measured), jnp.abs(slopes) / 2)
    fallback = jnp.where(curvatures.max() > 0, curvatures.max(), 1)
    return jnp.where(space.continuous, jnp.where(curvatures > 0, curvatures, fallback), jnp.inf)


def learn(
    line: Line, space: Space, step: jax.Array, point: jax.Array, slopes: jax.Array
) -> bfgs.Factor:
    """The factor, after `step` along the line has led to `point` with those slopes."""
    moved = space.in_radii(point - line.origin).astype(float)
    change = jnp.where(moved == 0, 0, matmul(line.multipliers, slopes - line.slopes))
    most_growth = _MOST_CONSTRAINED_GROWTH if len(slopes) > 1 else _MOST_GROWTH
    return bfgs.update(line.factor, step * line.whitened, moved, change, most_growth)


def slide(
    line: Line, space: Space, point: jax.Array, outputs: jax.Array, slopes: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Moves from `point` to the line's minimum by interpolation, if the line is a parabola.

    With such exact searches BFGS solves a quadratic in as many steps as it has dimensions.
    """
    moved = space.in_radii(point - line.origin).astype(float)
    before, after = jnp.sum(line.slopes[0] * moved), jnp.sum(slopes[0] * moved)
    cubic, share = outputs[0] - line.outputs[0] - (before + after) / 2, after / (before - after)
    lowest = point + share.astype(space.dtype) * (point - line.origin)
    is_safe = (jnp.abs(cubic) < _PARABOLIC * (after - before)) & (share < _LONGEST_SLIDE)
    is_safe &= jnp.all((lowest >= space.lower) & (lowest <= space.upper))
    there = lowest, outputs + share * after / 2, slopes + share * (slopes - line.slopes)
    return select(is_safe, there, (point, outputs, slopes))


def aim(
    method: Method,
    space: Space,
    last: Line,
    point: jax.Array,
    outputs: jax.Array,
    slopes: jax.Array,
    factor: bfgs.Factor,
) -> Line:
    """The line from `point` to the minimum of the quadratic model."""
    line = last._replace(origin=point, outputs=outputs, slopes=slopes, factor=factor)
    if not method.constrained:
        blocked = space.is_blocked(point, slopes[0])
        whitened = -factor.whiten(jnp.where(blocked, 0, slopes[0]))
        direction = jnp.where(blocked, 0, factor.apply(whitened))
        return line._replace(direction=direction, whitened=whitened)

    assert isinstance(factor, bfgs.Dense)
    # An equality is the two walls of a band, and the aim is its middle.
    count = 1 + method.num_constraints
    half_widths = -outputs[count:].reshape(2, -1).mean(axis=0)
    margins = _MARGIN * _rounding(space, point, outputs, slopes)[1:count]
    margins = jnp.concatenate([jnp.zeros(1, float), margins, half_widths, half_widths])
    rooms = [space.in_radii(room) for room in (space.upper - point, point - space.lower)]
    gradients = factor.whiten(slopes)
    whitened, multipliers = project(
        -gradients[0],
        jnp.concatenate([gradients[1:], factor.matrix, -factor.matrix]),
        jnp.concatenate([-(outputs + margins)[1:], *rooms], dtype=float),
    )
    multipliers = last.multipliers.at[1:].set(multipliers[: method.num_inequalities])
    least = _PENALTY * multipliers
    return line._replace(
        direction=factor.apply(whitened),
        whitened=whitened,
        multipliers=multipliers,
        penalties=jnp.maximum(least, (last.penalties + least) / 2).at[0].set(1),
        margins=margins,
    )


def _rounding(space: Space, point: jax.Array, outputs: jax.Array, slopes: jax.Array) -> jax.Array:
    """Of each output: its own, and that of the point."""
    sizes = jnp.abs(outputs) + jnp.sum(jnp.abs(slopes * space.in_radii(point)[None]), axis=1)
    return jnp.finfo(space.dtype).eps * sizes
