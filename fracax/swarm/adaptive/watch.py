"""Follows one run of the orbits and says when it is over."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from fracax.swarm.adaptive.orbits import Orbits, spread
from fracax.swarm.method import Feedback
from fracax.swarm.space import Space

# A run is hopeless once it trails the best by this many times the spread of its own values.
_HOPELESS = 30.0
_PATIENCE = 0.8
_SMOOTHING = 0.14
# In radii. Below this a run ends even if a float could still resolve it, as near zero.
_SMALLEST = 1e-24


class Watch(NamedTuple):
    """The trend of the current run."""

    age: jax.Array
    first: jax.Array  # The first batch's level.
    lowest: jax.Array
    narrowest: jax.Array  # The orbits' least log volume; kept only under constraints.
    level: jax.Array  # A running mean of the batches' first quartile.
    lowest_level: jax.Array
    stalled: jax.Array  # Batches in a row with no progress.
    settled: jax.Array  # Batches in a row that were flat or hopeless.


def new_watch() -> Watch:
    zero, worst = jnp.zeros([], float), jnp.full([], jnp.inf, float)
    return Watch(zero, worst, worst, worst, worst, worst, zero, zero)


def observe(
    watch: Watch,
    orbits: Orbits,
    space: Space,
    feedback: Feedback,
    merit: jax.Array,
    places: jax.Array,
) -> tuple[Watch, jax.Array]:
    """Follows one more batch. Also returns whether the run is over."""
    batch, count, width = feedback.batch, len(places), orbits.width.astype(float)

    def at(place: int, values: jax.Array) -> jax.Array:
        return jnp.sum(jnp.where(places == place, values, 0))

    top, quartile = at(0, batch.value), at(max(1, count // 4), batch.value)
    lowest = jnp.minimum(watch.lowest, top)
    level = watch.level + _SMOOTHING / jnp.sqrt(width) * (quartile - watch.level)
    level = jnp.where(jnp.isfinite(level), level, quartile)
    progress = (top < watch.lowest) | (level < watch.lowest_level)
    differences, trailing = jnp.abs(quartile - top), lowest - feedback.best.value
    spreads, narrowest = spread(orbits), watch.narrowest
    if batch.violation is not None:
        # Values may have to rise to become feasible, so narrowing counts as progress instead.
        log_size = jnp.sum(jnp.log(jnp.where(space.radius > 0, spreads, 1))).astype(float)
        progress = feedback.improved | (log_size < narrowest)
        narrowest, lowest = jnp.minimum(narrowest, log_size), top
        differences = jnp.maximum(differences, at(max(1, count // 4), merit) - at(0, merit))
        trailing = jnp.where(feedback.best.violation == 0, top - feedback.best.value, 0)

    flat = differences <= 2 * jnp.finfo(float).eps * jnp.abs(top)
    hopeless = _HOPELESS * (differences + top - lowest) < trailing
    watch = Watch(
        age=watch.age + 1,
        first=jnp.where(watch.first < jnp.inf, watch.first, quartile),
        lowest=lowest,
        narrowest=narrowest,
        level=level,
        lowest_level=jnp.minimum(watch.lowest_level, level),
        stalled=jnp.where(progress, 0, watch.stalled + 1),
        settled=jnp.where(flat | hopeless, watch.settled + 1, 0),
    )
    resolution = jnp.maximum(
        jnp.finfo(space.dtype).eps / 2 * jnp.abs(orbits.centre), _SMALLEST * space.radius
    )
    return watch, (
        (watch.settled >= 3 + space.dims / 2)
        | (watch.stalled > _PATIENCE * (20 * width + 30 * space.dims / count))
        | jnp.all(spreads <= resolution)
        | ~jnp.all(jnp.isfinite(spreads + orbits.centre))
    )
