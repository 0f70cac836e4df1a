"""L-BFGS projected onto the box, one probe a step.

Optax gives the directions. Its line searches would step outside the box and past the budget.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from fracax.solver.methods.adaptive.descent.probe import Probe
from fracax.solver.numerics.precision import full_matmul_precision, rounding_error
from fracax.solver.numerics.statistics import norm
from fracax.solver.numerics.trees import select
from fracax.solver.problem.space import Space

# A long memory makes L-BFGS nearly BFGS, which ill-conditioned problems need.
_MEMORY, _MEMORY_PER_DIMENSION = 200, 4
_PROBES, _PROBES_PER_DIMENSION = 200, 60
_SUFFICIENT_DECREASE, _FLATTENING = 1e-4, 0.9
# On one line: after how many trials any decrease will do, and after how many to give up.
_PICKY_TRIALS, _MAX_TRIALS = 4, 20
_NEW_LINE = -1


class Line(NamedTuple):
    """A search along `direction` for a step that meets the weak Wolfe conditions."""

    origin: Probe
    direction: jax.Array
    step: jax.Array
    too_short: jax.Array
    too_long: jax.Array
    trials: jax.Array


class Lbfgs(NamedTuple):
    line: Line
    start: jax.Array
    unit: jax.Array  # The first gradient's length. Dividing by it keeps products in range.
    probes_left: jax.Array

    @property
    def needs_direction(self) -> jax.Array:
        return (self.line.trials == _NEW_LINE) & (self.probes_left > 0)

    def next_point(self, space: Space) -> jax.Array:
        return self.line.origin.point + space.radius * self.line.step * self.line.direction


def begin(space: Space, start: Probe) -> Lbfgs:
    unit, zero = norm(start.gradient), jnp.zeros([], space.dtype)
    line = Line(start, start.gradient, zero, zero, zero, jnp.int32(_NEW_LINE))
    probes = jnp.where(unit > 0, jnp.int32(_PROBES + _PROBES_PER_DIMENSION * space.dims), 0)
    return Lbfgs(line, start.point, unit, probes)


def empty_memory(space: Space) -> Any:
    return _directions(space).init(space.middle)


def aim(state: Lbfgs, memory: Any, space: Space, forget: jax.Array) -> tuple[Line, Any]:
    """The next line. With `forget`, the memory is of an earlier descent."""
    origin, zero = state.line.origin, jnp.zeros([], space.dtype)
    blocked = space.is_blocked(origin.point, origin.gradient)
    gradient = jnp.where(blocked, 0, origin.gradient / state.unit)
    memory = select(forget, empty_memory(space), memory)
    with full_matmul_precision():
        travelled = space.in_radii(origin.point - state.start)
        uphill, memory = _directions(space).update(gradient, memory, travelled)
    uphill = jnp.where(blocked, 0, jnp.asarray(uphill))
    direction = -jnp.where(jnp.sum(uphill * gradient) > 0, uphill, gradient)
    step = jnp.minimum(1, 0.5 / jnp.abs(direction).max())
    return Line(origin, direction, step, zero, zero + jnp.inf, jnp.int32(0)), memory


def step(state: Lbfgs, space: Space, there: Probe) -> tuple[Lbfgs, jax.Array]:
    """Also returns whether the descent has converged."""
    line, origin = state.line, state.line.origin
    moved = space.in_radii(there.point - origin.point)
    promised, remaining = jnp.sum(origin.gradient * moved), jnp.sum(there.gradient * moved)
    change = (there.value - origin.value).astype(space.dtype)
    lower = change < jnp.minimum(0, _SUFFICIENT_DECREASE * promised)
    rounding = jnp.finfo(space.dtype).eps * jnp.abs(origin.value).astype(space.dtype)

    # Only a whole step shows this, and only once the gradients have led somewhere.
    is_whole = (line.trials == 0) & jnp.any(origin.point != state.start) & (there.value < jnp.inf)
    is_tiny = jnp.all(jnp.abs(there.point - origin.point) <= space.tolerance(origin.point))
    is_level = jnp.abs(promised) <= rounding_error(origin.value.astype(space.dtype))
    converged = is_whole & (is_tiny | is_level)

    line = select(
        lower & ((remaining >= _FLATTENING * promised) | (line.trials >= _PICKY_TRIALS)),
        line._replace(origin=there, trials=jnp.int32(_NEW_LINE)),
        _bracket(line, lower, promised, remaining, change),
    )
    stuck = (line.trials >= _MAX_TRIALS) | (~lower & (jnp.abs(promised) <= rounding))
    probes_left = jnp.where(stuck, 0, state.probes_left - 1)
    return state._replace(line=line, probes_left=probes_left), converged


def _directions(space: Space) -> optax.GradientTransformation:
    return optax.scale_by_lbfgs(memory_size=min(_MEMORY, _MEMORY_PER_DIMENSION * space.dims))


def _bracket(
    line: Line, lower: jax.Array, promised: jax.Array, remaining: jax.Array, change: jax.Array
) -> Line:
    """Narrows in on a step, after one that was too short if `lower` and too long if not."""
    too_short = jnp.where(lower, line.step, line.too_short)
    too_long = jnp.where(lower, line.too_long, line.step)
    # The minimum of the cubic through the origin and the last trial, with their slopes.
    mean, ratio = 1 + (remaining - 3 * change) / promised, remaining / promised
    root = jnp.sqrt(mean**2 - ratio)
    share = 1 - (root + mean - ratio) / (1 - ratio + 2 * root)
    back = line.step * jnp.clip(jnp.nan_to_num(share), 0.05, 0.66)
    step = jnp.where(too_short > 0, (too_short + too_long) / 2, back)
    step = jnp.where(too_long < jnp.inf, step, 4 * line.step)
    return line._replace(step=step, too_short=too_short, too_long=too_long, trials=line.trials + 1)
