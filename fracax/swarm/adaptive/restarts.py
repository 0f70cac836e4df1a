"""When a run of the orbits is over, and where the next one starts."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from fracax.swarm import random
from fracax.swarm.adaptive.orbits import Orbits, launch, spread
from fracax.swarm.method import Feedback
from fracax.swarm.space import Space

# Amplitudes, as shares of the starting region's radius.
_WIDE = 0.4
_POLISH = 0.02
_NARROWEST_PROBE, _WIDEST_PROBE = 0.007, 0.5
# Below this a run ends even if a float could still resolve it, as near zero.
_SMALLEST = 1e-24
_INNER_REGION = 0.8

_FIRST_WIDTH, _WIDTH_GROWTH = 3.0, 2.0
_PROBE_SHARE = 0.33
_PROBES_NEAR_BEST = 0.4
# A run is hopeless once it trails the best by this many times the spread of its own values.
_HOPELESS = 100.0
_PATIENCE = 1.4
_SMOOTHING = 0.11


class Watch(NamedTuple):
    """The trend of the current run."""

    age: jax.Array
    lowest: jax.Array
    narrowest: jax.Array
    level: jax.Array  # A running mean of the batches' first quartile.
    lowest_level: jax.Array
    stalled: jax.Array
    settled: jax.Array


class Plan(NamedTuple):
    """What earlier runs mean for the next."""

    runs: jax.Array
    width: jax.Array  # For the next wide run.
    is_wide: jax.Array
    probe_credit: jax.Array  # Batches that narrow runs are owed.


def new_watch() -> Watch:
    zero, worst = jnp.zeros([], float), jnp.full([], jnp.inf, float)
    return Watch(zero, worst, worst, worst, worst, zero, zero)


def first_run(space: Space, seed: random.Seed) -> tuple[Orbits, Plan]:
    centre = _somewhere(space, seed, _INNER_REGION / 4)
    if space.starts is not None:
        centre = space.starts[:, 0]
    amplitude = _WIDE * space.radius
    if space.scale is not None:
        amplitude = jnp.minimum(space.scale, space.radius)
    plan = Plan(
        jnp.int32(0),
        jnp.asarray(_FIRST_WIDTH / _WIDTH_GROWTH, space.dtype),
        jnp.array(True),
        jnp.zeros([], float),
    )
    return launch(centre, amplitude, 1), plan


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


def next_run(
    plan: Plan, watch: Watch, space: Space, seed: random.Seed, best: jax.Array, polish: jax.Array
) -> tuple[Orbits, Plan]:
    """Polishes the swarm's find if there is one; else takes wide and narrow runs in turn.

    Wide runs double their population and see through ripples to a funnel. Narrow ones are cheap,
    and probe basins that no trend leads to.
    """
    credit = plan.probe_credit + watch.age * jnp.where(plan.is_wide, _PROBE_SHARE, _PROBE_SHARE - 1)
    is_wide = ~polish & (credit <= 0)
    # Runs that end before they learn anything, as on a plateau, are no reason to grow.
    earned = jnp.where(plan.is_wide & (watch.age > 4 * plan.width.astype(float)), _WIDTH_GROWTH, 1)
    width = jnp.ceil(plan.width * earned)

    nearness, size = random.uniform(seed, "restart", (2,), space.dtype)
    probe = random.log_uniform(size, _NARROWEST_PROBE, _WIDEST_PROBE)
    at_best = polish | (~is_wide & (nearness < _PROBES_NEAR_BEST))
    orbits = launch(
        jnp.where(at_best, best, _somewhere(space, seed, _INNER_REGION)),
        space.radius * jnp.where(polish, _POLISH, jnp.where(is_wide, _WIDE, probe)),
        jnp.where(is_wide, width, 1),
    )
    return orbits, Plan(plan.runs + 1, width, is_wide, credit)


def _somewhere(space: Space, seed: random.Seed, reach: float) -> jax.Array:
    offsets = 2 * random.uniform(seed, "centre", (space.dims,), space.dtype) - 1
    return space.middle + reach * space.radius * offsets
