"""L-BFGS projected onto the box, one probe a step.

Optax gives the directions. Its line searches would step outside the box and past the budget.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from fracax.swarm.gradient.probe import Probe, Prober, norm
from fracax.swarm.ranking import select
from fracax.swarm.tally import Tally

# A long memory makes L-BFGS nearly BFGS, which ill-conditioned problems need.
_MEMORY, _MEMORY_PER_DIMENSION = 200, 4
_PROBES, _PROBES_PER_DIMENSION = 200, 60
_SUFFICIENT_DECREASE, _FLATTENING = 1e-4, 0.9
# On one line: after how many trials any decrease will do, and after how many to give up.
_PICKY_TRIALS, _MAX_TRIALS = 4, 20
_NEW_LINE = -1


class _Line(NamedTuple):
    """A search along `direction` for a step that meets the weak Wolfe conditions."""

    origin: Probe
    direction: jax.Array
    step: jax.Array
    too_short: jax.Array
    too_long: jax.Array
    trials: jax.Array


def descend(prober: Prober, books: Tally, start: Probe) -> Tally:
    space = prober.setup.space
    lbfgs = optax.scale_by_lbfgs(memory_size=min(_MEMORY, _MEMORY_PER_DIMENSION * space.dims))
    # Dividing by the first slope keeps products of slopes in range at any scale of objective.
    unit, zero = norm(start.slope), jnp.zeros([], space.dtype)
    per_radius = jnp.where(space.radius > 0, 1 / space.radius, 0)

    def aim(origin: Probe, memory: Any) -> tuple[_Line, Any]:
        point = origin.point
        blocked = jnp.where(origin.slope > 0, point <= space.lower, point >= space.upper)
        slope = jnp.where(blocked, 0, origin.slope / unit)
        uphill, memory = lbfgs.update(slope, memory, (point - start.point) * per_radius)
        uphill = jnp.where(blocked, 0, jnp.asarray(uphill))
        direction = -jnp.where(jnp.sum(uphill * slope) > 0, uphill, slope)
        step = jnp.minimum(1, 0.5 / jnp.abs(direction).max())
        return _Line(origin, direction, step, zero, zero + jnp.inf, jnp.int32(0)), memory

    def attempt(carry: tuple) -> tuple:
        books, line, memory, left = carry
        origin = line.origin
        line, memory = jax.lax.cond(
            line.trials == _NEW_LINE, lambda: aim(origin, memory), lambda: (line, memory)
        )
        books, there = prober(books, origin.point + space.radius * line.step * line.direction)
        moved = (there.point - origin.point) * per_radius
        promised, remaining = jnp.sum(origin.slope * moved), jnp.sum(there.slope * moved)
        change = (there.value - origin.value).astype(space.dtype)
        lower = change < jnp.minimum(0, _SUFFICIENT_DECREASE * promised)
        line = select(
            lower & ((remaining >= _FLATTENING * promised) | (line.trials >= _PICKY_TRIALS)),
            line._replace(origin=there, trials=jnp.int32(_NEW_LINE)),
            _bracket(line, lower, promised, change),
        )
        rounding = jnp.finfo(space.dtype).eps * jnp.abs(origin.value).astype(space.dtype)
        stuck = (line.trials >= _MAX_TRIALS) | (~lower & (jnp.abs(promised) <= rounding))
        return books, line, memory, jnp.where(stuck, 0, left - 1)

    line = _Line(start, start.slope, zero, zero, zero, jnp.int32(_NEW_LINE))
    probes = jnp.where(unit > 0, _PROBES + _PROBES_PER_DIMENSION * space.dims, 0)
    carry = (books, line, lbfgs.init(start.point), probes)
    return jax.lax.while_loop(lambda c: prober.may_run(c[0]) & (c[-1] > 0), attempt, carry)[0]


def _bracket(line: _Line, lower: jax.Array, promised: jax.Array, change: jax.Array) -> _Line:
    """Narrows in on a step, after one that was too short if `lower` and too long if not."""
    too_short = jnp.where(lower, line.step, line.too_short)
    too_long = jnp.where(lower, line.too_long, line.step)
    # The minimum of the parabola through the origin, its slope and the last trial.
    back = line.step * jnp.clip(jnp.nan_to_num(promised / (promised - change) / 2), 0.05, 0.5)
    step = jnp.where(too_short > 0, (too_short + too_long) / 2, back)
    step = jnp.where(too_long < jnp.inf, step, 4 * line.step)
    return line._replace(step=step, too_short=too_short, too_long=too_long, trials=line.trials + 1)
