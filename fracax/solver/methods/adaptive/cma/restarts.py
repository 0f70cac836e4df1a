"""Where each run of CMA-ES starts, after IPOP and BIPOP.

Wide runs double their population each time and see through ripples to a funnel. Narrow runs are
cheap and try basins that no trend leads to: they hop from the best point, or start anywhere. The
kind that has been finding better basins gets most of the batches. Before either, a best point at
which nothing has converged is polished.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from fracax.solver.methods.adaptive.cma.distribution import Distribution
from fracax.solver.methods.adaptive.cma.termination import Trend
from fracax.solver.methods.participant import Context
from fracax.solver.numerics import random
from fracax.solver.numerics.trees import select

ANYWHERE, WIDE, HOP, POLISH = range(4)

# Step sizes, in radii of the starting region.
_WIDE_STEP = 0.35
_POLISH_STEP = 0.02
_NARROWEST, _WIDEST = 0.005, 0.5
_FIRST_HOP = 0.1
_HOP_GROWTH, _HOP_DECAY = 2.0, 0.7
# How far from the region's middle runs start, in radii.
_WIDE_REACH, _NARROW_REACH = 0.2, 0.8

_FIRST_BATCHES, _POPULATION_GROWTH = 6.0, 2.0
# Doubling would spend the budget on populations that are too small, so the second wide run leaps
# to one that takes this share of what is left, with at most so many batches for each dimension.
_WIDE_SHARE, _LARGEST_LEAP = 0.35, 4.0
_UPDATES, _UPDATES_PER_DIMENSION = 50, 3  # About what a wide run takes.
_HOPS = 0.5  # Of the narrow runs; the others start anywhere.
# After each wide run, the narrow runs' share of the batches moves part of the way to a limit.
_FIRST_SHARE, _LEAST_SHARE, _MOST_SHARE = 0.5, 0.15, 0.9
_AFTER_SUCCESS, _AFTER_FAILURE = 0.7, 0.6
_FIRST_CREDIT = 0.5  # Narrow runs get this many times the first run's batches before a wide one.
# Runs found the same basin if they differ by less than this share of the way that one came down.
_SAME_BASIN = 1e-4


class Plan(NamedTuple):
    """What earlier runs mean for the next. All floats."""

    runs: jax.Array
    kind: jax.Array  # Of the current run.
    value_to_beat: jax.Array  # The search's best when the run began.
    wide_record: jax.Array  # The best that the first run or a wide one has reached.
    batches_per_update: jax.Array  # For the next wide run.
    hop: jax.Array
    narrow_share: jax.Array
    narrow_credit: jax.Array  # Batches that narrow runs are owed.


def first_run(context: Context) -> tuple[Distribution, Plan]:
    space = context.space
    mean = space.start(context.seed, "centre", _WIDE_REACH)
    step_size = _WIDE_STEP * space.radius
    if space.scale is not None:
        step_size = jnp.minimum(space.scale, space.radius)
    numbers = (0, ANYWHERE, jnp.inf, jnp.inf, _FIRST_BATCHES, _FIRST_HOP, _FIRST_SHARE, 0)
    plan = Plan(*(jnp.asarray(number, float) for number in numbers))
    return Distribution.at(mean, step_size, 1), plan


def next_run(
    plan: Plan, ended: Trend, context: Context, batch_size: int
) -> tuple[Distribution, Plan]:
    space, best = context.space, context.best
    is_polish = ~context.archive.has_converged(best) & (best.value != plan.value_to_beat)
    plan = _review(plan, ended, _affordable(context, batch_size))
    chance, size = random.uniform(context.seed, "restart", (2,), float)
    is_wide = ~is_polish & (plan.narrow_credit <= 0)
    is_hop = ~is_polish & ~is_wide & (chance < _HOPS)
    step_size = jnp.select(
        [is_polish, is_wide, is_hop],
        [_POLISH_STEP, _WIDE_STEP, plan.hop * random.log_uniform(size, 0.7, 1.4)],
        random.log_uniform(size, _NARROWEST, _WIDEST),
    )
    anywhere = space.somewhere(
        context.seed, "centre", jnp.where(is_wide, _WIDE_REACH, _NARROW_REACH)
    )
    distribution = Distribution.at(
        jnp.where(is_polish | is_hop, best.point, anywhere),
        step_size.astype(space.dtype) * space.radius,
        jnp.where(is_wide, plan.batches_per_update, 1),
    )
    kind = jnp.select([is_polish, is_wide, is_hop], [POLISH, WIDE, HOP], ANYWHERE).astype(float)
    return distribution, plan._replace(runs=plan.runs + 1, kind=kind, value_to_beat=best.value)


def _affordable(context: Context, batch_size: int) -> jax.Array:
    """The batches for each update with which a wide run would take its share of what is left."""
    dims, left = context.space.dims, context.max_evals - context.nfev - context.njev
    batches = (
        _WIDE_SHARE * left.astype(float) / (batch_size * (_UPDATES + _UPDATES_PER_DIMENSION * dims))
    )
    return jnp.floor(jnp.minimum(batches, _LARGEST_LEAP * dims))


def _review(plan: Plan, ended: Trend, affordable: jax.Array) -> Plan:
    margin = _SAME_BASIN * jnp.abs(ended.first - ended.lowest)
    came_back = jnp.abs(plan.value_to_beat - ended.lowest) <= margin
    hop = jnp.clip(plan.hop * jnp.where(came_back, _HOP_GROWTH, _HOP_DECAY), _NARROWEST, _WIDEST)

    is_first, was_wide = plan.runs == 0, plan.kind == WIDE
    is_record = ended.lowest < plan.wide_record
    limit, rate = select(is_record, (_LEAST_SHARE, _AFTER_SUCCESS), (_MOST_SHARE, _AFTER_FAILURE))
    share = plan.narrow_share + rate * (limit - plan.narrow_share)
    earned = jnp.where(was_wide, share / (1 - share), jnp.where(is_first, _FIRST_CREDIT, -1))
    # A run that ends before it learns anything, as on a plateau, is no reason to grow.
    grows = was_wide & (ended.age > 4 * plan.batches_per_update)
    return plan._replace(
        wide_record=jnp.where((was_wide | is_first) & is_record, ended.lowest, plan.wide_record),
        batches_per_update=jnp.where(
            grows,
            jnp.maximum(_POPULATION_GROWTH * plan.batches_per_update, affordable),
            plan.batches_per_update,
        ),
        hop=jnp.where(plan.kind == HOP, hop, plan.hop),
        narrow_share=jnp.where(was_wide, share, plan.narrow_share),
        narrow_credit=plan.narrow_credit + earned * ended.age,
    )
