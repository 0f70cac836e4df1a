"""Follows one run of CMA-ES, and says when it is over and whether it has converged."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from fracax.solver.methods.adaptive.cma.distribution import Distribution
from fracax.solver.methods.participant import Context
from fracax.solver.problem.ranking import Scored

# A run is hopeless once it trails the best by this many times the scatter of its own values.
_HOPELESS = 30.0
_PATIENCE = 0.8
_SMOOTHING = 0.14
# In radii. Below this a run ends even if a float could still resolve it, as near zero.
_SMALLEST = 1e-24
# In radii. A run that stalls has converged only if it is narrower than this.
_NARROW = 0.01


class Trend(NamedTuple):
    """The values of the current run."""

    age: jax.Array
    first: jax.Array  # The first batch's level.
    lowest: jax.Array
    narrowest: jax.Array  # The distribution's least log volume; kept only under constraints.
    level: jax.Array  # A running mean of the batches' first quartile.
    lowest_level: jax.Array
    stalled: jax.Array  # Batches in a row with no progress.
    settled: jax.Array  # Batches in a row that were flat or hopeless.

    @classmethod
    def new(cls) -> "Trend":
        zero, worst = jnp.zeros([], float), jnp.full([], jnp.inf, float)
        return cls(zero, worst, worst, worst, worst, worst, zero, zero)


class Verdict(NamedTuple):
    is_over: jax.Array
    converged: jax.Array  # At the best point of the whole search.
    scatter: jax.Array  # How much its latest values differ.
    is_at_optimum: jax.Array  # Whether that is the best one or not.


def observe(
    trend: Trend,
    distribution: Distribution,
    context: Context,
    batch: Scored,
    merit: jax.Array,
    places: jax.Array,
    improved: jax.Array,
) -> tuple[Trend, Verdict]:
    """Follows one more batch."""
    space, best, count = context.space, context.best, len(places)
    batches, deviations = distribution.batches_per_update.astype(float), distribution.deviations

    def at(place: int, values: jax.Array) -> jax.Array:
        return jnp.sum(jnp.where(places == place, values, 0))

    top, quartile = at(0, batch.value), at(max(1, count // 4), batch.value)
    lowest, narrowest = jnp.minimum(trend.lowest, top), trend.narrowest
    level = trend.level + _SMOOTHING / jnp.sqrt(batches) * (quartile - trend.level)
    level = jnp.where(jnp.isfinite(level), level, quartile)
    progress = (top < trend.lowest) | (level < trend.lowest_level)
    differences, trailing = jnp.abs(quartile - top), lowest - best.value
    # Not the search's best: a descent may reach far below a run that would still pass it.
    cutoff = context.archive.cutoff(best.value)
    behind = lowest - jnp.maximum(cutoff, context.archive.optima.value.min())
    if batch.violation is not None:
        # Values may have to rise to become feasible, so narrowing counts as progress instead.
        log_size = jnp.sum(jnp.log(jnp.where(space.radius > 0, deviations, 1))).astype(float)
        progress = improved | (log_size < narrowest)
        narrowest, lowest = jnp.minimum(narrowest, log_size), top
        differences = jnp.maximum(differences, at(max(1, count // 4), merit) - at(0, merit))
        trailing, behind = (
            jnp.where(best.violation == 0, top - v, 0) for v in (best.value, cutoff)
        )

    rounding, scatter = 2 * jnp.finfo(float).eps * jnp.abs(top), differences + (top - lowest)
    is_flat, is_hopeless = differences <= rounding, _HOPELESS * scatter < behind
    trend = Trend(
        age=trend.age + 1,
        first=jnp.where(trend.first < jnp.inf, trend.first, quartile),
        lowest=lowest,
        narrowest=narrowest,
        level=level,
        lowest_level=jnp.minimum(trend.lowest_level, level),
        stalled=jnp.where(progress, 0, trend.stalled + 1),
        settled=jnp.where(is_flat | is_hopeless, trend.settled + 1, 0),
    )
    has_settled = trend.settled >= 3 + space.dims / 2
    has_stalled = trend.stalled > _PATIENCE * (20 * batches + 30 * space.dims / count)
    mean = distribution.mean
    resolution = jnp.maximum(
        jnp.finfo(space.dtype).eps / 2 * jnp.abs(mean), _SMALLEST * space.radius
    )
    is_over = has_settled | has_stalled | jnp.all(deviations <= resolution)
    is_over |= ~jnp.all(jnp.isfinite(deviations + mean))

    limits = jnp.maximum(space.tolerance(mean), jnp.where(has_stalled, _NARROW * space.radius, 0))
    is_narrow = jnp.all(deviations <= limits)
    if (integer := space.coordinates.integer) is not None:
        # Integers never narrow.
        is_narrow = jnp.all(integer | (deviations <= limits))
        is_narrow &= has_stalled | jnp.any(~integer & (space.radius > 0))
    is_at_best = jnp.abs(trailing) <= _HOPELESS * (scatter + rounding)
    is_at_optimum = ((has_settled & is_flat) | is_narrow) & (scatter < jnp.inf)
    return trend, Verdict(is_over, is_at_optimum & is_at_best, scatter, is_at_optimum)
